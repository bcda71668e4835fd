"""The node's one `Detector`: shared by all cameras, retuned or swapped while running, rebuilt after a fault."""

import gc
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vrf_perception.detections import Detections

_NEED_A_NEW_DETECTOR = ("model", "weights", "resolution", "precision", "device", "backend", "tiles")


@dataclass(frozen=True)
class ModelInfo:
    """What is running. `threshold` is that of publishing; the detector's own may be lower for a stage's sake."""

    description: str
    weights: str
    device: str
    class_names: tuple[str, ...]
    threshold: float


class Engine:
    """Thread-safe. `score_floor` is the lowest score that any stage wants to see."""

    info: ModelInfo

    def __init__(self, make_detector: Callable[..., Any], values: Mapping[str, Any], score_floor: float) -> None:
        self._make_detector, self._score_floor = make_detector, score_floor
        self._lock = threading.Lock()
        self.rebuilds = 0
        self._adopt(self._build(values), values)

    def detect(self, frames: Sequence[np.ndarray]) -> tuple[list[Detections], ModelInfo, dict[str, float]]:
        """Each frame's objects, the model that found them, and its stage times."""
        with self._lock:
            found = self._detector.batch(frames)
            if self._detector.description != self.info.description:  # a compilation has finished
                self.info = replace(self.info, description=self._detector.description)
            return found, self.info, {name: float(ms) for name, ms in self._detector.stage_ms.items()}

    def apply(self, values: Mapping[str, Any]) -> None:
        """Takes on new settings, or raises and stays as it was. The old detector answers while a new one is built."""
        if all(values[name] == self._values[name] for name in _NEED_A_NEW_DETECTOR):
            with self._lock:
                self._tune(values)
            return
        detector = self._build(values)
        with self._lock:
            self._release()
            self._adopt(detector, values)

    def rebuild(self) -> None:
        """Frees the old detector first, as the fault may have been a lack of memory."""
        with self._lock:
            self._release()
            self._adopt(self._build(self._values), self._values)
            self.rebuilds += 1

    def close(self) -> None:
        with self._lock:
            self._release()

    def _build(self, values: Mapping[str, Any]) -> Any:
        arguments = {name: values[name] for name in _NEED_A_NEW_DETECTOR}
        return self._make_detector(**arguments, classes=values["classes"] or None, background=True)

    def _adopt(self, detector: Any, values: Mapping[str, Any]) -> None:
        self._detector, self._own_threshold = detector, detector.threshold
        self._tune(values)

    def _tune(self, values: Mapping[str, Any]) -> None:
        detector = self._detector
        detector.classes = values["classes"] or None  # first, as only this can be refused
        threshold = self._own_threshold if values["threshold"] is None else values["threshold"]
        detector.threshold = min(threshold, self._score_floor)
        self._values = dict(values)
        self.info = ModelInfo(
            detector.description, str(detector.weights), str(detector.device), tuple(detector.class_names), threshold
        )

    def _release(self) -> None:
        detector, self._detector = self._detector, None
        if detector is not None:
            detector.close()
            del detector
            gc.collect()
