"""Whether a frame should have shown an object."""

from typing import NamedTuple

import numpy as np

from vrf_perception.geo.camera import Camera
from vrf_perception.geo.locator import EDGE
from vrf_perception.geo.pose import Pose

VIEW_MARGIN = 2.0  # m by which an object must be inside the picture, as its place and the pose are both uncertain
COARSER = 1.4  # an object is expected only at up to this many times the metres a pixel at which it has been found


class View(NamedTuple):
    """A frame as a pinhole camera, or several with a leading axis. A wide lens shows more than this, never less.

    Attributes:
        projection: [3, 4] from the map to pixels times depth, scaled so that the depth is in metres a pixel.
        size: [2] the width and height.
    """

    projection: np.ndarray
    size: np.ndarray

    @classmethod
    def of(cls, camera: Camera, pose: Pose) -> "View":
        turn = camera.matrix @ camera.rectification @ pose.rotation.T / camera.matrix[0, 0]
        return cls(np.column_stack([turn, -turn @ pose.position]), np.array([camera.width, camera.height]))

    def metres_a_pixel(self, points: np.ndarray) -> np.ndarray:
        return points @ self.projection[2, :3] + self.projection[2, 3]

    def cut_edges(self, xyxy: np.ndarray) -> np.ndarray:
        """[N, 4] which sides of each box are the frame's edge."""
        return np.hstack([xyxy[:, :2], self.size - xyxy[:, 2:]]) < EDGE * self.size.max()

    def on_ground(self, points: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        """Small steps [N, 2] in the picture, at `points`, as east + i north on level ground."""
        projected = points @ self.projection[:, :3].T + self.projection[:, 3]
        scale = projected[:, 2, None, None]
        jacobian = (self.projection[:2, :2] - projected[:, :2, None] / scale * self.projection[2, :2]) / scale
        return np.linalg.solve(jacobian, pixels[..., None])[..., 0] @ (1, 1j)

    def reach(self, found_at: float) -> float:
        """A distance from the camera, in metres, beyond which `shows` is false."""
        return COARSER * found_at * (1 / np.linalg.norm(self.projection[2, :3]) + np.hypot(*self.size))

    def shows(self, points: np.ndarray, sizes: np.ndarray, found_at: np.ndarray) -> np.ndarray:
        """[..., N] whether objects at `points` [..., N, 3] are well inside, and near enough to be detected.

        Args:
            found_at: the most metres a pixel at which each has been detected.
        """
        projected = points @ self.projection[..., :3].swapaxes(-1, -2) + self.projection[..., None, :, 3]
        x, y, scale = projected[..., 0], projected[..., 1], projected[..., 2]
        right, bottom = self.size[..., :1] * scale - x, self.size[..., 1:] * scale - y
        clearance = np.minimum(np.minimum(x, right), np.minimum(y, bottom))
        return (clearance > sizes / 2 + VIEW_MARGIN) & (scale < COARSER * found_at)
