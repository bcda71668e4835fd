"""From pixels to rays."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np
import yaml

from vrf_perception.errors import ConfigError
from vrf_perception.geo.pose import CannotLocate

_COEFFICIENTS = {"plumb_bob": (4, 5, 8, 12, 14), "rational_polynomial": (8, 12, 14)}  # how many each model may have
# A real principal point is within a few percent of the centre. Offsets are shares of the image's side.
_MAX_OFFSET = 0.12
_MAX_SHARED_OFFSET = 0.07  # on both axes in one direction, which is what intrinsics of another image size give
_MIN_FOCAL = 0.1  # as a share of the longer side: a field of view of 157°. Less is a focal length in millimetres.
_MAX_ASPECT = 2.1  # of fx to fy; 2 is a sensor that is binned along one axis
# Standard deviations for a camera that is known only by its field of view.
_DATA_SHEET_FOCAL_STD = 0.05  # as a share; data sheets round the angle, and video modes crop
_DATA_SHEET_K1_STD = 0.1  # the first radial coefficient of a lens that is not a fisheye
_DATA_SHEET_CENTRE_STD = 0.01  # as a share of the width
_YAML_KEYS = {
    "k": "camera_matrix",
    "d": "distortion_coefficients",
    "r": "rectification_matrix",
    "p": "projection_matrix",
}
_ROUND_TRIP = 0.5  # px: the largest reprojection error of an undistorted point
_UNTIL_EXACT = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 100, 1e-3)


@dataclass(frozen=True, eq=False)
class Camera:
    """The calibration of the frames that the detector sees.

    Attributes:
        matrix: [3, 3] intrinsics, with pixel centres at whole numbers as in OpenCV and ROS.
        distortion: OpenCV's coefficients, of its fisheye model if `fisheye`.
        rectification: [3, 3] from the optical frame to that of the picture, for a rectified stereo camera.
        focal_std: the standard deviation of the focal length, as a share of it. 0 is a calibrated camera.
    """

    matrix: np.ndarray
    width: int
    height: int
    distortion: np.ndarray = field(default_factory=lambda: np.zeros(4))
    fisheye: bool = False
    rectification: np.ndarray = field(default_factory=lambda: np.eye(3))
    focal_std: float = 0.0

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
            raise CannotLocate("the camera is not calibrated: it has no focal length; calibrate it, or set camera_fov")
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

    @classmethod
    @functools.lru_cache(maxsize=8)
    def from_fov(cls, degrees: float, width: int, height: int) -> Camera:
        """A camera of which only the horizontal field of view is known, as from a data sheet."""
        focal = width / 2 / np.tan(np.radians(degrees) / 2)
        matrix = np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]])
        return cls(matrix, width, height, focal_std=_DATA_SHEET_FOCAL_STD)

    @classmethod
    def from_file(cls, path: str | Path, rectified: bool = False) -> Camera:
        """Reads the YAML that ROS's camera_calibration writes. `path` may be a `file://` URL, as drivers take it."""
        path = Path(str(path).removeprefix("file://")).expanduser()
        try:
            content = yaml.safe_load(path.read_bytes())
            arrays = {name: np.array(content[key]["data"], float) for name, key in _YAML_KEYS.items() if key in content}
            info = SimpleNamespace(
                **{"d": np.zeros(0), "r": np.eye(3)} | arrays,
                width=int(content["image_width"]),
                height=int(content["image_height"]),
                distortion_model=content.get("distortion_model", "plumb_bob"),
                binning_x=0,
                binning_y=0,
                roi=SimpleNamespace(x_offset=0, y_offset=0, width=0, height=0),
            )
            return cls.from_camera_info(info, rectified)
        except (OSError, CannotLocate) as error:
            raise ConfigError(f"the camera calibration {path} cannot be used: {error}") from None
        except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError):
            needs = "image_width, image_height and a camera_matrix whose data has nine numbers"
            raise ConfigError(f"{path} is not a ROS camera calibration, which has {needs}") from None

    def calibration_errors(self, points: np.ndarray) -> np.ndarray:
        """[N, 2, K] px by which each point is off, for one standard deviation of each error of the calibration.

        Those errors are of the focal length, of the unknown radial distortion, and of the principal point.
        """
        if not self.focal_std:
            return np.zeros((len(points), 2, 0))
        offsets = points - self.matrix[:2, 2]
        radii = np.square(offsets / self.matrix.diagonal()[:2]).sum(1, keepdims=True)
        radial = np.stack([self.focal_std * offsets, _DATA_SHEET_K1_STD * radii * offsets], 2)
        return np.dstack([radial, np.tile(_DATA_SHEET_CENTRE_STD * self.width * np.eye(2), (len(points), 1, 1))])

    def check_size(self, width: int, height: int) -> None:
        if (self.width, self.height) != (width, height):
            raise CannotLocate(f"the calibration is for {self.width}x{self.height}, but frames are {width}x{height}")

    def rays(self, points: np.ndarray) -> np.ndarray:
        """[N, 3] unit vectors in the optical frame, through points [N, 2] counted from the corner, as boxes are.

        A ray is NaN where the distortion cannot be undone, as in corners that the calibration did not reach.
        """
        pixels = np.asarray(points, float).reshape(-1, 2) - 0.5
        rays = pixels @ self._inverse[:, :2].T + self._inverse[:, 2]
        if len(pixels) and (self.fisheye or self.distortion.any()):
            rays[:, :2] = self._undistort(pixels[:, None])[:, 0]
            project = cv2.fisheye.projectPoints if self.fisheye else cv2.projectPoints
            again = project(rays[:, None], np.zeros(3), np.zeros(3), self.matrix, self.distortion)[0].reshape(-1, 2)
            rays[~(np.abs(again - pixels).max(1) < _ROUND_TRIP)] = np.nan
        return rays / np.sqrt(np.einsum("ij,ij->i", rays, rays))[:, None] @ self.rectification

    @functools.cached_property
    def _inverse(self) -> np.ndarray:
        return np.linalg.inv(self.matrix)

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
