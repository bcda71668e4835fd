"""Joins what a frame's views found, so that an object on a seam comes out once."""

from collections.abc import Sequence

import numpy as np

from vrf_perception.detections import Detections
from vrf_perception.inference.layout import OVERLAP, Layout, View
from vrf_perception.inference.suppression import suppress

EDGE = 4  # canvas pixels: a box this close to a seam is taken to be cut by it
SLACK = 16  # canvas pixels by which two views may disagree on where an object is
SAME_OBJECT = 0.5  # IoU between boxes of different views


def merge(found: Sequence[Detections], layout: Layout) -> Detections:
    """The frame's objects in its own pixels, best first, from each view's objects in canvas pixels."""
    whole, *tiles = layout.views
    if not tiles:
        return _in_source(found[0], layout, whole)
    parts = [_in_source(found[0][_too_large_for_tiles(found[0].xyxy, whole, tiles[0])], layout, whole)]
    for seen, tile in zip(found[1:], tiles, strict=True):
        parts.append(_in_source(seen[_uncut(seen.xyxy, tile)], layout, tile))
    joined = Detections(np.concatenate([p.xyxy for p in parts]), np.concatenate([p.scores for p in parts]))
    order = np.argsort(-joined.confidence, kind="stable")
    views = np.repeat(np.arange(len(parts)), [len(p) for p in parts])
    return joined[order[suppress(joined.xyxy[order], SAME_OBJECT, views[order])]]


def _in_source(found: Detections, layout: Layout, view: View) -> Detections:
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
