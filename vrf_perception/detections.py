"""The one result type."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Detections:
    """The objects of one frame, one row each. `Detector` returns them best first.

    Attributes:
        xyxy: [N, 4] float32; left, top, right, bottom in pixels of the source frame, whose corner is (0, 0).
        scores: [N, classes] float32 in 0..1. Each class is scored on its own, so a row need not sum to 1.
        track_id: [N] int64, set by `Tracker`.
    """

    xyxy: np.ndarray
    scores: np.ndarray
    track_id: np.ndarray | None = None

    def __post_init__(self) -> None:
        xyxy, scores = np.asarray(self.xyxy, np.float32), np.asarray(self.scores, np.float32)
        if xyxy.size == 0:
            xyxy = xyxy.reshape(0, 4)
        if scores.shape == (0,):
            scores = scores.reshape(0, 1)
        if xyxy.shape[1:] != (4,) or scores.ndim != 2 or len(scores) != len(xyxy) or scores.shape[1] == 0:
            raise ValueError(f"xyxy must be [N, 4] and scores [N, classes], not {xyxy.shape} and {scores.shape}")
        object.__setattr__(self, "xyxy", xyxy)
        object.__setattr__(self, "scores", scores)
        if self.track_id is not None:
            track_id = np.asarray(self.track_id, np.int64)
            if track_id.shape != (len(xyxy),):
                raise ValueError(f"track_id must be [{len(xyxy)}], not {track_id.shape}")
            object.__setattr__(self, "track_id", track_id)

    @classmethod
    def empty(cls, classes: int) -> Detections:
        return cls(np.zeros((0, 4), np.float32), np.zeros((0, classes), np.float32))

    @property
    def confidence(self) -> np.ndarray:
        """[N] each object's best score."""
        return best_scores(self.scores)

    @property
    def class_id(self) -> np.ndarray:
        """[N] each object's best class."""
        return self.scores.argmax(1)

    def __len__(self) -> int:
        return len(self.xyxy)

    def __getitem__(self, rows: Any) -> Detections:
        """The rows picked by a mask, a slice, an index or a list of indices."""
        rows = [rows] if isinstance(rows, int | np.integer) else rows
        return Detections(self.xyxy[rows], self.scores[rows], None if self.track_id is None else self.track_id[rows])


def best_scores(scores: np.ndarray) -> np.ndarray:
    """[N] the highest of each row. NumPy takes several times as long for a maximum along such a short last axis."""
    return np.maximum.reduce(np.ascontiguousarray(scores.T))


def box_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Intersection over union [N, M] of xyxy boxes [N, 4] and [M, 4]; 0 where both are empty."""
    shared = box_intersection(a, b)
    return shared / np.maximum(box_area(a)[:, None] + box_area(b) - shared, 1e-12)


def box_intersection(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Shared area [N, M] of xyxy boxes [N, 4] and [M, 4]."""
    width = np.minimum(a[:, 2, None], b[:, 2]) - np.maximum(a[:, 0, None], b[:, 0])
    height = np.minimum(a[:, 3, None], b[:, 3]) - np.maximum(a[:, 1, None], b[:, 1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def box_area(xyxy: np.ndarray) -> np.ndarray:
    return (xyxy[:, 2] - xyxy[:, 0]) * (xyxy[:, 3] - xyxy[:, 1])
