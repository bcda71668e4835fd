"""From a crop's features to a calibrated score: two logistic regressions, which `training/head.py` fits."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy
from scipy.special import expit, logit

from vrf_perception.files import replacing, shipped_file

SHIPPED = "models/verify_head.safetensors"


@dataclass(frozen=True, eq=False)
class Head:
    """Each array holds a regression's weights, and then its bias.

    Attributes:
        crop: over the backbone's features.
        calibration: over `clues`.
    """

    crop: np.ndarray
    calibration: np.ndarray

    @classmethod
    def shipped(cls) -> Head:
        return cls(**safetensors.numpy.load(shipped_file(SHIPPED).read_bytes()))

    def save(self, path: Path, credits: str) -> None:
        tensors = {name: array.astype(np.float32) for name, array in vars(self).items()}
        with replacing(path) as draft:
            draft.write_bytes(safetensors.numpy.save(tensors, {"credits": credits}))

    def evidence(self, features: np.ndarray) -> np.ndarray:
        """[N] the log odds that each crop shows a person, from the crop alone."""
        return features @ self.crop[:-1] + self.crop[-1]

    def scores(self, evidence: np.ndarray, detector_scores: np.ndarray) -> np.ndarray:
        """[N] the chance that each is a person, for all the candidates of one frame."""
        return expit(clues(evidence, detector_scores) @ self.calibration[:-1] + self.calibration[-1])


def clues(evidence: np.ndarray, detector_scores: np.ndarray) -> np.ndarray:
    """[N, 3] for the candidates of one frame: the crop's log odds, the detector's, and how deceptive the scene is.

    `refuted` sums the detector's scores of what the crops reject. Among rocks it is large, so the detector counts for
    little and a crop must be more convincing. On open ground or water it is small, and the detector is believed.
    """
    refuted = np.sum(detector_scores * expit(-evidence))
    detector_odds = logit(detector_scores.clip(0.001, 0.999))
    return np.column_stack((evidence, detector_odds / (1 + refuted), np.full(len(evidence), np.log1p(refuted))))
