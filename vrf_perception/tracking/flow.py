"""Carries boxes from the frame in which they were detected to the newest one, by pyramidal Lucas-Kanade optical flow.

Frames are told apart by their numbers and compared by their pixels, so a wrong stamp cannot move a box.
Points are complex numbers, in the frame's own pixels.
"""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from vrf_perception.detections import Detections, box_area
from vrf_perception.errors import DataError
from vrf_perception.media.image_motion import CONVERGED
from vrf_perception.media.pyramid import Pyramid

LEVELS = 4  # of the image pyramid; the last suits boxes of an eighth of the frame
WINDOW = 8  # pixels; a box is followed on the level where it just fills this window, so the ground does not hold it
SEARCH_LEVELS = 2  # coarser levels that Lucas-Kanade starts on; each doubles its reach, here to about a box's side
LEAST_TEXTURE = 1e-5  # OpenCV's minEigThreshold; a tenth of its default, for dim and hazy scenes
PLAIN = 5e-3  # texture below which the inside of a box, such as a white roof or a hot body, does not show its motion
OUTLINE_WINDOW = 24  # pixels; the window for such a box, which takes in its outline
PATCH = 8  # samples along each side of a box, by which it is recognised; they lie at least a pixel apart
MARGIN = 1.3  # the samples span this many sides of the box, so that a plain object has its outline among them
LEAST_CORRELATION = 0.65  # of a box's samples with those of its last step; below it, the object has gone
LEAST_LASTING_CORRELATION = 0.25  # with those of its detection; a walker stays above it, and a slow cover does not
FLOW_ADVANTAGE = 0.05  # correlation by which the prediction must beat the flow, as the ground round a box favours it
CHANCE = 0.15  # where a smaller share of the boxes is recognised, the scene has changed and those are look-alikes
EDGE = 0.002  # share of the frame's long side; a detector's box that ends this near the edge is cut by it
LEAST_IN_VIEW = 0.5  # share of a box's detected area below which it has left the frame
STRIDE_GROWTH = 4  # while catching up, a box jumps up to this many times the frames that it has come so far
HISTORY = 64  # frames kept for catching up, which is 2 s at 30 frames/s; 0.7 MB each at 1080p


class BoxFlow:
    """Give it every frame with `advance`, and the boxes of any of them with `correct`. It is not thread-safe.

    The caller numbers the frames. Numbers rise by one a frame, and by more where frames are left out.
    """

    def __init__(self) -> None:
        self._history: deque[_Frame] = deque(maxlen=HISTORY)
        self._boxes: _Boxes | None = None
        self._corrected_at = -math.inf

    def correct(self, found: Detections, image: np.ndarray | Pyramid, number: int) -> None:
        """Replaces the boxes with those that were found in `image`, which may be many frames old."""
        if not np.isfinite(found.xyxy).all():
            raise DataError("detections must be finite")
        later = [frame for frame in self._history if frame.number > number]
        frame = next((frame for frame in self._history if frame.number == number), None)
        if frame is None:
            frame = _Frame(image, number)
            if later and later[0].size != frame.size:
                return
            if later:
                later[0].motion = _camera_motion(frame, later[0])
        self._history = deque([frame, *later], HISTORY)
        self._boxes, self._corrected_at = _Boxes(found, frame), time.monotonic()

    def advance(self, image: np.ndarray | Pyramid, number: int, timeout: float = math.inf) -> Detections | None:
        """The boxes where they are in `image`, BGR or grey, without those that could not be followed.

        None means that nothing is known: there has been no `correct` for a frame of this size, or none for `timeout`
        seconds. The flow must not hide a detector that has stopped.
        """
        if self._history and number < self._history[-1].number:
            raise DataError(f"frame numbers must rise, but {number} follows {self._history[-1].number}")
        if not self._history or number > self._history[-1].number:
            self._remember(_Frame(image, number))
        if time.monotonic() - self._corrected_at > timeout:
            self._boxes = None
        if (boxes := self._boxes) is None:
            return None
        # The first step finds each box's own velocity, which then predicts ever longer jumps. So a delay of any
        # length costs at most four steps, and a box that is up to date takes one.
        while later := [frame for frame in self._history if frame.number > boxes.frame.number]:
            reach = boxes.frame.number + STRIDE_GROWTH * (boxes.frame.number - boxes.first.number)
            passed, motion = [frame for frame in later if frame.number <= reach] or later[:1], _Motion()
            for frame in passed:
                motion = motion.then(frame.motion)
            boxes.move(passed[-1], motion)
        return boxes.detections()

    def _remember(self, frame: _Frame) -> None:
        if self._history and self._history[-1].size == frame.size:
            frame.motion = _camera_motion(self._history[-1], frame)
        else:
            self._history.clear()
            self._boxes = None
        self._history.append(frame)


class _Motion(NamedTuple):
    """A similarity transform: a point z goes to `turn * z + shift`, so `abs(turn)` is the zoom."""

    turn: complex = 1
    shift: complex = 0

    def then(self, other: _Motion) -> _Motion:
        return _Motion(other.turn * self.turn, other.turn * self.shift + other.shift)


class _Frame:
    """A frame in the history.

    Attributes:
        motion: of the ground, since the frame before it in the history.
    """

    def __init__(self, image: np.ndarray | Pyramid, number: int) -> None:
        self.pyramid, self.number, self.motion = Pyramid.of(image), number, _Motion()
        self.size, self.scale = self.pyramid.size, self.pyramid.scale
        self.levels = [self.pyramid.level(index) for index in range(LEVELS)]

    def to_level(self, points: np.ndarray, level: int) -> np.ndarray:
        """[..., 2] as OpenCV counts, from the middle of the first pixel. Boxes count from its corner."""
        return _pairs(points) / (self.scale << level) - 0.5

    def from_level(self, pairs: np.ndarray, level: int) -> np.ndarray:
        return (_points(pairs) + (0.5 + 0.5j)) * (self.scale << level)


class _Boxes:
    """One detector result on its way from the frame `first`, where it was found, to the frame `frame`."""

    def __init__(self, found: Detections, frame: _Frame) -> None:
        self.first = self.frame = frame
        self._found, self._rows = found, np.arange(len(found))  # the rows that are still followed
        self._centres = _points((found.xyxy[:, :2] + found.xyxy[:, 2:]) / 2)
        self._velocities = np.zeros_like(self._centres)  # over the ground, in pixels a frame
        self._turn: complex = 1  # of the camera, since `first`
        whole = _completed(found, frame.size)
        self._sides = whole[:, 2:] - whole[:, :2]
        self._offsets = _points((whole[:, :2] + whole[:, 2:]) / 2) - self._centres  # to the middle of the whole object
        side = np.sqrt(np.maximum(box_area(found.xyxy), 1)) / frame.scale
        self._levels = np.log2(side / WINDOW).clip(0, LEVELS - 1).astype(int)
        spans = np.maximum(MARGIN * (found.xyxy[:, 2:] - found.xyxy[:, :2]), PATCH * frame.scale)
        self._samples = _points(spans[:, None] * (_grid(PATCH) - 0.5))  # [N, PATCH²] from each centre
        self._first_seen = self._patches(frame, self._rows, self._centres)
        self._last_seen = self._first_seen.copy()

    def move(self, frame: _Frame, motion: _Motion) -> None:
        """Moves each box by the flow or as predicted, whichever looks more like it, and drops it if neither does."""
        rows, frames = self._rows, frame.number - self.frame.number
        before = self._centres[rows]
        ground = motion.turn * before + motion.shift
        predicted = ground + motion.turn * self._velocities[rows] * frames
        after = predicted.copy()
        for level, group in self._by_level(rows):
            ends, texture = _flow(self.frame, frame, level, before[group], predicted[group], WINDOW, SEARCH_LEVELS)
            after[group] = ends
            if len(plain := np.flatnonzero(group)[texture < PLAIN]):
                after[plain], _ = _flow(self.frame, frame, level, before[plain], predicted[plain], OUTLINE_WINDOW, 1)
        self.frame, self._turn = frame, self._turn * motion.turn
        patches = self._patches(frame, rows, after)
        recent = _correlation(self._last_seen[rows], patches)
        if len(doubtful := np.flatnonzero(recent + FLOW_ADVANTAGE < 1)):
            others = self._patches(frame, rows[doubtful], predicted[doubtful])
            correlation = _correlation(self._last_seen[rows[doubtful]], others)
            better = correlation > recent[doubtful] + FLOW_ADVANTAGE
            kept = doubtful[better]
            after[kept], patches[kept], recent[kept] = predicted[kept], others[better], correlation[better]
        self._centres[rows], self._velocities[rows], self._last_seen[rows] = after, (after - ground) / frames, patches
        lasting = _correlation(self._first_seen[rows], patches)
        recognised = (recent >= LEAST_CORRELATION) & (lasting >= LEAST_LASTING_CORRELATION)
        self._rows = rows[recognised & (recognised.sum() >= CHANCE * len(rows))]

    def detections(self) -> Detections:
        if self.frame is self.first:
            return self._found
        # Each box turns with the camera as the ellipse inside it does, which is near most objects' outline.
        centres, sides = _pairs(self._centres + self._turn * self._offsets)[self._rows], self._sides[self._rows]
        half = np.hypot(sides * self._turn.real, sides[:, ::-1] * self._turn.imag) / 2
        xyxy = np.hstack([centres - half, centres + half]).clip(0, np.tile(self.frame.size, 2))
        in_view = box_area(xyxy) > LEAST_IN_VIEW * abs(self._turn) ** 2 * box_area(self._found.xyxy[self._rows])
        return replace(self._found[self._rows[in_view]], xyxy=xyxy[in_view])

    def _by_level(self, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        levels = self._levels[rows]
        return ((level, levels == level) for level in set(levels.tolist()))

    def _patches(self, frame: _Frame, rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
        """[rows, PATCH²] the brightness round the centres, turned and zoomed with the camera; NaN outside the frame."""
        points = centres[:, None] + self._turn * self._samples[rows]
        patches = np.empty(points.shape, np.float32)
        for level, group in self._by_level(rows):
            where = frame.to_level(points[group], level)
            patches[group] = cv2.remap(frame.levels[level], where, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        x, y, (width, height) = points.real, points.imag, frame.size
        patches[(x < 0) | (y < 0) | (x > width) | (y > height)] = np.nan
        return patches


def _completed(found: Detections, size: tuple[int, int]) -> np.ndarray:
    """The boxes, with those that the frame's edge cuts extended beyond it, to the area of the nearest of their class.

    The box of an object that comes into view then grows as more of it shows.
    """
    xyxy, areas, class_id = found.xyxy.copy(), box_area(found.xyxy), found.class_id
    outward = np.array([-1, -1, 1, 1])
    at_edge = outward * ((0, 0, *size) - xyxy) < EDGE * max(size)
    whole = ~at_edge.any(1)
    cut = ~whole & np.isin(class_id, class_id[whole])
    if cut.any():
        centres = _points(xyxy[:, :2] + xyxy[:, 2:]) / 2
        distances = np.where(class_id[cut, None] == class_id[whole], abs(centres[cut, None] - centres[whole]), np.inf)
        missing = np.maximum(areas[whole][distances.argmin(1)] / np.maximum(areas[cut], 1) - 1, 0)
        sides = np.tile(xyxy[cut, 2:] - xyxy[cut, :2], 2)
        xyxy[cut] += outward * at_edge[cut] * sides * (missing / at_edge[cut].sum(1))[:, None]
    return xyxy


def _camera_motion(before: _Frame, after: _Frame) -> _Motion:
    """The similarity that is nearest to the ground's motion, by least squares; no motion where that is unknown."""
    if (motion := after.pyramid.motion_since(before.pyramid)) is None:
        return _Motion()
    starts, ends = motion.starts, motion.ends
    arms = starts - starts.mean()
    turn = np.vdot(arms, ends) / np.vdot(arms, arms)
    return _Motion(complex(turn), complex(ends.mean() - turn * starts.mean()))


def _flow(
    before: _Frame, after: _Frame, level: int, starts: np.ndarray, guesses: np.ndarray, window: int, search_levels: int
) -> tuple[np.ndarray, np.ndarray]:
    """Where the points went, and the texture round each: the smaller eigenvalue of its structure tensor."""
    ends, status, texture = cv2.calcOpticalFlowPyrLK(
        before.levels[level],
        after.levels[level],
        before.to_level(starts, level),
        after.to_level(guesses, level),
        winSize=(window, window),
        maxLevel=search_levels,
        criteria=CONVERGED,
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW | cv2.OPTFLOW_LK_GET_MIN_EIGENVALS,
        minEigThreshold=LEAST_TEXTURE,
    )
    return after.from_level(ends, level), np.where(status, texture, 0).ravel()


def _correlation(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Normalised cross-correlation along the last axis, over the samples that both have. A plain row gives 0."""
    shared = ~np.isnan(a + b)
    count = np.maximum(shared.sum(-1, np.float32, keepdims=True), 1)
    a, b = (np.where(shared, each, np.float32(0)) for each in (a, b))
    a, b = (each - shared * each.sum(-1, keepdims=True) / count for each in (a, b))
    return (a * b).sum(-1) / np.sqrt((a * a).sum(-1) * (b * b).sum(-1) + 1)


def _grid(count: int) -> np.ndarray:
    """[count², 2] the middles of the cells of the unit square."""
    return (np.indices((count, count), np.float32).reshape(2, -1).T + 0.5) / count


def _points(pairs: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(pairs, np.float32).view(np.complex64)[..., 0]


def _pairs(points: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(points, np.complex64)[..., None].view(np.float32)
