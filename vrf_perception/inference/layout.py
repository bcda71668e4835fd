"""Where a frame's pixels go on the network's input canvases, and how the boxes of its tiles are merged back."""

import enum
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vrf_perception.detections import Detections
from vrf_perception.inference.selection import nms

MULTIPLE = 32  # pixels: the networks' largest stride, which each side of a canvas must be a multiple of
OVERLAP = 128  # the fewest canvas pixels that neighbouring tiles share, so a smaller object is whole in some tile
EDGE = 4  # canvas pixels: a box this close to a seam is taken to be cut by it
SLACK = 16  # canvas pixels by which two views may disagree on where an object is
MERGE_IOU = 0.5  # boxes of different views that overlap by more are one object


class Fit(enum.Enum):
    """How a network expects a frame on its canvas."""

    CORNER = "antialiased, at the top left"
    CENTRE = "resized bilinearly, in the middle"
    STRETCH = "resized bilinearly to the whole canvas"


class View(NamedTuple):
    """A window of the frame resized to `scaled`, with `margin` of padding above and to its left on the canvas.

    Sizes are (height, width).
    """

    scaled: tuple[int, int]
    top: int
    left: int
    height: int
    width: int
    margin: tuple[int, int] = (0, 0)


class FrameLayout(NamedTuple):
    """A frame's views, which share one canvas size. The first is the whole frame; any others are tiles."""

    source: tuple[int, int]
    canvas: tuple[int, int]
    views: tuple[View, ...]
    antialias: bool = True

    @property
    def pixels(self) -> int:
        """The area of all its canvases."""
        return len(self.views) * self.canvas[0] * self.canvas[1]

    def to_source(self, xyxy: np.ndarray, view: View) -> np.ndarray:
        """A view's boxes in the frame's pixels, clipped to what the view shows. Each axis has its own scale."""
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
def plan(source: tuple[int, int], resolution: int, tiles: int = 1) -> FrameLayout:
    """The layout that shows a frame of (height, width) with its long side at `tiles * resolution` pixels."""
    scaled = _resized(source, tiles * resolution / max(source))
    (tops, height), (lefts, width) = (_cut(length, resolution) for length in scaled)
    views = [View(scaled, top, left, height, width) for top in tops for left in lefts]
    canvas = padded(height), padded(width)
    if len(views) > 1:
        whole = _resized(source, min(canvas[0] / source[0], canvas[1] / source[1]))
        views.insert(0, View(whole, 0, 0, *whole))
    return FrameLayout(source, canvas, tuple(views))


@functools.lru_cache(64)
def plan_on_canvas(source: tuple[int, int], canvas: tuple[int, int], tiles: int, fit: Fit, trim: bool) -> FrameLayout:
    """The layout for a network whose input has a given size. `trim` drops whole strides of padding from that size."""
    whole = canvas if fit is Fit.STRETCH else _resized(source, min(canvas[0] / source[0], canvas[1] / source[1]))
    if trim and tiles == 1:
        canvas = whole[0] + (canvas[0] - whole[0]) % MULTIPLE, whole[1] + (canvas[1] - whole[1]) % MULTIPLE
    views = [View(whole, 0, 0, *whole)]
    if tiles > 1:
        strides = [size - min(OVERLAP, size // 2) for size in canvas]
        long = int(source[1] > source[0])
        scaled = _resized(source, (canvas[long] + (tiles - 1) * strides[long]) / source[long])
        sizes = [min(pair) for pair in zip(scaled, canvas, strict=True)]
        spare = [length - size for length, size in zip(scaled, sizes, strict=True)]
        tops, lefts = (
            np.linspace(0, n, math.ceil(n / stride) + 1).round() for n, stride in zip(spare, strides, strict=True)
        )
        views += [View(scaled, int(top), int(left), sizes[0], sizes[1]) for top in tops for left in lefts]
    if fit is not Fit.CORNER:
        views = [v._replace(margin=((canvas[0] - v.height) // 2, (canvas[1] - v.width) // 2)) for v in views]
    return FrameLayout(source, canvas, tuple(views), antialias=fit is Fit.CORNER)


def merge(found: Sequence[Detections], layout: FrameLayout) -> Detections:
    """The frame's objects in its own pixels, best first, from each view's objects in canvas pixels."""
    whole, *tiles = layout.views
    found = [
        Detections(seen.xyxy - view.margin[::-1] * 2, seen.scores)
        for seen, view in zip(found, layout.views, strict=True)
    ]
    if not tiles:
        return _in_source(found[0], layout, whole)
    parts = [_in_source(found[0][_too_large_for_tiles(found[0].xyxy, whole, tiles[0])], layout, whole)]
    for seen, tile in zip(found[1:], tiles, strict=True):
        parts.append(_in_source(seen[_uncut(seen.xyxy, tile)], layout, tile))
    joined = Detections(np.concatenate([p.xyxy for p in parts]), np.concatenate([p.scores for p in parts]))
    order = np.argsort(-joined.confidence, kind="stable")
    views = np.repeat(np.arange(len(parts)), [len(p) for p in parts])
    return joined[order[nms(joined.xyxy[order], MERGE_IOU, views[order])]]


def _in_source(found: Detections, layout: FrameLayout, view: View) -> Detections:
    """Drops boxes that lie wholly in the padding."""
    xyxy = layout.to_source(found.xyxy, view)
    shown = (xyxy[:, 2] > xyxy[:, 0]) & (xyxy[:, 3] > xyxy[:, 1])
    return Detections(xyxy[shown], found.scores[shown])


def _uncut(xyxy: np.ndarray, tile: View) -> np.ndarray:
    """Which boxes stay clear of the tile's seams. The frame's own border is no seam."""
    height, width = tile.scaled
    seams = [tile.left > 0, tile.top > 0, tile.left + tile.width < width, tile.top + tile.height < height]
    clearance = np.concatenate((xyxy[:, :2], [tile.width, tile.height] - xyxy[:, 2:]), 1)
    return clearance[:, seams].min(1, initial=np.inf) > EDGE


def _too_large_for_tiles(xyxy: np.ndarray, whole: View, tile: View) -> np.ndarray:
    """Which boxes of the whole view may be cut in every tile. The tiles see the others better."""
    zoom = max(tile.scaled) / max(whole.scaled)
    return (xyxy[:, 2:] - xyxy[:, :2]).max(1) * zoom > OVERLAP - 2 * (EDGE + SLACK)
