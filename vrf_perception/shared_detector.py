"""One `Detector` for the pipelines of several cameras, which can be changed or rebuilt while they run."""

import gc
import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from vrf_perception.detections import Detections
from vrf_perception.settings import DetectorSettings, Settings, rows
from vrf_perception.tracking import WEAKEST_SCORE

if TYPE_CHECKING:
    from vrf_perception.verification.verifier import Verifier

_NEED_A_NEW_DETECTOR = rows(DetectorSettings).keys() - {"threshold", "classes"}


@dataclass(frozen=True)
class ModelInfo:
    """What is running. `threshold` is the lowest score reported; the tracker also gets weaker boxes."""

    description: str
    weights: str
    device: str
    class_names: tuple[str, ...]
    threshold: float
    max_detections: int
    fills_cpu: bool


class SharedDetector:
    """Thread-safe.

    Args:
        make_detector: takes `Detector`'s arguments, and is used in its place.
        background: `Detector`'s argument of that name. No frame then waits for `verify` either: see `verifier`.

    Attributes:
        lock: while a thread holds it, no other changes the detector or the settings of its pipelines.
        verifier: with `background` and `verify`, the pipelines use this on their tracks, and the detector has none.
        builds: how many detectors have been taken into use, the first included.
        build_seconds: how long the slowest build so far took.
    """

    info: ModelInfo
    verifier: "Verifier | None"
    _detector: Any

    def __init__(
        self, settings: Settings, make_detector: Callable[..., Any] | None = None, background: bool = False
    ) -> None:
        if make_detector is None:
            from vrf_perception.inference import Detector as make_detector  # torch takes seconds to import
        self._make_detector: Any = make_detector
        self._background = background
        self.lock = threading.RLock()
        self.rebuilds, self.rebuilt_at = 0, -math.inf
        self.builds, self.build_seconds = 0, 0.0
        self._adopt(*self._build(settings), settings)

    def detect(self, frames: Sequence[np.ndarray]) -> tuple[list[Detections], ModelInfo, dict[str, float]]:
        """Each frame's objects, the model that found them, and the detector's `stage_ms`."""
        with self.lock:
            return self._detector.batch(frames), *self._last_run()

    def apply(self, settings: Settings, pipelines: Sequence[Any] = ()) -> None:
        """Takes on new settings, or raises and stays as it was. The old detector answers while a new one is built.

        The `pipelines` get them at the same moment, between two frames, so that no frame sees half of a change.
        """
        is_same = all(getattr(settings, name) == getattr(self._settings, name) for name in _NEED_A_NEW_DETECTOR)
        built = None if is_same else self._build(settings)
        with self.lock:
            if built is None:
                self._tune(settings)
            else:
                self.close()
                self._adopt(*built, settings)
            for pipeline in pipelines:
                pipeline.settings = settings

    def rebuild(self) -> None:
        """Frees the old detector first, as the fault may have been a lack of memory."""
        with self.lock:
            self.close()
            self._adopt(*self._build(self._settings), self._settings)
            self.rebuilds, self.rebuilt_at = self.rebuilds + 1, time.monotonic()

    def close(self) -> None:
        with self.lock:
            if self._detector is not None:
                self._detector.close()
                self._detector = None
                gc.collect()

    def _last_run(self) -> tuple[ModelInfo, dict[str, float]]:
        # While a back end is being built for one camera, a stand-in answers it, and the description alternates.
        if self._detector.description != self.info.description and not self._detector.preparing:
            self.info = replace(self.info, description=self._detector.description)
        return self.info, {name: float(ms) for name, ms in self._detector.stage_ms.items()}

    def _build(self, settings: Settings) -> tuple[Any, "Verifier | None"]:
        arguments = {name: getattr(settings, name) for name in (*_NEED_A_NEW_DETECTOR, "classes")}
        by_track = settings.verify and self._background
        if by_track:
            arguments["verify"] = False
        started = time.monotonic()
        detector = self._make_detector(**arguments, background=self._background)
        self.build_seconds = max(self.build_seconds, time.monotonic() - started)
        return detector, _verifier_for(detector) if by_track else None

    def _adopt(self, detector: Any, verifier: "Verifier | None", settings: Settings) -> None:
        self.verifier = verifier
        self._detector, self._own_threshold = detector, detector.threshold
        self.builds += 1
        self._tune(settings)

    def _tune(self, settings: Settings) -> None:
        detector = self._detector
        detector.classes = settings.classes  # first, as only this can be refused
        threshold = self._own_threshold if settings.threshold is None else settings.threshold
        detector.threshold = min(threshold, WEAKEST_SCORE) if settings.tracks_objects else threshold
        self._settings = settings
        description, weights, device = detector.description, str(detector.weights), str(detector.device)
        names, fills_cpu = tuple(detector.class_names), getattr(detector, "fills_cpu", False)
        self.info = ModelInfo(description, weights, device, names, threshold, settings.max_detections, fills_cpu)


def _verifier_for(detector: Any) -> "Verifier":
    """On the CPU, so that no frame waits for it on a GPU."""
    from vrf_perception.verification.verifier import Verifier

    try:
        return Verifier(detector.class_names)
    except BaseException:
        detector.close()
        raise
