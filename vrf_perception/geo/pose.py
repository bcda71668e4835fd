"""A rigid transform with its uncertainty."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.spatial.transform import Rotation

from vrf_perception.errors import VrfError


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
        lever = self.rotation @ child.position
        own, theirs = np.eye(6), np.zeros((6, 6))
        own[:3, 3:] = -cross_matrix(lever)
        theirs[:3, :3] = theirs[3:, 3:] = self.rotation
        covariance = own @ self.covariance @ own.T + theirs @ child.covariance @ theirs.T
        return Pose(self.position + lever, self.rotation @ child.rotation, covariance, self.resets + child.resets)

    def widened(self, covariance: np.ndarray) -> Pose:
        """The same pose with a further, independent error."""
        return replace(self, covariance=self.covariance + covariance)

    def inverse(self) -> Pose:
        back = self.rotation.T
        jacobian = np.block([[back, back @ cross_matrix(self.position)], [np.zeros((3, 3)), back]])
        return Pose(-back @ self.position, back, jacobian @ self.covariance @ jacobian.T, self.resets)


def cross_matrix(vectors: np.ndarray) -> np.ndarray:
    """[..., 3, 3] such that `cross_matrix(a) @ b` is the cross product of a and b."""
    matrix = np.zeros((*vectors.shape, 3))
    matrix[..., [2, 0, 1], [1, 2, 0]] = vectors
    matrix[..., [1, 2, 0], [2, 0, 1]] = -vectors
    return matrix
