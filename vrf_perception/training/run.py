"""Assembles a run from its data, recipe and folder, as it stood at its last save."""

import contextlib
import dataclasses
import json
import math
from pathlib import Path
from typing import Any

import torch

from vrf_perception.errors import ConfigError, DataError
from vrf_perception.evaluation.classes import ClassMap, Criteria
from vrf_perception.inference.devices import choose_device
from vrf_perception.networks.checkpoint import Checkpoint
from vrf_perception.training.blend import blended, choose_blend
from vrf_perception.training.distillation import Teacher, find_teacher
from vrf_perception.training.image_cache import ImageCache, slots_within, stored_sizes
from vrf_perception.training.machine import Machine
from vrf_perception.training.mosaic import Mosaic
from vrf_perception.training.objective import Objective
from vrf_perception.training.optimizer import Optimizer
from vrf_perception.training.processes import Processes
from vrf_perception.training.recipe import Recipe
from vrf_perception.training.run_folder import Progress, RunFolder, default_folder, saved_runs
from vrf_perception.training.splits import DataPaths, fingerprint, image_digest, read_splits, with_classes
from vrf_perception.training.start import starting_point
from vrf_perception.training.step import Step
from vrf_perception.training.validation import FEWEST_IMAGES


class Run(contextlib.ExitStack):
    """A context manager, which holds the folder's lock and the process group.

    Args:
        data: a data set in any layout that the readers know, or several.
        out: the run's folder; None means one under runs/ that is named after the run.
        split: the split to train on, if not train.
    """

    def __init__(
        self,
        data: DataPaths,
        recipe: Recipe,
        out: str | Path | None = None,
        machine: Machine | None = None,
        split: str | None = None,
    ) -> None:
        super().__init__()
        self.recipe, self.machine = recipe, machine or Machine()
        self.train, self.val = read_splits(data, split, recipe.val, recipe.validation_images)
        self._keep_saved_classes(out)
        if self.val:
            ClassMap(self.train.class_names, self.val, Criteria())  # refuses unrelated classes now, not hours later
        try:
            self._assemble(out)
        except BaseException:
            self.close()
            raise

    @property
    def done(self) -> float:
        """The share of the budget that is spent."""
        if self.recipe.minutes:
            return min(1.0, self.progress.seconds / (60 * self.recipe.minutes))
        return self.progress.step / math.ceil((self.recipe.epochs or 0) * len(self.train) / self.canvases_a_step)

    @property
    def is_scored(self) -> bool:
        """Whether there are enough validation images for a score to mean something."""
        return self.val is not None and len(self.val) >= FEWEST_IMAGES

    @property
    def canvases_a_step(self) -> int:
        return self.recipe.batch * self.processes.count

    @property
    def hardware(self) -> str:
        device = self.processes.device
        return f"{self.processes.count} x {torch.cuda.get_device_name(device) if device.type == 'cuda' else 'CPU'}"

    def checkpoint(self) -> Checkpoint:
        """The result as it stands, with the latest threshold and how it was trained."""
        progress = self.progress
        latest = progress.scores[-1] if progress.scores else {}
        training = {
            "data": f"{len(self.train)} images of {self.train.name}",
            "start": self.start.origin or "scratch",
            "recipe": self._recipe_without_paths(),
            "hardware": self.hardware,
            "steps": progress.step,
            "epochs": round(progress.step * self.canvases_a_step / len(self.train), 2),
            "minutes": round(progress.seconds / 60, 2),
            "share_of_budget": round(self.done, 3),
        }
        if self.val and "AP" in latest:
            training["validation"] = {"data": self.val.name, "metric": "ultralytics"} | latest
        tensors = {name: tensor.to("cpu", copy=True) for name, tensor in self.start.network.state_dict().items()}
        threshold = latest.get("threshold", self.start.threshold)
        trained = Checkpoint(self.start.architecture, self.train.class_names, threshold, tensors, training)
        return blended(self.start.source, trained, self.blend) if self.start.source and self.blend < 1 else trained

    def _keep_saved_classes(self, out: str | Path | None) -> None:
        """A run goes on with the classes that it began with. In 0.1.0 they included Roboflow's parent category.

        The runs of that release are those whose identity has no `images`.
        """
        recipe = json.loads(json.dumps(self._recipe_without_paths()))
        for identity, weights in saved_runs(out):
            differing = {name for name in identity.keys() & recipe.keys() if identity[name] != recipe[name]}
            if "images" not in identity and differing <= {"model", "weights", "teacher", "val"}:
                with contextlib.suppress(ConfigError):
                    names = Checkpoint.load(weights).class_names
                    if fingerprint(relabelled := with_classes(self.train, names)) == identity["data"]:
                        self.train, self.val = relabelled, self.val and with_classes(self.val, names)

    def _assemble(self, out: str | Path | None) -> None:
        recipe, machine = self.recipe, self.machine
        self.processes = processes = Processes(choose_device(machine.device))
        self.callback(processes.close)
        device = processes.device
        self.speed_ups = machine.speed_ups(device)
        if len(self.train) < processes.count:
            raise DataError(f"{processes.count} processes need at least as many images, not {len(self.train)}")

        teacher_weights = find_teacher(recipe.teacher) if recipe.teacher else None
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(recipe.seed)
            self.start = starting_point(recipe, self.train.class_names)
            self.blend = choose_blend(recipe.blend, self.start, len(self.train))
            teacher = Teacher(teacher_weights, recipe.teacher_zoom, device) if teacher_weights else None
            objective = Objective(
                self.start.network, len(self.train.class_names), recipe, machine.dtype(device), teacher
            )
        objective.to(device).to(memory_format=torch.channels_last)

        records, seed = self.train.records[processes.rank :: processes.count], (processes.rank, recipe.seed)
        sizes = stored_sizes(self.train.records, recipe.resolution * recipe.zoom[1] * (teacher.zoom if teacher else 1))
        room = machine.image_bytes(device, processes.on_this_machine)
        slots = slots_within(room, sizes, recipe.batch, processes.count)

        identity = self._recipe_without_paths() | {
            "model": self.start.architecture.model,
            "weights": self.start.origin and self.start.origin["digest"],
            "teacher": teacher_weights and teacher_weights.digest(),
            "val": self.val and fingerprint(self.val),
            "data": fingerprint(self.train),
            "processes": processes.count,
            "images": image_digest(self.train, self.val),
        }
        self.path = Path(out).expanduser() if out else default_folder(self.start.architecture.model, identity)
        self.folder = RunFolder(self.path, identity) if processes.is_first else None
        if self.folder:
            self.callback(self.folder.close)
        saved = self.folder.progress() if self.folder else None
        if saved and machine.memory is not None:
            saved.slots = slots
        self.progress = processes.from_first(saved or Progress(slots))

        cache = ImageCache(records, sizes[processes.rank :: processes.count], self.progress.slots, seed, device)
        self.callback(cache.close)
        self.mosaic = Mosaic(cache, recipe, seed)
        cache.advance(self.progress.step, recipe.batch, progress=processes.is_first)
        optimizer = Optimizer(objective, recipe, bool(self.start.new_classes))
        self.step = Step(
            objective, optimizer, cache.pixels, self.mosaic.batch(self.progress.step, self.done), processes
        )
        self.callback(self.step.release)
        if self.folder and saved:
            self.folder.restore(self.step.state())
        processes.copy_from_first(self.step.state().values())

    def _recipe_without_paths(self) -> dict[str, Any]:
        """Checkpoints are passed around, and should not show their author's folders."""
        values = dataclasses.asdict(self.recipe)
        return values | {name: Path(values[name]).name for name in ("weights", "teacher", "val") if values[name]}
