"""Greedy, class-agnostic non-maximum suppression of boxes that are sorted best first.

A box is kept if no kept, better box overlaps it. Starting from "all kept" and applying that rule to every box at once
converges on the greedy answer, and a box on which two successive rounds agree is already final.
"""

import numpy as np
import torch
from torch import Tensor

IOU = 0.6
ROUNDS = 8
SUPPRESSED, UNDECIDED, KEPT = 0, 1, 2


def _exceeds(a: Tensor, b: Tensor, iou: float) -> Tensor:
    """Whether broadcastable boxes [4, ...] overlap by more than `iou`."""
    width, height = (torch.minimum(a[2:], b[2:]) - torch.maximum(a[:2], b[:2])).clamp(min=0)
    area_a, area_b = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    shared = width * height
    return shared * (1 + 1 / iou) > (area_a + area_b).clamp(min=0)


def suppress(xyxy: np.ndarray, iou: float = IOU, views: np.ndarray | None = None) -> np.ndarray:
    """The mask of boxes kept. Given the view that each box comes from, a view's boxes do not suppress each other.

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
    clash = _exceeds(torch.from_numpy(boxes.take(first, 1)), torch.from_numpy(boxes.take(second, 1)), iou).numpy()
    first, second = by_left[first[clash]], by_left[second[clash]]
    if views is not None:
        apart = views[first] != views[second]
        first, second = first[apart], second[apart]
    better, worse = np.minimum(first, second), np.maximum(first, second)

    kept = np.ones(len(xyxy), bool)
    while True:
        previous, kept = kept, np.ones_like(kept)
        kept[worse[previous[better]]] = False
        if np.array_equal(kept, previous):
            return kept


def suppress_in_graph(xyxy: Tensor, iou: float = IOU) -> Tensor:
    """A verdict [B, N] on boxes [B, N, 4], with fixed shapes and no host sync.

    Only the end of a chain of more than `ROUNDS` boxes, each overlapping the next, can stay `UNDECIDED`.
    """
    boxes = xyxy.permute(2, 0, 1)
    beats = _exceeds(boxes[..., None], boxes[:, :, None], iou).triu(1).float()  # [B, better, worse]
    previous = kept = everyone = torch.ones_like(boxes[0, :, None])
    for _ in range(ROUNDS):
        previous, kept = kept, torch.baddbmm(everyone, kept, beats, alpha=-1).relu()
    return (previous + kept)[:, 0]
