"""Error analysis at one threshold: missed objects, false boxes and confused classes."""

from collections.abc import Sequence

import numpy as np

from vrf_perception.datasets.records import Dataset, Record
from vrf_perception.detections import box_area
from vrf_perception.evaluation.protocols.matching import Overlaps
from vrf_perception.evaluation.protocols.visdrone import outside
from vrf_perception.evaluation.results import Results

SIZE_EDGES = (8, 16, 32, 64, 96)
"""Pixels; an object's size is the square root of its area."""


class Mistakes:
    """Boxes matched to objects of any class at IoU 0.5, best box first. Spare boxes in ignored areas do not count.

    Attributes:
        threshold: the one given, or else the one with the best F1.
        confusion: [classes + 1, classes + 1] counts, truth by row. The last row is false boxes, the last column misses.
    """

    def __init__(self, dataset: Dataset, results: Sequence[Results], threshold: float | None = None) -> None:
        boxes = list(map(_one_row_a_box, results))
        self._pairs = pairs = Overlaps(dataset.records, boxes, across_classes=True)
        self._xyxy = np.concatenate([rows.xyxy for rows in boxes])
        self._truth_xyxy = np.concatenate([record.xyxy for record in dataset])
        match, (rows, truths) = np.full(len(pairs.score), -1), pairs.match_greedily()
        match[rows] = truths
        counted = (match >= 0) | np.concatenate(list(map(_outside_ignored, boxes, dataset)))
        background = len(dataset.class_names)
        truth_class = np.append(pairs.truth_class, background)[match]
        right = truth_class == pairs.class_id
        if threshold is None:
            threshold = _best_f1(pairs.score[counted], right[counted], len(pairs.truth_class))
        self.threshold = threshold

        shown = counted & (pairs.score >= threshold)
        self._right, self._false = shown & right, shown & (match < 0)
        self._confused = shown & ~right & (match >= 0)
        self._found = np.isin(np.arange(len(pairs.truth_class)), match[self._right])
        self._missed = ~np.isin(np.arange(len(pairs.truth_class)), match[shown])
        self.confusion = np.zeros((background + 1, background + 1), int)
        np.add.at(self.confusion, (truth_class[shown], pairs.class_id[shown]), 1)
        np.add.at(self.confusion[:, background], pairs.truth_class[self._missed], 1)

    def by_size(self) -> np.ndarray:
        """[3, sizes] how many objects there are, how many have a box, and how many have one of the right class."""
        size = np.digitize(np.sqrt(box_area(self._truth_xyxy)), SIZE_EDGES)
        groups = size, size[~self._missed], size[self._found]
        return np.array([np.bincount(group, minlength=len(SIZE_EDGES) + 1) for group in groups])

    def worst_frames(self) -> list[int]:
        """The records that have missed, false or misnamed boxes, those with the most first."""
        wrong = self._pairs.frame[self._false | self._confused], self._pairs.truth_frame[self._missed]
        frames, errors = np.unique(np.concatenate(wrong), return_counts=True)
        return frames[np.argsort(-errors, kind="stable")].tolist()

    def boxes(self, frame: int) -> dict[str, np.ndarray]:
        """One record's xyxy, by outcome."""
        here = self._pairs.frame == frame
        return {
            "found": self._xyxy[here & self._right],
            "wrong class": self._xyxy[here & self._confused],
            "false": self._xyxy[here & self._false],
            "missed": self._truth_xyxy[(self._pairs.truth_frame == frame) & self._missed],
        }


def _one_row_a_box(rows: Results) -> Results:
    rows = rows[rows.class_id >= 0]
    rows = rows[np.lexsort((-rows.score, *rows.xyxy.T))]
    return rows[(np.diff(rows.xyxy, axis=0, prepend=np.inf) != 0).any(1)]


def _outside_ignored(rows: Results, record: Record) -> np.ndarray:
    return outside(rows.xyxy, record, tuple(record.ignored_class))


def _best_f1(score: np.ndarray, right: np.ndarray, objects: int) -> float:
    if not len(score):
        return 0.0
    order = np.argsort(-score, kind="stable")
    f1 = 2 * right[order].cumsum() / (np.arange(1, len(order) + 1) + objects)
    return float(score[order[f1.argmax()]])
