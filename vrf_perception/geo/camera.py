"""From pixels to rays."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np

from vrf_perception.geo.pose import CannotLocate

_COEFFICIENTS = {"plumb_bob": (4, 5, 8, 12, 14), "rational_polynomial": (8, 12, 14)}  # how many each model may have
_ROUND_TRIP = 0.5  # px: the largest reprojection error of an undistorted point
_UNTIL_EXACT = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 100, 1e-3)


@dataclass(frozen=True, eq=False)
class Camera:
    """The calibration of the frames that the detector sees.

    Attributes:
        matrix: [3, 3] intrinsics, with pixel centres at whole numbers as in OpenCV and ROS.
        distortion: OpenCV's coefficients, of its fisheye model if `fisheye`.
        rectification: [3, 3] from the optical frame to that of the picture, for a rectified stereo camera.
    """

    matrix: np.ndarray
    width: int
    height: int
    distortion: np.ndarray = field(default_factory=lambda: np.zeros(4))
    fisheye: bool = False
    rectification: np.ndarray = field(default_factory=lambda: np.eye(3))

    @classmethod
    def from_camera_info(cls, info: Any, rectified: bool = False) -> Camera:
        """Reads a sensor_msgs/CameraInfo, with its binning and region of interest."""
        matrix = np.reshape(info.p, (3, 4))[:, :3].copy() if rectified else np.reshape(info.k, (3, 3)).copy()
        distortion, rectification = np.array(info.d, float), np.reshape(info.r, (3, 3))
        if not (np.isfinite(matrix).all() and np.isfinite(distortion).all() and min(matrix[0, 0], matrix[1, 1]) > 1):
            raise CannotLocate("the camera is not calibrated: its CameraInfo has no focal length")
        model = info.distortion_model
        fisheye = model in ("equidistant", "fisheye") and not rectified
        if rectified or not distortion.any():
            if rectified and distortion.any() and (info.roi.x_offset or info.roi.y_offset):
                raise CannotLocate("a rectified region of interest is not supported: use the raw image")
            distortion = np.zeros(4)
        elif fisheye and not distortion[4:].any():
            distortion = np.append(distortion, np.zeros(4))[:4]
        elif len(distortion) not in _COEFFICIENTS.get(model, ()):
            raise CannotLocate(f"distortion model {model!r} with {len(distortion)} coefficients is not supported")
        binning = np.maximum([info.binning_x, info.binning_y], 1)
        matrix[:2, 2] -= np.array([info.roi.x_offset, info.roi.y_offset]) + (binning - 1) / 2
        matrix[:2] /= binning[:, None]
        width, height = np.array([info.roi.width or info.width, info.roi.height or info.height]) // binning
        turned = rectified and rectification.any()
        return cls(matrix, int(width), int(height), distortion, fisheye, rectification if turned else np.eye(3))

    def check_size(self, width: int, height: int) -> None:
        if (self.width, self.height) != (width, height):
            raise CannotLocate(f"the calibration is for {self.width}x{self.height}, but frames are {width}x{height}")

    def rays(self, points: np.ndarray) -> np.ndarray:
        """[N, 3] unit vectors in the optical frame, through points [N, 2] counted from the corner, as boxes are.

        A ray is NaN where the distortion cannot be undone, as in corners that the calibration did not reach.
        """
        pixels = np.asarray(points, float).reshape(-1, 1, 2) - 0.5
        rays = np.dstack([pixels, np.ones((len(pixels), 1))]) @ np.linalg.inv(self.matrix).T
        if len(pixels) and (self.fisheye or self.distortion.any()):
            rays[..., :2] = self._undistort(pixels)
            project = cv2.fisheye.projectPoints if self.fisheye else cv2.projectPoints
            again = project(rays, np.zeros(3), np.zeros(3), self.matrix, self.distortion)[0].reshape(pixels.shape)
            rays[~(np.abs(again - pixels).max((1, 2)) < _ROUND_TRIP)] = np.nan
        return (rays / np.linalg.norm(rays, axis=2, keepdims=True))[:, 0] @ self.rectification

    def _undistort(self, pixels: np.ndarray) -> np.ndarray:
        if self.fisheye:
            return cv2.fisheye.undistortPoints(pixels, self.matrix, self.distortion).reshape(pixels.shape)
        # The default five iterations leave pixels of error in a wide lens. OpenCV 5 merged the two functions.
        undistort: Any = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)
        flat = undistort(pixels, self.matrix, self.distortion, R=np.eye(3), P=np.eye(3), criteria=_UNTIL_EXACT)
        return flat.reshape(pixels.shape)
