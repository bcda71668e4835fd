"""A rigid transform with its uncertainty."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.spatial.transform import Rotation

from vrf_perception.errors import VrfError

_UNCHANGED = np.eye(6)


class CannotLocate(VrfError):
    """Something that a position depends on is missing, stale or unusable. The message says what."""


@dataclass(frozen=True, eq=False)
class Pose:
    """Where a child frame is in its parent.

    Attributes:
        covariance: [6, 6] of the position, then of small turns about the parent's axes in radians, as in ROS.
        resets: changes whenever the pose's source has jumped. Two poses with different values cannot be compared.
    """

    position: np.ndarray = field(default_factory=lambda: np.zeros(3))
    rotation: np.ndarray = field(default_factory=lambda: np.eye(3))
    covariance: np.ndarray = field(default_factory=lambda: np.zeros((6, 6)))
    resets: int = 0

    @classmethod
    def from_angles(cls, position: Sequence[float], roll: float = 0, pitch: float = 0, yaw: float = 0) -> Pose:
        """Degrees, right-handed about x, y and z: positive pitch is nose down, and positive yaw is to the left."""
        return cls(np.array(position, float), Rotation.from_euler("xyz", (roll, pitch, yaw), degrees=True).as_matrix())

    @classmethod
    def from_quaternion(cls, position: Sequence[float], xyzw: Sequence[float]) -> Pose:
        return cls(np.array(position, float), Rotation.from_quat(xyzw).as_matrix())

    def __matmul__(self, child: Pose) -> Pose:
        lever, carried = self.rotation @ child.position, _UNCHANGED.copy()
        x, y, z = lever.tolist()
        carried[:3, 3:] = (0, z, -y), (-z, 0, x), (y, -x, 0)  # how a turn of this frame moves the child
        covariance = carried @ self.covariance @ carried.T
        if child.covariance.any():
            turned = np.zeros((6, 6))
            turned[:3, :3] = turned[3:, 3:] = self.rotation
            covariance += turned @ child.covariance @ turned.T
        return Pose(self.position + lever, self.rotation @ child.rotation, covariance, self.resets + child.resets)

    def widened(self, covariance: np.ndarray) -> Pose:
        """The same pose with a further, independent error."""
        return Pose(self.position, self.rotation, self.covariance + covariance, self.resets)

    def inverse(self) -> Pose:
        back = self.rotation.T
        jacobian = np.block([[back, back @ cross_matrix(self.position)], [np.zeros((3, 3)), back]])
        return Pose(-back @ self.position, back, jacobian @ self.covariance @ jacobian.T, self.resets)


def turn_about_z(radians: float) -> np.ndarray:
    cos, sin = math.cos(radians), math.sin(radians)
    return np.array([[cos, -sin, 0.0], [sin, cos, 0.0], [0.0, 0.0, 1.0]])


def cross_matrix(vectors: np.ndarray) -> np.ndarray:
    """[..., 3, 3] such that `cross_matrix(a) @ b` is the cross product of a and b."""
    matrix = np.zeros((*vectors.shape, 3))
    matrix[..., [2, 0, 1], [1, 2, 0]] = vectors
    matrix[..., [1, 2, 0], [2, 0, 1]] = -vectors
    return matrix
