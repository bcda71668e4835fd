"""Where a frame's pixels go on the network's input canvases, and the way back."""

import functools
import math
from typing import NamedTuple

import numpy as np

MULTIPLE = 32
OVERLAP = 128  # least canvas pixels that neighbouring tiles share: anything smaller is whole in some tile


class View(NamedTuple):
    """A window of the frame resized to `scaled`. It sits at the top left of its canvas. Sizes are (height, width)."""

    scaled: tuple[int, int]
    top: int
    left: int
    height: int
    width: int


class Layout(NamedTuple):
    """A frame's views, which share one canvas size. The first is the whole frame; any others are tiles."""

    source: tuple[int, int]
    canvas: tuple[int, int]
    views: tuple[View, ...]

    def to_source(self, xyxy: np.ndarray, view: View) -> np.ndarray:
        """Canvas boxes in the frame's pixels, clipped to what the view shows. Each axis has its own scale."""
        (height, width), (scaled_height, scaled_width) = self.source, view.scaled
        shown = xyxy.clip(0, [view.width, view.height] * 2) + [view.left, view.top] * 2
        return (shown * ([width, height] * 2) / ([scaled_width, scaled_height] * 2)).astype(np.float32)


def padded(length: float) -> int:
    return MULTIPLE * math.ceil(length / MULTIPLE)


def _resized(source: tuple[int, int], scale: float) -> tuple[int, int]:
    return max(1, round(source[0] * scale)), max(1, round(source[1] * scale))


def _cut(length: int, resolution: int) -> tuple[list[int], int]:
    """Evenly spread starts, and the common length, of the tiles along one axis."""
    count = math.ceil(length / resolution)
    size = min(length, padded((length + (count - 1) * OVERLAP) / count))
    return sorted({round(i * (length - size) / max(1, count - 1)) for i in range(count)}), size


@functools.lru_cache(64)
def plan(source: tuple[int, int], resolution: int, tiles: int = 1) -> Layout:
    """The layout that shows a frame of (height, width) with its long side at `tiles * resolution` pixels."""
    scaled = _resized(source, tiles * resolution / max(source))
    (tops, height), (lefts, width) = (_cut(length, resolution) for length in scaled)
    views = [View(scaled, top, left, height, width) for top in tops for left in lefts]
    canvas = padded(height), padded(width)
    if len(views) > 1:
        whole = _resized(source, min(canvas[0] / source[0], canvas[1] / source[1]))
        views.insert(0, View(whole, 0, 0, *whole))
    return Layout(source, canvas, tuple(views))
