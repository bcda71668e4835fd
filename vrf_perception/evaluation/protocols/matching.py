"""Which rows overlap which objects, for a whole data set at once."""

from collections.abc import Sequence

import numpy as np

from vrf_perception.datasets.records import Record
from vrf_perception.detections import box_iou
from vrf_perception.evaluation.results import Results

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)


class Overlaps:
    """All rows and all objects, each numbered through the data set, and their pairs with an IoU of 0.5 or more.

    Attributes:
        frame, score, class_id: [R] for each row.
        truth_frame, truth_class: [T] for each object.
        pair_row, pair_truth, pair_iou: [P] in the order in which matching tries them: rows by falling score, then
            their objects by falling IoU, the later of two equal ones first.
    """

    def __init__(self, records: Sequence[Record], results: Sequence[Results], across_classes: bool = False) -> None:
        self.frame = np.repeat(np.arange(len(results)), [len(rows) for rows in results])
        self.score = np.concatenate([rows.score for rows in results])
        self.class_id = np.concatenate([rows.class_id for rows in results])
        self.truth_frame = np.repeat(np.arange(len(records)), [len(record.xyxy) for record in records])
        self.truth_class = np.concatenate([record.class_id for record in records])
        pairs, first_row, first_truth = [], 0, 0
        for record, rows in zip(records, results, strict=True):
            iou = box_iou(rows.xyxy, record.xyxy)
            row, truth = np.nonzero(iou >= IOU_THRESHOLDS[0])
            if not across_classes:
                same = rows.class_id[row] == record.class_id[truth]
                row, truth = row[same], truth[same]
            order = np.lexsort((-truth, -iou[row, truth], row, -rows.score[row]))
            pairs.append((row[order] + first_row, truth[order] + first_truth, iou[row, truth][order]))
            first_row, first_truth = first_row + len(rows), first_truth + len(record.xyxy)
        self.pair_row, self.pair_truth, self.pair_iou = map(np.concatenate, zip(*pairs, strict=True))

    def match_greedily(self, usable: np.ndarray | slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """Rows and their objects: for each row the best one that no better row has taken, among the `usable` pairs."""
        rows, truths = self.pair_row[usable], self.pair_truth[usable]
        chosen, taken, served = bytearray(len(rows)), bytearray(len(self.truth_class)), -1
        for pair, (row, truth) in enumerate(zip(rows.data, truths.data, strict=True)):
            if row != served and not taken[truth]:
                chosen[pair], taken[truth], served = 1, 1, row
        mask = np.frombuffer(chosen, bool)
        return rows[mask], truths[mask]

    def flags(self, rows: np.ndarray) -> np.ndarray:
        """[R] true for these rows."""
        flags = np.zeros(len(self.score), bool)
        flags[rows] = True
        return flags

    def ranked(self, class_id: int, counted: np.ndarray) -> np.ndarray:
        """The `counted` rows of one class by falling score."""
        rows = np.flatnonzero(counted & (self.class_id == class_id))
        return rows[np.argsort(-self.score[rows], kind="stable")]


def places(groups: np.ndarray) -> np.ndarray:
    """How many earlier elements are in each element's group."""
    order = np.argsort(groups, kind="stable")
    place = np.empty_like(order)
    place[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return place


def envelope(precision: np.ndarray) -> np.ndarray:
    """At each point, the best precision at that recall or a higher one."""
    return np.maximum.accumulate(precision[::-1])[::-1]
