"""AP by the distance between centres, for people seen from above, whose boxes are too uncertain for an overlap."""

from collections.abc import Sequence

import numpy as np

from vrf_perception.datasets.records import Record
from vrf_perception.evaluation.protocols.matching import envelope

REACH = 0.6  # a box is on an object if their centres are within this many of the object's longer sides


def distances(xyxy: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """[boxes, objects] between centres, in each object's longer side."""
    offsets = _centres(xyxy)[:, None] - _centres(objects)
    return np.linalg.norm(offsets, axis=2) / (objects[:, 2:] - objects[:, :2]).max(1).clip(1)


def is_ignored(xyxy: np.ndarray, record: Record) -> np.ndarray:
    """Which boxes have their centre in an ignored area."""
    centres = _centres(xyxy)[:, None]
    return np.any(((centres >= record.ignored[:, :2]) & (centres <= record.ignored[:, 2:])).all(2), axis=1)


def average_precision(records: Sequence[Record], boxes: Sequence[np.ndarray], scores: Sequence[np.ndarray]) -> float:
    """Of all the records' objects as one class. A second box on one object is neither right nor wrong."""
    right: list[float] = []
    wrong: list[float] = []
    for record, xyxy, score in zip(records, boxes, scores, strict=True):
        apart = distances(xyxy, record.xyxy)
        on_object = apart.min(1, initial=np.inf) < REACH
        wrong += score[~on_object & ~is_ignored(xyxy, record)].tolist()
        if on_object.any():
            nearest = apart[on_object].argmin(1)
            right += [score[on_object][nearest == index].max() for index in np.unique(nearest)]
    if not right:
        return 0.0
    hits = np.argsort(-np.array(wrong + right), kind="stable") >= len(wrong)
    precision = envelope(hits.cumsum() / np.arange(1, len(hits) + 1))
    return float(precision[hits].sum() / sum(len(record.xyxy) for record in records))


def _centres(xyxy: np.ndarray) -> np.ndarray:
    return (xyxy[:, :2] + xyxy[:, 2:]) / 2
