"""The one way from a frame to its objects, for the library, the CLI, evaluation and the node."""

import contextlib
import functools
import logging
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vrf_perception import settings
from vrf_perception.class_names import find_classes
from vrf_perception.detections import Detections
from vrf_perception.errors import ConfigError, DataError, InferenceError, VrfError, first_line
from vrf_perception.inference.backends import LANES
from vrf_perception.inference.calibration import require_ranges
from vrf_perception.inference.device_thread import DEVICE_THREAD, on_device
from vrf_perception.inference.devices import working_device
from vrf_perception.inference.layout import FrameLayout, merge, plan
from vrf_perception.inference.ranking import BackendChoice, BackendFactory, Factory, rank_backends
from vrf_perception.inference.runner import Runner
from vrf_perception.inference.runtimes import installed
from vrf_perception.inference.selection import USUAL_SUPPRESSION, select
from vrf_perception.installing import how_to_install
from vrf_perception.networks.checkpoint import Checkpoint, find_checkpoint
from vrf_perception.verification.candidates import CANDIDATE_SCORE

log = logging.getLogger(__name__)

USUAL_FRAME = (1080, 1920)  # made ready at start, unless a GPU would take minutes for that


class Detector:
    """Finds objects in BGR frames. One thread may use it at a time.

    Args:
        model: one of `settings.MODELS`; None means that of `weights`, or else VRF-DETR.
        resolution: the long side that the network sees. Raising it finds smaller objects and takes longer.
        precision: "auto" is fp16 on a GPU or an Arm CPU, and bf16 on an x86 CPU that has it. It is never "int8".
        device: "auto", "cpu", "cuda" or "cuda:N".
        backend: one of `settings.BACKENDS`; "auto" is the fastest that needs no long compilation.
        threshold: the lowest confidence kept; None means the checkpoint's own.
        weights: a checkpoint or an ONNX file, in place of the shipped weights.
        classes: the names of the classes to keep; None or none means all.
        tiles: how many overlapping tiles span the long side, each at about `resolution`; 1 means no tiling.
        background: never make a frame wait for a build; a slower back end answers until the fast one is ready.
        verify: take a second look at people, which replaces their scores. Its backbone is fetched on first use.

    Attributes:
        max_detections: the most objects that a frame's result holds. It grows with the tiles.
        stage_ms: the last call's time in `prepare` (resizing or staging), `network`, `select` and any `verify`.
    """

    def __init__(
        self,
        model: str | None = None,
        resolution: int = settings.DEFAULT_RESOLUTION,
        precision: str = "auto",
        device: str = "auto",
        backend: str = "auto",
        threshold: float | None = None,
        weights: str | os.PathLike[str] | Checkpoint | None = None,
        classes: Sequence[str] | None = None,
        tiles: int = 1,
        background: bool = False,
        verify: bool | None = None,
    ) -> None:
        chosen = settings.DetectorSettings(resolution=resolution, precision=precision, backend=backend, tiles=tiles)
        self.resolution, self.tiles = chosen.resolution, chosen.tiles
        settings.within("tiles times resolution", self.tiles * self.resolution, (1, settings.MAX_TILED_RESOLUTION))
        target, no_gpu = working_device(device)
        self.weights: Path | None
        self.device = str(target)
        if isinstance(weights, Checkpoint) or Path(weights or "").suffix.lower() != ".onnx":
            factory, choices = self._open_checkpoint(
                model, weights, chosen, cpu_only=target.type == "cpu" and not no_gpu
            )
        else:
            factory, choices = self._open_onnx(Path(weights or "").expanduser(), chosen)
        self.threshold, self.classes = threshold, classes
        self.stage_ms = dict.fromkeys(("prepare", "network", "select"), 0.0)
        self._verifier = None
        if settings.ROWS["verify"].parse(verify):
            from vrf_perception.verification.verifier import Verifier  # it loads SciPy

            self._verifier = Verifier(self.class_names, self.device, functools.partial(on_device, target, frame=True))
            self.stage_ms["verify"] = 0.0
        self.max_detections, self._cap_reported = chosen.max_detections, False

        with _faults():
            self._runner: Runner | None = Runner(factory, choices, self._plan(USUAL_FRAME), background)
        on_cpu = self._runner.choice.hardware(target) == "cpu"
        log.info("%s%s", self.description, f" (no GPU: {no_gpu})" if on_cpu and no_gpu else "")

    @property
    def backend(self) -> str:
        """The back end in use, which differs from the one asked for if that cannot be used or is not ready yet."""
        return self._open_runner().choice.backend

    @property
    def precision(self) -> str:
        """The precision in use."""
        return self._open_runner().choice.precision

    @property
    def preparing(self) -> bool:
        """Whether a faster back end is still being built for the last frame's size. Only `background` allows it."""
        return self._open_runner().preparing

    @property
    def fills_cpu(self) -> bool:
        """Whether the network runs on every core, so that any work beside it slows it down."""
        on_cpu = self._open_runner().choice.hardware(torch.device(self.device)) == "cpu"
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return on_cpu and torch.get_num_threads() >= cores

    @property
    def description(self) -> str:
        choice, tiled = self._open_runner().choice, f" x {self.tiles} tiles" if self.tiles > 1 else ""
        hardware = choice.hardware(torch.device(self.device))
        verified = ", people verified" if self._verifier else ""
        return f"{self.model} at {self.resolution} px{tiled}, {choice} on {hardware}{verified}"

    @property
    def threshold(self) -> float:
        return self._threshold

    @threshold.setter
    def threshold(self, value: float | None) -> None:
        chosen = settings.ROWS["threshold"].parse(value)
        self._threshold: float = self._own_threshold if chosen is None else chosen

    @property
    def classes(self) -> tuple[str, ...] | None:
        """Only objects whose best class is one of these are returned; None means all."""
        return self._classes

    @classes.setter
    def classes(self, names: Sequence[str] | None) -> None:
        names = [names] if isinstance(names, str) else list(names or ())
        rows = find_classes(map(str, names), self.class_names)
        if -1 in rows:
            raise ConfigError(f"unknown class {names[rows.index(-1)]!r}: choose from {', '.join(self.class_names)}")
        chosen = {self.class_names[row] for row in rows}
        self._classes = tuple(name for name in self.class_names if name in chosen) or None
        self._wanted = np.array([not chosen or name in chosen for name in self.class_names])

    def __call__(self, bgr: np.ndarray) -> Detections:
        """The objects in a [H, W, 3] uint8 frame, best first, with boxes in its own pixels."""
        return self.batch([bgr])[0]

    def batch(self, frames: Sequence[np.ndarray]) -> list[Detections]:
        """Each frame's objects. On a GPU, frames of one size run together."""
        by_size = defaultdict(list)
        for index, frame in enumerate(frames):
            by_size[_size_of(frame)].append(index)
        self.stage_ms = dict.fromkeys(self.stage_ms, 0.0)
        found: dict[int, Detections] = {}
        for indices in by_size.values():
            found.update(zip(indices, self._submit([frames[i] for i in indices])(), strict=True))
        return [found[index] for index in range(len(frames))]

    def stream(self, frames: Iterable[np.ndarray]) -> Iterator[Detections]:
        """Each frame's objects, in order. It reads one frame ahead, which a GPU uploads while the last one computes."""
        waiting = None
        for index, frame in enumerate(frames):
            self.stage_ms = dict.fromkeys(self.stage_ms, 0.0)
            previous, waiting = waiting, self._submit([frame], index % LANES)
            if previous:
                yield previous()[0]
        if waiting:
            yield waiting()[0]

    def close(self) -> None:
        """Frees the model and its device memory, and stops any build."""
        if self._runner is not None:
            self._runner.close()
        self._runner = self._verifier = None
        if self.device != "cpu":
            DEVICE_THREAD.between_jobs(torch.cuda.empty_cache)

    def _open_checkpoint(
        self, model: str | None, weights: Any, chosen: settings.DetectorSettings, cpu_only: bool
    ) -> tuple[Factory, list[BackendChoice]]:
        given = isinstance(weights, Checkpoint)
        checkpoint, self.weights = (weights, None) if given else find_checkpoint(model, weights)
        if chosen.precision == "int8":
            require_ranges(checkpoint)
        self.model, self.class_names = checkpoint.architecture.model, checkpoint.class_names
        self._own_threshold, self._suppression = checkpoint.threshold, USUAL_SUPPRESSION
        self._plan: Callable[..., FrameLayout] = functools.partial(plan, resolution=self.resolution, tiles=self.tiles)
        device = torch.device(self.device)
        return BackendFactory(checkpoint, device), rank_backends(chosen.backend, chosen.precision, device, cpu_only)

    def _open_onnx(self, path: Path, chosen: settings.DetectorSettings) -> tuple[Factory, list[BackendChoice]]:
        """The file decides the model and the resolution. A GPU keeps to one input size, since each takes minutes."""
        if not installed("onnx"):
            raise ConfigError(f"reading {path.name} needs onnx: {how_to_install('onnx', 'cpu')}")
        from vrf_perception.inference.foreign.backends import OnnxFactory
        from vrf_perception.inference.foreign.model import OnnxModel

        model, self.weights = OnnxModel.load(path), path
        self.model, self.class_names, self.resolution = model.name, model.class_names, max(model.canvas)
        self._own_threshold, self._suppression = model.threshold, model.suppression
        self._plan = functools.partial(model.plan, tiles=self.tiles, trim=self.device == "cpu")
        factory = OnnxFactory(model, torch.device(self.device))
        return factory, factory.rank(chosen.backend, chosen.precision)

    def _open_runner(self) -> Runner:
        if self._runner is None:
            raise InferenceError("the detector is closed")
        return self._runner

    def _submit(self, frames: Sequence[np.ndarray], lane: int = 0) -> Callable[[], list[Detections]]:
        layout = self._plan(_size_of(frames[0]))
        with self._stage("prepare"):
            pending = self._open_runner().submit(frames, layout, lane)
            if self._verifier:  # it crops them later, and `stream` may have read the next frame into the same array
                frames = [frame.copy() for frame in frames]

        def finish() -> list[Detections]:
            with self._stage("network"):
                candidates, views = pending(), len(layout.views)
            with self._stage("select"):
                lowest = min(self._threshold, CANDIDATE_SCORE) if self._verifier else self._threshold
                seen = [select(canvas, lowest, self._suppression) for canvas in candidates]
                merged = [merge(seen[start : start + views], layout) for start in range(0, len(seen), views)]
            if self._verifier:
                with self._stage("verify"):
                    merged = [self._verifier(*pair, layout.pixels) for pair in zip(frames, merged, strict=True)]
                    merged = [found[found.confidence >= self._threshold] for found in merged]
            return [self._capped(found) for found in merged]

        return finish

    def _capped(self, found: Detections) -> Detections:
        """The best `max_detections` objects of the wanted classes."""
        rows = np.flatnonzero(self._wanted[found.class_id])
        if len(rows) >= self.max_detections and not self._cap_reported:
            self._cap_reported = True
            log.warning(
                "a frame has %d objects, and only the best %d are kept: raise tiles for more, or threshold for fewer",
                len(rows),
                self.max_detections,
            )
        return found[rows[: self.max_detections]]

    @contextlib.contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        with _faults():
            yield
        self.stage_ms[name] += 1000 * (time.perf_counter() - start)


@contextlib.contextmanager
def _faults() -> Iterator[None]:
    """Gives one type to the failures of every device and runtime, out-of-memory included."""
    try:
        yield
    except VrfError:
        raise
    except Exception as error:
        raise InferenceError(f"inference failed: {first_line(error)}") from error


def _size_of(bgr: np.ndarray) -> tuple[int, int]:
    if not isinstance(bgr, np.ndarray):
        raise DataError(f"a frame must be a NumPy array, not {type(bgr).__name__}")
    if bgr.dtype != np.uint8 or bgr.shape[2:] != (3,) or bgr.size == 0:
        raise DataError(f"a frame must be [H, W, 3] uint8 BGR, not {list(bgr.shape)} {bgr.dtype}")
    return bgr.shape[0], bgr.shape[1]
