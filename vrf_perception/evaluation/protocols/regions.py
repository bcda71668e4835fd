"""VisDrone's rule for boxes inside ignored regions, down to its 1-based pixel arithmetic."""

import numpy as np

from vrf_perception.datasets.records import Record, to_xywh


def outside(xyxy: np.ndarray, record: Record, kinds: tuple[int, ...]) -> np.ndarray:
    """[N] which boxes have less than half their area in the union of the record's ignored areas of these kinds."""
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
