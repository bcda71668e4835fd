"""What the protocols score: rows of one box, one class and one score."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from vrf_perception.detections import Detections
from vrf_perception.settings import MAX_DETECTIONS

EVALUATION_THRESHOLD = 0.001
"""AP is the area under the whole precision-recall curve, so scoring keeps far weaker boxes than a flight does."""


@dataclass(frozen=True, eq=False)
class Results:
    """One frame's rows, in the order in which a results file would list them.

    Attributes:
        xyxy: [N, 4] float64.
        class_id: [N] indices into the data's classes; -1 for a row of none of them, which only takes up a place.
        track_id: [N], for tracks.
    """

    xyxy: np.ndarray
    score: np.ndarray
    class_id: np.ndarray
    track_id: np.ndarray | None = None

    @classmethod
    def empty(cls) -> Results:
        return cls(np.zeros((0, 4)), np.zeros(0), np.zeros(0, np.int64), np.zeros(0, np.int64))

    def __len__(self) -> int:
        return len(self.score)

    def __getitem__(self, rows: Any) -> Results:
        track_id = None if self.track_id is None else self.track_id[rows]
        return Results(self.xyxy[rows], self.score[rows], self.class_id[rows], track_id)


def best_rows(detections: Detections, threshold: float) -> Results:
    """The best 500 (box, class) pairs, best first. An object that may be a car or a van counts as both."""
    box, class_id = np.nonzero((detections.scores >= threshold) & (detections.scores > 0))
    score = detections.scores[box, class_id]
    best = np.argsort(-score, kind="stable")[:MAX_DETECTIONS]
    return Results(detections.xyxy[box[best]].astype(np.float64), score[best].astype(np.float64), class_id[best])
