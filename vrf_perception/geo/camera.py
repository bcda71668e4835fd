"""From pixels to rays."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np

from vrf_perception.geo.pose import CannotLocate

_COEFFICIENTS = {"plumb_bob": (4, 5, 8, 12, 14), "rational_polynomial": (8, 12, 14)}  # how many each model may have
# A real principal point is within a few percent of the centre. Offsets are shares of the image's side.
_MAX_OFFSET = 0.12
_MAX_SHARED_OFFSET = 0.07  # on both axes in one direction, which is what intrinsics of another image size give
_MIN_FOCAL = 0.1  # as a share of the longer side: a field of view of 157°. Less is a focal length in millimetres.
_MAX_ASPECT = 2.1  # of fx to fy; 2 is a sensor that is binned along one axis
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

    def __post_init__(self) -> None:
        if not np.array_equal(np.tril(self.matrix, -1), np.zeros((3, 3))) or self.matrix[2][2] != 1:
            raise CannotLocate("the calibration's matrix is not of the form [fx 0 cx; 0 fy cy; 0 0 1]")
        if not np.allclose(self.rectification @ self.rectification.T, np.eye(3), atol=1e-2):
            raise CannotLocate("the calibration's rectification, r, is not a rotation")

    @classmethod
    def from_camera_info(cls, info: Any, rectified: bool = False) -> Camera:
        """Reads a sensor_msgs/CameraInfo, with its binning and region of interest."""
        matrix = np.reshape(info.p, (3, 4))[:, :3].copy() if rectified else np.reshape(info.k, (3, 3)).copy()
        distortion, rectification = np.array(info.d, float), np.reshape(info.r, (3, 3))
        if not (np.isfinite(matrix).all() and np.isfinite(distortion).all() and min(matrix[0, 0], matrix[1, 1]) > 1):
            raise CannotLocate("the camera is not calibrated: its CameraInfo has no focal length")
        _check_plausible(matrix, info.width, info.height)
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


def _check_plausible(matrix: np.ndarray, width: int, height: int) -> None:
    """Refuses intrinsics that no camera of this size has. The size is the sensor's, before binning and cropping."""
    if not (width and height):
        raise CannotLocate("the calibration has no image size")
    (fx, fy), (cx, cy) = matrix.diagonal()[:2], matrix[:2, 2]
    offsets = np.array([cx / width, cy / height]) - 0.5
    if np.abs(offsets).max() > _MAX_OFFSET or max(offsets.min(), -offsets.max()) > _MAX_SHARED_OFFSET:
        where = f"({cx:.0f}, {cy:.0f}) is far from the centre of {width}x{height}"
        raise CannotLocate(f"the calibration's principal point {where}: it was probably made at another image size")
    if min(fx, fy) < _MIN_FOCAL * max(width, height) or max(fx / fy, fy / fx) > _MAX_ASPECT:
        raise CannotLocate(f"the calibration's focal lengths, {fx:g} and {fy:g}, cannot be pixels of {width}x{height}")
