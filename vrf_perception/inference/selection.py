"""From the network's candidates to one box per object: top-k, a score threshold, and greedy class-agnostic NMS.

Non-maximum suppression (NMS) keeps a box if no kept box with a higher score overlaps it. Here it is Cluster-NMS: start
from "all kept" and apply that rule to every box at once, repeatedly. This converges on the greedy answer, and a box on
which two successive rounds agree is already final.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vrf_perception.detections import Detections
from vrf_perception.errors import InferenceError
from vrf_perception.settings import MAX_CANDIDATES

NMS_IOU = 0.6  # of two boxes that overlap by more, the one with the lower score is dropped


class Candidates(NamedTuple):
    """One canvas's raw output."""

    boxes: np.ndarray  # [N, 4]
    logits: np.ndarray  # [N, classes]


class Suppression(NamedTuple):
    """A kind of NMS. `iou` is None for a network that needs none. `by_class` lets only its own class suppress a box."""

    iou: float | None = NMS_IOU
    by_class: bool = False


USUAL_SUPPRESSION = Suppression()


def top_candidates(boxes: Tensor, logits: Tensor) -> Tensor:
    """The top-k candidates as [B, N, 4 + classes], in no order and with no host sync. NaN counts as the highest."""
    rows = torch.cat((boxes, logits), -1)
    if rows.shape[1] <= MAX_CANDIDATES:
        return rows
    best = logits.amax(-1).topk(MAX_CANDIDATES, sorted=False).indices
    return rows.gather(1, best[..., None].expand(-1, -1, rows.shape[2]))


def unpack(packed: np.ndarray) -> list[Candidates]:
    """Each canvas's candidates, as views of what `top_candidates` gave."""
    return [Candidates(rows[:, :4], rows[:, 4:]) for rows in packed]


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.maximum(logits, -80)))


def select(candidates: Candidates, threshold: float, suppression: Suppression = USUAL_SUPPRESSION) -> Detections:
    """The objects that reach `threshold`, best first, in canvas pixels."""
    boxes, logits = candidates
    if not (np.isfinite(logits).all() and np.isfinite(boxes).all()):
        raise InferenceError("the network's output is not finite")
    # A logit is above the logarithm of its score, which rules out most rows sooner than finding their best class.
    rows = np.flatnonzero((logits >= (math.log(threshold) if threshold else -math.inf)).any(1))
    best = logits[rows].max(1)
    order = np.argsort(-best, kind="stable")[:MAX_CANDIDATES]
    rows = rows[order[sigmoid(best[order]) >= threshold]]
    if suppression.iou is not None:
        rows = rows[nms(boxes[rows], suppression.iou, classes=logits[rows].argmax(1) if suppression.by_class else None)]
    return Detections(boxes[rows], sigmoid(logits[rows]))


def _exceeds(a: np.ndarray, b: np.ndarray, iou: float) -> np.ndarray:
    """Whether each pair of boxes [4, N] overlaps by more than `iou`."""
    width, height = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0)
    area_a, area_b = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    shared = width * height
    return shared * (1 + 1 / iou) > np.maximum(area_a + area_b, 0)


def nms(
    xyxy: np.ndarray, iou: float = NMS_IOU, views: np.ndarray | None = None, classes: np.ndarray | None = None
) -> np.ndarray:
    """The mask of the boxes kept, of boxes sorted by score.

    Given each box's view, only other views suppress it. Given each box's class, only its own class does.

    Only boxes whose left edges are close are compared, which in aerial frames is a few pairs in a hundred.
    """
    by_left = np.argsort(xyxy[:, 0])
    left, top, right, bottom = boxes = np.ascontiguousarray(xyxy[by_left].T)
    position = np.arange(len(xyxy))
    partners = np.maximum(np.searchsorted(left, left + (1 - iou) * (right - left), "right") - position - 1, 0)
    first = np.repeat(position, partners)
    second = np.arange(len(first)) + np.repeat(position + 1 - (np.cumsum(partners) - partners), partners)
    near = (top[second] < bottom[first]) & (top[first] < bottom[second])
    first, second = first[near], second[near]
    clash = _exceeds(boxes.take(first, 1), boxes.take(second, 1), iou)
    first, second = by_left[first[clash]], by_left[second[clash]]
    if views is not None:
        apart = views[first] != views[second]
        first, second = first[apart], second[apart]
    if classes is not None:
        alike = classes[first] == classes[second]
        first, second = first[alike], second[alike]
    better, worse = np.minimum(first, second), np.maximum(first, second)

    kept = np.ones(len(xyxy), bool)
    while True:
        previous, kept = kept, np.ones_like(kept)
        kept[worse[previous[better]]] = False
        if np.array_equal(kept, previous):
            return kept
