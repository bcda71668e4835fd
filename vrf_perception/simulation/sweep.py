"""A camera that pans, turns and zooms over one labelled photo: real pixels, with exact boxes and identities."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import cv2
import numpy as np

from vrf_perception.detections import Detections, box_area
from vrf_perception.settings import whole_within, within

VIEW_SHARE = 0.6  # of the photo's side that the camera sees on average, which leaves room to pan
ZOOM = 0.12  # amplitude, as a share of the view's side
TURN = np.radians(8)  # amplitude; a photo turned much further no longer has boxes like its labels
PERIODS = (3.0, 8.0)  # seconds; pans then peak at 0.1 to 0.5 views a second, as a gimbal's do


@dataclass(frozen=True, eq=False)
class SweepFrame:
    """One moment of a sweep.

    Attributes:
        stamp: seconds since the sweep began.
        truth: the objects at least half in view. `track_id` is the object's row in the photo's labels, plus 1.
        ignored: [M, 4] xyxy of the objects less than half in view, and of the photo's ignored areas.
        frame_from_photo: [2, 3] the affine map of box coordinates.
    """

    stamp: float
    truth: Detections
    ignored: np.ndarray
    frame_from_photo: np.ndarray
    _render: Callable[[], np.ndarray] = field(repr=False)

    @functools.cached_property
    def bgr(self) -> np.ndarray:
        """The picture, drawn on first use."""
        return self._render()


class Sweep:
    """A sequence of `SweepFrame`s, on which a detector makes its real errors. Nothing in it moves by itself.

    Args:
        photo: BGR.
        labels: its objects, with a score of 1 for the class.
        ignored: [K, 4] xyxy of its areas that nobody labelled.
        seed: chooses the period and the phase of each motion.
    """

    def __init__(
        self,
        photo: np.ndarray,
        labels: Detections,
        ignored: np.ndarray | None = None,
        frames: int = 100,
        fps: float = 25.0,
        width: int = 1280,
        height: int = 720,
        seed: int = 0,
    ) -> None:
        self._photo, self._labels = photo, labels
        self._ignored = np.zeros((0, 4)) if ignored is None else ignored
        self._frames = whole_within("frames", frames, (1, 1_000_000))
        self.fps = within("fps", fps, (0.1, 240))
        self.width = whole_within("width", width, (16, 8192))
        self.height = whole_within("height", height, (16, 8192))
        random = np.random.default_rng(seed)
        self._periods, self._phases = random.uniform(*PERIODS, 4), random.random(4)

    def __len__(self) -> int:
        return self._frames

    def __iter__(self) -> Iterator[SweepFrame]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> SweepFrame:
        stamp = range(len(self))[index] / self.fps
        affine, size = self._frame_from_photo(stamp), (self.width, self.height)
        # An object's outline is nearer to an ellipse than to its box, whose corners would swing out as it turns.
        whole = _move(self._labels.xyxy, affine, norm=2)
        boxes = whole.clip(0, np.tile(size, 2))
        share = box_area(boxes) / np.maximum(box_area(whole), 1e-9)
        counted = share >= 0.5
        areas = _move(self._ignored, affine, norm=1).clip(0, np.tile(size, 2))
        of_pixels = affine.copy()  # OpenCV counts from the middle of the first pixel, and boxes from its corner
        of_pixels[:, 2] += (affine[:, :2].sum(1) - 1) / 2
        return SweepFrame(
            stamp=stamp,
            truth=Detections(boxes[counted], self._labels.scores[counted], np.flatnonzero(counted) + 1),
            ignored=np.vstack([boxes[(share > 0) & ~counted], areas[box_area(areas) > 0]]).astype(np.float32),
            frame_from_photo=affine,
            _render=functools.partial(cv2.warpAffine, self._photo, of_pixels, size),
        )

    def _frame_from_photo(self, stamp: float) -> np.ndarray:
        *pan, turn, zoom = np.sin(2 * np.pi * (stamp / self._periods + self._phases))
        photo, view = np.array(self._photo.shape[1::-1]), np.array([self.width, self.height])
        scale = (view / photo).max() / (VIEW_SHARE * (1 + ZOOM * zoom))
        cos, sin = np.cos(TURN * turn), np.sin(TURN * turn)
        linear = scale * np.array([[cos, -sin], [sin, cos]])
        widest = view * np.cos(TURN) + view[::-1] * np.sin(TURN)  # the view's extent at the greatest turn
        middle = photo / 2 + np.array(pan) * np.maximum(photo - widest / scale, 0) / 2
        return np.column_stack([linear, view / 2 - linear @ middle])


def _move(xyxy: np.ndarray, affine: np.ndarray, norm: int) -> np.ndarray:
    """The boxes around the moved rectangles (`norm` 1), or around the moved ellipses inside them (`norm` 2)."""
    middle = (xyxy[:, :2] + xyxy[:, 2:]) / 2 @ affine[:, :2].T + affine[:, 2]
    half = np.linalg.norm((xyxy[:, None, 2:] - xyxy[:, None, :2]) / 2 * affine[:, :2], norm, axis=2)
    return np.hstack([middle - half, middle + half])
