"""The protocol of VisDrone's DET toolkit for images, and of its VID toolkit for sequences."""

from collections.abc import Sequence

import numpy as np

from vrf_perception.datasets.records import OTHER, REGION, Dataset, Record, to_xywh
from vrf_perception.detections import box_area, box_intersection
from vrf_perception.evaluation.protocols.matching import IOU_THRESHOLDS, Overlaps, envelope, places
from vrf_perception.evaluation.results import Results

CAPS = (1, 10, 100, 500)


def score(dataset: Dataset, results: Sequence[Results], overlaps: Overlaps) -> dict[str, float | None]:
    classes = len(dataset.class_names)
    frames = [_apply_regions(*frame, dataset.is_video) for frame in zip(dataset, results, strict=True)]
    row_kept, truth_kept, in_crowd = (np.concatenate([frame[part] for frame in frames]) for part in range(3))
    counts = np.array([np.bincount(frame[3], minlength=classes) for frame in frames])  # [frames, classes]
    if dataset.is_video:
        sequence = np.unique([str(record.sequence) for record in dataset], return_inverse=True)[1]
        weights = np.array([len(np.unique(sequence[column > 0])) for column in counts.T])
        cap_group = overlaps.frame * (classes + 1) + overlaps.class_id + 1
    else:
        weights, cap_group = (counts > 0).sum(0), overlaps.frame
    if not weights.any():
        return dict.fromkeys(("AP", "AP50", "AP75", *(f"AR{cap}" for cap in CAPS)))
    place = np.full(len(row_kept), max(CAPS))
    place[row_kept] = places(cap_group[row_kept])
    pair_place = place[overlaps.pair_row]
    totals = np.maximum(counts.sum(0), 1)  # crowds count here, although they can never be found

    ranked = [overlaps.ranked(class_id, place < max(CAPS)) for class_id in range(classes)]
    precision, recall = np.zeros((len(IOU_THRESHOLDS), classes)), np.zeros((len(CAPS), len(IOU_THRESHOLDS), classes))
    for level, threshold in enumerate(IOU_THRESHOLDS):
        close = (overlaps.pair_iou >= threshold) & truth_kept[overlaps.pair_truth]
        for index, cap in enumerate(CAPS):
            matched, _ = overlaps.match_greedily(close & (pair_place < cap))
            recall[index, level] = np.bincount(overlaps.class_id[matched], minlength=classes) / totals
        hit = overlaps.flags(matched)  # under the last, largest cap
        counted = hit | (in_crowd < threshold)
        for class_id, rows in enumerate(ranked):
            hits = hit[rows[counted[rows]]]
            curve = envelope(hits.cumsum() / np.arange(1, len(hits) + 1))
            precision[level, class_id] = curve[hits].sum() / totals[class_id]

    by_level, by_cap = (np.average(values, -1, weights) for values in (precision, recall))
    figures = {"AP": by_level.mean(), "AP50": by_level[0], "AP75": by_level[5]}
    return figures | {f"AR{cap}": levels.mean() for cap, levels in zip(CAPS, by_cap, strict=True)}


def _apply_regions(record: Record, rows: Results, is_video: bool) -> tuple[np.ndarray, ...]:
    """The rows and the objects that survive, how much of each row a crowd of its class covers, and the classes left."""
    kept = outside(np.concatenate((rows.xyxy, record.xyxy, record.ignored)), record, (REGION,))
    row_kept, truth_kept, ignored_kept = np.split(kept, [len(rows), len(rows) + len(record.xyxy)])
    crowds = ignored_kept & (record.ignored_class >= 0)
    shared = box_intersection(rows.xyxy, record.ignored[crowds])
    shared *= rows.class_id[:, None] == record.ignored_class[crowds]
    in_crowd = shared.max(1, initial=0) / np.maximum(box_area(rows.xyxy), 1e-12)
    left = np.concatenate((record.class_id[truth_kept], record.ignored_class[crowds]))
    if is_video and not len(left) and not (ignored_kept & (record.ignored_class == OTHER)).any():
        row_kept[:] = False  # the VID toolkit visits only frames that still have an annotation
    return row_kept, truth_kept, in_crowd, left


def outside(xyxy: np.ndarray, record: Record, kinds: tuple[int, ...]) -> np.ndarray:
    """[N] which boxes have less than half their area in the union of the record's ignored areas of these kinds.

    This is the toolkit's rule for ignored regions, including its 1-based pixel arithmetic.
    """
    chosen = np.isin(record.ignored_class, kinds)
    if not chosen.any():
        return np.ones(len(xyxy), bool)
    regions, boxes = _whole_pixels(record.ignored[chosen]), _whole_pixels(xyxy)
    # The regions' edges cut the image into a few cells, which stand in for the toolkit's mask of every pixel.
    painted, shared = [], []
    for axis, size in enumerate((record.width, record.height)):
        low = np.minimum(regions[:, axis] - 1, size)  # a region includes its first pixel; a box does not
        high = np.minimum(regions[:, axis] + regions[:, axis + 2], size)
        edges = np.unique([low, high])
        painted.append((low[:, None] <= edges[:-1]) & (edges[1:] <= high[:, None]))  # [regions, cells]
        start, stop = boxes[:, axis, None], boxes[:, axis, None] + boxes[:, axis + 2, None]
        shared.append(np.maximum(np.minimum(stop, edges[1:]) - np.maximum(start, edges[:-1]), 0))  # [boxes, cells]
    mask = painted[0].T @ painted[1]
    covered = (shared[0] @ mask * shared[1]).sum(1)
    return covered / (boxes[:, 2] * boxes[:, 3]) < 0.5


def _whole_pixels(xyxy: np.ndarray) -> np.ndarray:
    """xywh, at least 1, with halves rounded up as MATLAB does. The margin undoes the error of subtracting edges."""
    return np.maximum(np.floor(to_xywh(xyxy) + 0.5 + 1e-9), 1)
