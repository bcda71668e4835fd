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
GRAPH_NMS_BOXES = 1024  # NMS in a CUDA graph costs the square of this, so a more crowded canvas is left to the host
GRAPH_NMS_ROUNDS = 5  # enough for every VisDrone frame tried at the default threshold; the host finishes the rest
SUPPRESSED, UNDECIDED, KEPT = 0, 1, 2  # a box's state after NMS in the graph


class Candidates(NamedTuple):
    """One canvas's raw output. If NMS has run on the device, the rows are sorted by score and have an `nms_state`."""

    boxes: np.ndarray  # [N, 4]
    logits: np.ndarray  # [N, classes]
    nms_state: np.ndarray | None = None


class Suppression(NamedTuple):
    """A kind of NMS. `iou` is None for a network that needs none. `by_class` lets only its own class suppress a box."""

    iou: float | None = NMS_IOU
    by_class: bool = False


USUAL_SUPPRESSION = Suppression()  # the one that runs in a CUDA graph


def top_candidates(boxes: Tensor, logits: Tensor) -> Tensor:
    """The top-k candidates and their NMS states as [B, N, 4 + classes + 1], with no host sync. NaN sorts first."""
    best = logits.amax(-1).topk(min(MAX_CANDIDATES, logits.shape[1])).indices
    columns = torch.cat((boxes, logits, boxes[..., :1]), -1)  # the last column only makes room for the states
    rows = columns.gather(1, best[..., None].expand(-1, -1, columns.shape[2]))
    nms_in_graph(rows[:, :GRAPH_NMS_BOXES, :4], out=rows[:, :GRAPH_NMS_BOXES, -1])
    return rows


def unpack(packed: np.ndarray) -> list[Candidates]:
    """Each canvas's candidates, as views of what `top_candidates` gave."""
    packed[:, GRAPH_NMS_BOXES:, -1] = UNDECIDED
    return [Candidates(rows[:, :4], rows[:, 4:-1], rows[:, -1]) for rows in packed]


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.maximum(logits, -80)))


def select(candidates: Candidates, threshold: float, suppression: Suppression = USUAL_SUPPRESSION) -> Detections:
    """The objects that reach `threshold`, best first, in canvas pixels."""
    boxes, logits, nms_state = candidates
    if not (np.isfinite(logits).all() and np.isfinite(boxes).all()):
        raise InferenceError("the network's output is not finite")
    # A logit is above the logarithm of its score, which rules out most rows sooner than finding their best class.
    rows = np.flatnonzero((logits >= (math.log(threshold) if threshold else -math.inf)).any(1))
    best = logits[rows].max(1)
    order = np.argsort(-best, kind="stable")[:MAX_CANDIDATES]
    rows = rows[order[sigmoid(best[order]) >= threshold]]
    if suppression == USUAL_SUPPRESSION and nms_state is not None and not (nms_state[rows] == UNDECIDED).any():
        rows = rows[nms_state[rows] == KEPT]
    elif suppression.iou is not None:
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


def nms_in_graph(xyxy: Tensor, iou: float = NMS_IOU, out: Tensor | None = None) -> Tensor:
    """The state [B, N] of boxes [B, N, 4] that are sorted by score, with fixed shapes and no host sync.

    Only the end of a chain of more than `GRAPH_NMS_ROUNDS` boxes, each overlapping the next, can stay `UNDECIDED`.
    """
    corners = xyxy.unflatten(2, (2, 2)).permute(2, 3, 0, 1).contiguous()  # [first or second corner, x or y, B, N]
    # Clamped into a box, another box becomes their intersection, and the box itself stays whole.
    low, high = corners[..., None]
    inside = corners[..., None, :].clamp(low, high)  # [2, 2, B, better, worse]
    width, height = inside[1] - inside[0]
    area = width.diagonal(0, 1, 2) * height.diagonal(0, 1, 2)
    margin = (area[:, :, None] + area[:, None]).addcmul_(width, height, value=-1 - 1 / iou)  # negative above `iou`
    suppresses = torch.lt(margin, 0, out=torch.empty(margin.shape, dtype=torch.float16, device=margin.device)).triu_(1)
    previous = kept = suppresses.sum(1, keepdim=True).eq_(0)
    for _ in range(GRAPH_NMS_ROUNDS - 1):
        previous, kept = kept, torch.bmm(kept, suppresses).eq_(0)
    return torch.add(previous[:, 0], kept[:, 0], out=out)
