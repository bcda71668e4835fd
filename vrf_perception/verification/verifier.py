"""The second look at a frame's people: crops, the frozen backbone, and the head."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import safetensors.torch
import torch

from vrf_perception.detections import Detections
from vrf_perception.errors import ConfigError
from vrf_perception.verification.backbone import read_backbone
from vrf_perception.verification.candidates import (
    CROP_SIDE,
    PERSON_CLASSES,
    crop,
    find_candidates,
    is_busy,
    person_columns,
    rescored,
)
from vrf_perception.verification.dinov2 import WIDTH, Dinov2
from vrf_perception.verification.head import Head

BATCH = 16  # crops that the backbone takes at once

RunOnDevice = Callable[[Callable[[], Any]], Any]


class CropFeatures:
    """The backbone, for any number of crops. `run` does a job on the thread that may use the device."""

    def __init__(self, device: str = "cpu", run: RunOnDevice = lambda job: job()) -> None:
        tensors = safetensors.torch.load(read_backbone())
        self._backbone = run(lambda: Dinov2(tensors, CROP_SIDE, torch.device(device)))
        self._run = run

    def __call__(self, crops: Sequence[np.ndarray]) -> np.ndarray:
        features = np.zeros((len(crops), 2 * WIDTH), np.float32)
        for start in range(0, len(crops), BATCH):
            features[start : start + BATCH] = self._describe(np.stack(crops[start : start + BATCH]))
        return features

    def _describe(self, crops: np.ndarray) -> np.ndarray:
        return self._run(lambda: self._backbone(torch.from_numpy(crops))).numpy()


class Verifier:
    """Gives each person a score that rests on a close look at the full-size picture.

    Attributes:
        columns: those of the detector's classes that are people.
    """

    def __init__(self, class_names: Sequence[str], device: str = "cpu", run: RunOnDevice = lambda job: job()) -> None:
        self.class_names = tuple(class_names)
        self.columns = person_columns(class_names)
        if not self.columns:
            raise ConfigError(f"verify looks at people, but the model has no class {' or '.join(PERSON_CLASSES)}")
        self.head = Head.shipped()
        self._features = CropFeatures(device, run)

    def __call__(self, bgr: np.ndarray, found: Detections, pixels: int) -> Detections:
        """The same boxes with new scores for people, best first. `found` must reach down to `CANDIDATE_SCORE`.

        Args:
            pixels: the area of the detector's input for this frame, which bounds the number of crops.
        """
        if is_busy(found, self.columns):  # this saves the look
            return found
        candidates = find_candidates(found, self.columns, pixels)
        evidence = self.evidence([crop(bgr, box) for box in found.xyxy[candidates.best]])
        if is_busy(found, self.columns, candidates.scores[evidence > 0]):
            return found
        return rescored(found, self.columns, candidates, self.head.scores(evidence, candidates.scores))

    def evidence(self, crops: Sequence[np.ndarray]) -> np.ndarray:
        """[N] the log odds that each crop shows a person, from the crop alone."""
        return self.head.evidence(self._features(crops))
