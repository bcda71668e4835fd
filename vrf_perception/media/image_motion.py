"""Measures how the ground moved between two pictures, by optical flow. Points are complex numbers, x + iy."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

CORNERS = 64  # followed by Lucas-Kanade flow; enough for most to lie on the ground
SPACING = 1 / 16  # of the picture's long side, between corners, so that they spread over it
WINDOW, SEARCH_LEVELS = 8, 4  # pixels, and coarser levels; they reach a pan of about a fifth of the frame
FLOW_NOISE = 0.15  # pixels of the reduced picture: the standard deviation of a corner's shift
TOLERANCE = 1.0  # pixels of the reduced picture by which a corner may miss the homography
LEAST_AGREEING = 12  # corners that must fit one homography, well above the four that always do
LEAST_SIDE = 16  # pixels; a narrower picture shows no motion
CONVERGED = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.05)  # iterations, or a step in pixels


class Motion(NamedTuple):
    """The ground's motion from one frame to a later one, in the frames' own pixels, counted from the corner.

    Attributes:
        starts: the corners that it was measured at, in the earlier frame.
        variance: of one corner's shift, along each axis.
    """

    homography: np.ndarray
    starts: np.ndarray
    variance: float

    @property
    def ends(self) -> np.ndarray:
        pairs = self.starts.view(float).reshape(1, -1, 2)
        return cv2.perspectiveTransform(pairs, self.homography).view(complex).ravel()

    def then(self, later: Motion) -> Motion:
        return Motion(later.homography @ self.homography, self.starts, self.variance + later.variance)


def measure_motion(before: np.ndarray, after: np.ndarray, scale: int) -> Motion | None:
    """The homography that most corners agree on, or None. The pictures are frames in grey, shrunk `scale` times."""
    if min(after.shape) < LEAST_SIDE:
        return None
    if before.shape != after.shape:
        before = cv2.resize(before, after.shape[::-1], interpolation=cv2.INTER_AREA)
    # Corners are found faster at half the size, and the flow's window still covers one that is a pixel off.
    halved = cv2.pyrDown(before)
    if (corners := cv2.goodFeaturesToTrack(halved, CORNERS, 0.01, SPACING * max(halved.shape))) is None:
        return None
    starts = 2 * corners
    ends, found, _ = cv2.calcOpticalFlowPyrLK(
        before, after, starts, starts.copy(), winSize=(WINDOW, WINDOW), maxLevel=SEARCH_LEVELS, criteria=CONVERGED
    )
    found = found.ravel() == 1
    starts, ends = (starts[found] + 0.5) * scale, (ends[found] + 0.5) * scale
    if len(starts) < LEAST_AGREEING:
        return None
    homography, agreeing = cv2.findHomography(starts, ends, cv2.USAC_FAST, TOLERANCE * scale, maxIters=200)
    if homography is None or np.count_nonzero(agreeing) < max(LEAST_AGREEING, len(starts) / 3):
        return None
    corners = starts[agreeing.ravel() == 1].astype(float).view(complex).ravel()
    return Motion(homography, corners, (FLOW_NOISE * scale) ** 2)
