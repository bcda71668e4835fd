"""The mAP of Ultralytics 8.0, which both papers report. It reads about a point higher than COCO's."""

from statistics import fmean

import numpy as np

from vrf_perception.evaluation.protocols.matching import IOU_THRESHOLDS, Overlaps, envelope, places

MAX_ROWS = 300
RECALL_SAMPLES = np.linspace(0, 1, 101)


def score(overlaps: Overlaps) -> dict[str, float | None]:
    classes, totals = np.unique(overlaps.truth_class, return_counts=True)
    if not len(classes):
        return dict.fromkeys(("AP", "AP50", "AP75"))
    by_score = np.argsort(-overlaps.score, kind="stable")
    counted = np.zeros(len(by_score), bool)
    counted[by_score] = places(overlaps.frame[by_score]) < MAX_ROWS
    # A row competes for its closest object alone; if a better row has that one, it gets no second choice.
    closest = (places(overlaps.pair_row) == 0) & counted[overlaps.pair_row]
    ranked = [overlaps.ranked(class_id, counted) for class_id in classes]
    by_level: list[float] = []
    for threshold in IOU_THRESHOLDS:
        hit = overlaps.flags(overlaps.match_greedily(closest & (overlaps.pair_iou >= threshold))[0])
        by_level.append(fmean(_area(hit[rows], total) for rows, total in zip(ranked, totals, strict=True)))
    return {"AP": fmean(by_level), "AP50": by_level[0], "AP75": by_level[5]}


def _area(hits: np.ndarray, total: int) -> float:
    """The curve runs on in a straight line to (recall 1, precision 0), which credits recall that was never reached."""
    if not len(hits):
        return 0.0
    found = hits.cumsum()
    recall = np.concatenate(([0], found / total, [1]))
    precision = envelope(np.concatenate(([1], found / np.arange(1, len(hits) + 1), [0])))
    samples = np.interp(RECALL_SAMPLES, recall, precision)
    return float((samples[1:] + samples[:-1]).mean() / 2)
