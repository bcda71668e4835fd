"""The training loop: steps, checks, validation and checkpoints, until the budget is spent or the call must end."""

import contextlib
import logging
import math
import signal
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from vrf_perception.datasets.records import Dataset
from vrf_perception.errors import ConfigError, VrfError, out_of_memory_as_error
from vrf_perception.inference.calibration import calibrate, evenly_spread
from vrf_perception.media.images import read_image
from vrf_perception.networks.checkpoint import Checkpoint
from vrf_perception.training.comparison import before_and_after
from vrf_perception.training.machine import Machine, tensor_float_32
from vrf_perception.training.recipe import Recipe
from vrf_perception.training.run import Run
from vrf_perception.training.run_folder import write_curves
from vrf_perception.training.splits import DataPaths, joined, thinned
from vrf_perception.training.validation import FEWEST_IMAGES, validate

STEPS_QUEUED = 16  # steps sent to a GPU before the host waits for their losses
HISTORY_ROWS = 200  # rows of history.csv in a whole run
THRESHOLD_IMAGES = 32  # training images on which the threshold is set if validation is off
COMPARISON_IMAGES = 100  # the most on which the result is compared with the starting checkpoint
BAR = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"

log = logging.getLogger("vrf_perception")


class DivergedError(VrfError, ArithmeticError):
    """The loss or the weights stopped being finite."""


class Outcome(NamedTuple):
    """`weights` is the best validated checkpoint once the run is `finished`, and otherwise the latest."""

    weights: Path
    finished: bool
    interrupted: bool


@out_of_memory_as_error("lower --batch, --memory or --resolution")
def train(
    data: DataPaths,
    recipe: Recipe,
    out: str | Path | None = None,
    machine: Machine | None = None,
    split: str | None = None,
) -> Outcome:
    """Starts the run, or continues it if `out` holds it already. The arguments are `Run`'s."""
    began = time.monotonic()
    with Run(data, recipe, out, machine, split) as run, tensor_float_32(run.processes.device, enabled=True):
        return Trainer(run, began).train()


class Trainer:
    def __init__(self, run: Run, began: float) -> None:
        self.run, self.progress = run, run.progress
        self._deadline = math.inf if run.machine.stop_after is None else began + 60 * run.machine.stop_after
        self._interrupted, self._status = False, ""
        self._saved_at, self._saved_step = time.monotonic(), run.progress.step
        self._unlogged: list[dict[str, float]] = []

    def train(self) -> Outcome:
        run, stop = self.run, False
        was_finished = run.done >= 1
        if not was_finished:
            self._prepare()
        bar = tqdm(None, "training", 1.0, initial=run.done, bar_format=BAR, disable=None if run.folder else True)
        with bar, logging_redirect_tqdm(), self._stopping_on_signals():
            while run.done < 1 and not stop:
                stop = self._take_steps(bar)
                scores = self.progress.scores
                rounds = run.recipe.validations if run.is_scored else 1
                if run.folder and int(run.done * rounds) > int((scores[-1]["done"] if scores else 0) * rounds):
                    self._save(validating=True)
                elif stop or time.monotonic() - self._saved_at >= 60 * run.machine.save_every:
                    self._save()
        weights = run.path / ("best.safetensors" if run.done >= 1 and run.val else "last.safetensors")
        if run.folder and not weights.exists():
            self._write_again(weights)
        if run.folder and run.done >= 1:
            self._calibrate(weights)
            if not was_finished:
                self._compare(weights)
        return Outcome(weights, run.done >= 1, self._interrupted and run.done < 1)

    def _calibrate(self, weights: Path) -> None:
        """Gives the result its ranges for INT8, from training images."""
        run, checkpoint = self.run, Checkpoint.load(weights)
        if not checkpoint.int8_ranges:
            records = evenly_spread(run.train.records)
            log.info("calibrating for int8 on %d training images", len(records))
            pictures = (read_image(str(record.path)) for record in records)
            calibrate(checkpoint, pictures, [run.recipe.resolution], run.processes.device).save(weights)

    def _compare(self, weights: Path) -> None:
        """Shows what became of each class. Too few validation images are joined by the training images."""
        run = self.run
        if run.start.source is None:
            return
        parts = [run.val] if run.is_scored else [run.train, run.val]
        dataset = thinned(joined([part for part in parts if part]), COMPARISON_IMAGES)
        result, device = Checkpoint.load(weights), str(run.processes.device)
        with tensor_float_32(run.processes.device, enabled=False):
            table = before_and_after(run.start.source, result, dataset, run.recipe.resolution, device)
        kind = "validation images" if run.is_scored else "of the run's own images, which flatter the result"
        log.info("before -> after, on %d %s:\n%s", len(dataset), kind, table)

    def _write_again(self, weights: Path) -> None:
        """For a result that the user has moved away. The saved state can give back only the last step's weights."""
        if self._best()["step"] != self.progress.step:
            raise ConfigError(
                f"the run is finished, but its result {weights} has been moved or deleted: "
                f"put it back, or remove {self.run.path} to train again"
            )
        log.warning("%s was missing, and is written again from the run's saved state", weights)
        self.run.checkpoint().save(weights)

    def _prepare(self) -> None:
        run = self.run
        if run.processes.device.type == "cuda":
            torch.backends.cudnn.benchmark = True
            torch.backends.cuda.enable_cudnn_sdp(False)  # as when the shipped VRF-DETR was trained
        if any(run.speed_ups):
            run.step.speed_up(*run.speed_ups)
        if run.folder:
            origin = run.start.origin["file"] if run.start.origin else "scratch"
            kept = "streamed" if run.mosaic.cache.streams else "in memory"
            validation = f"{len(run.val)} images of {run.val.name}" if run.val else "none"
            dtype = str(run.step.objective.dtype).removeprefix("torch.")
            log.info(
                "%s from %s, on %s, %s, %s", run.start.architecture.model, origin, run.hardware, dtype, run.step.form
            )
            if run.start.new_classes:
                log.info("new classes: %s", ", ".join(run.start.new_classes))
            if run.blend < 1:
                log.info("the result takes %g of the change, and keeps the starting classes and threshold", run.blend)
            if run.val and not run.is_scored:
                validation += f", too few for a score, which needs {FEWEST_IMAGES}"
            log.info("%d images of %s, %s; validation: %s", len(run.train), run.train.name, kept, validation)
            log.info(
                "%s %s at step %d", "continuing" if self.progress.step else "starting", run.path, self.progress.step
            )

    def _take_steps(self, bar: tqdm) -> bool:
        """Queues some steps and waits for their losses. Returns whether any process wants to stop."""
        run, progress, recipe = self.run, self.progress, self.run.recipe
        began, first = time.monotonic(), progress.step
        while run.done < 1 and progress.step - first < (STEPS_QUEUED if run.processes.device.type == "cuda" else 1):
            rate = recipe.base_rate(run.start.origin is None) * recipe.schedule(progress.step, run.done)
            run.step(run.mosaic.batch(progress.step, run.done), rate)
            progress.step += 1
        losses = run.step.losses()
        if bad := [name for name, value in losses.items() if not math.isfinite(value)]:
            raise self._diverged(f"the {bad[0]} loss is")
        now = time.monotonic()
        seconds, stop = run.processes.largest(now - began, self._interrupted or now >= self._deadline)
        progress.seconds += seconds
        speed = (progress.step - first) * run.canvases_a_step / seconds
        self._record(losses | {"rate": rate, "canvases_per_second": speed})
        self._status = f"step {progress.step}, loss {sum(losses.values()):.3f}, {speed:.1f} canvases/s"
        bar.set_postfix_str(self._status, refresh=False)
        bar.update(run.done - bar.n)
        return bool(stop)

    def _record(self, row: dict[str, float]) -> None:
        """Keeps a bounded history, each row the mean since the one before."""
        self._unlogged.append(row)
        history, done = self.progress.losses, self.run.done
        if int(done * HISTORY_ROWS) > int((history[-1]["done"] if history else 0) * HISTORY_ROWS):
            means = {name: sum(row[name] for row in self._unlogged) / len(self._unlogged) for name in row}
            history.append(
                {"step": self.progress.step, "done": done} | {k: float(f"{v:.4g}") for k, v in means.items()}
            )
            self._unlogged.clear()

    def _save(self, validating: bool = False) -> None:
        """The state goes last: if the process dies before it, the next call writes the same checkpoints again."""
        run, progress = self.run, self.progress
        if not run.folder:
            return
        as_stored = [x.half() if x.dim() > 1 else x for x in run.step.state().values()]
        if not torch.stack([tensor.isfinite().all() for tensor in as_stored]).all():
            raise self._diverged("the weights are")
        if validating:
            self._validate()
        run.checkpoint().save(run.path / "last.safetensors")
        write_curves(run.path, progress)
        run.folder.save(run.step.state(), progress)
        self._saved_at, self._saved_step = time.monotonic(), progress.step
        log.info("%3.0f%%: saved at %s", 100 * run.done, self._status)

    def _validate(self) -> None:
        """Where the run is not scored, only the threshold is set, on training images, if there are enough."""
        run, scores = self.run, self.progress.scores
        row = {"step": self.progress.step, "done": run.done}
        if run.val and run.is_scored:
            row |= self._score(run.val)
        elif run.blend == 1 and len(run.train) >= FEWEST_IMAGES:
            row["threshold"] = self._score(thinned(run.train, THRESHOLD_IMAGES))["threshold"]
        if run.blend < 1:  # the classes that were not trained need the threshold that they had
            row["threshold"] = run.start.threshold
        scores.append(row)
        if run.is_scored:
            figures = row["AP"], row["AP50"], row["threshold"]
            log.info("%3.0f%%: AP %.1f, AP50 %.1f, threshold %.2f", 100 * run.done, *figures)
        if run.val and row is self._best():
            run.checkpoint().save(run.path / "best.safetensors")

    def _score(self, dataset: Dataset) -> dict[str, float]:
        run = self.run
        with tensor_float_32(run.processes.device, enabled=False):
            return validate(run.checkpoint(), dataset, run.recipe.resolution, str(run.processes.device))

    def _best(self) -> dict[str, float]:
        """The row of scores with the highest AP, or the latest where the run is not scored."""
        scored = self.run.is_scored
        return max(self.progress.scores, key=lambda row: (row.get("AP", 0) if scored else 0, row["step"]))

    def _diverged(self, what: str) -> DivergedError:
        kept = f"{self.run.path / 'last.safetensors'} is from step {self._saved_step}"
        return DivergedError(
            f"{what} not finite at step {self.progress.step}; {kept if self._saved_step else 'nothing was saved yet'}. "
            "Train again with a lower learning_rate, or with --precision fp32"
        )

    @contextlib.contextmanager
    def _stopping_on_signals(self) -> Iterator[None]:
        """SIGINT and SIGTERM let the queued steps finish and be saved."""

        def note(*_: object) -> None:
            self._interrupted = True

        with contextlib.ExitStack() as restore:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    restore.callback(signal.signal, number, signal.signal(number, note))
            yield
