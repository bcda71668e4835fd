"""Measures how the ground moved between two pictures, by optical flow."""

import cv2
import numpy as np

WIDTH = 320  # pixels; pictures are reduced to about this long side, which keeps the cost near 1 ms
CORNERS = 120  # followed by Lucas-Kanade flow; enough for most to lie on the ground
FLOW_NOISE = 0.3  # pixels of the reduced picture: the standard deviation of a corner's shift
LEAST_AGREEING = 15  # corners that must fit one homography, well above the four that always do


class ImageMotion:
    """Compares each picture with the one before."""

    def __init__(self) -> None:
        self._previous: np.ndarray | None = None

    def measure(self, bgr: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, float] | None:
        """Points of the previous picture, their shifts (both complex) and a shift's variance; None if unknown."""
        previous, self._previous = self._previous, None
        if bgr is None:
            return None
        step = max(max(bgr.shape[:2]) // (2 * WIDTH), 1)
        if min(bgr.shape[:2]) < 32 * step:
            return None
        sampled = cv2.resize(bgr, None, fx=1 / step, fy=1 / step, interpolation=cv2.INTER_NEAREST)
        self._previous = grey = cv2.pyrDown(sampled if bgr.ndim == 2 else cv2.cvtColor(sampled, cv2.COLOR_BGR2GRAY))
        if previous is None:
            return None
        if previous.shape != grey.shape:
            previous = cv2.resize(previous, grey.shape[::-1], interpolation=cv2.INTER_AREA)
        before = cv2.goodFeaturesToTrack(previous, CORNERS, qualityLevel=0.01, minDistance=max(grey.shape) / 25)
        if before is None:
            return None
        after, found, _ = cv2.calcOpticalFlowPyrLK(previous, grey, before, before.copy(), winSize=(13, 13), maxLevel=4)
        before, after = before[found == 1], after[found == 1]
        if len(before) < LEAST_AGREEING:
            return None
        _, agreeing = cv2.findHomography(before, after, cv2.RANSAC, 1.0, maxIters=200)
        if agreeing is None or agreeing.sum() < max(LEAST_AGREEING, len(before) / 3):
            return None
        start, end = (points[agreeing.ravel() == 1] @ np.array([1, 1j]) * 2 * step for points in (before, after))
        return start, end - start, (FLOW_NOISE * 2 * step) ** 2
