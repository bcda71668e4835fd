"""A frame in grey at several sizes. The tracker, live tracks, the camera's delay and parallax all share it."""

from __future__ import annotations

import functools
import threading

import cv2
import numpy as np

from vrf_perception.errors import DataError
from vrf_perception.media.image_motion import Motion, measure_motion

LONGEST_SIDE = 1000  # pixels; a frame is halved until it fits, which is about what the detector sees
COARSE_SIDE = 400  # pixels; the camera's motion is measured on the first level that is smaller
REMEMBERED_STEPS = 64  # of motion, from each frame to the next, which is a second at 60 frames/s


class Pyramid:
    """Level 0 is the frame, halved until it fits `LONGEST_SIDE`, and each further level is half of the one before.

    A level is made when it is first asked for, so the frame must not change until then. It is thread-safe.

    Attributes:
        size: the frame's width and height.
        scale: the frame's own pixels to one pixel of level 0.
    """

    def __init__(self, image: np.ndarray) -> None:
        if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (3,), (4,)) or not image.size:
            raise DataError(f"a frame must be uint8, BGR or grey, not {list(image.shape)} {image.dtype}")
        self.size, self.scale, self._coarse = (image.shape[1], image.shape[0]), 1, 0
        while max(self.size) // self.scale > LONGEST_SIDE:
            self.scale *= 2
        while max(self.size) // (self.scale << self._coarse) >= COARSE_SIDE:
            self._coarse += 1
        self._image: np.ndarray | None = image
        self._levels: dict[int, np.ndarray] = {}
        self._lock, self._key = threading.RLock(), object()
        # The latest steps that lead to this frame: the key of the frame that each starts from, and its motion.
        self._steps: list[tuple[object, Motion | None]] = []

    @classmethod
    def of(cls, image: np.ndarray | Pyramid) -> Pyramid:
        return image if isinstance(image, Pyramid) else cls(image)

    def __deepcopy__(self, memo: object) -> Pyramid:
        return self  # what it shows never changes

    def level(self, index: int) -> np.ndarray:
        with self._lock:
            if index not in self._levels:
                self._levels[index] = self._make(index)
                if self._levels.keys() >= {0, self._coarse}:  # all others are made from these two
                    self._image = None
            return self._levels[index]

    def motion_since(self, earlier: Pyramid | None) -> Motion | None:
        """How the ground has moved since an earlier frame; None if that is unknown.

        Where the steps from that frame to this one have been measured already, they are joined, and no pixel is read.
        """
        with self._lock:
            coarse = self.level(self._coarse)  # made now in any case, since the next frame is compared with it
            if earlier is None:
                return None
            keys = [key for key, _ in self._steps]
            if earlier._key in keys:
                steps = [motion for _, motion in self._steps[keys.index(earlier._key) :]]
                known = [motion for motion in steps if motion is not None]
                if len(known) == len(steps):
                    return functools.reduce(Motion.then, known)
                if len(steps) == 1:
                    return None
        motion = measure_motion(earlier.level(earlier._coarse), coarse, self.scale << self._coarse)
        self._steps = [*earlier._steps[1 - REMEMBERED_STEPS :], (earlier._key, motion)]
        return motion

    def _make(self, index: int) -> np.ndarray:
        if index not in (0, self._coarse):
            return _shrink(self.level(index - 1), 2)
        assert self._image is not None
        # Most frames need only the coarse level, so a level converts only the four pixels that make each of its own.
        scale = self.scale << index
        skip = max(scale // 2, 1)
        samples = self._image if skip == 1 else _shrink(self._image, skip, cv2.INTER_NEAREST_EXACT)
        return _shrink(samples if samples.ndim == 2 else cv2.cvtColor(samples, cv2.COLOR_BGR2GRAY), scale // skip)


def _shrink(image: np.ndarray, factor: int, interpolation: int = cv2.INTER_AREA) -> np.ndarray:
    """Rows and columns that are left over are left out, so that the scale is exact."""
    height, width = (max(side // factor, 1) for side in image.shape[:2])
    return cv2.resize(image[: factor * height, : factor * width], (width, height), interpolation=interpolation)
