"""How the ground moves across the picture, as a Kalman filter over a smooth field of velocities.

Points are complex numbers. With z measured from the middle of the view, the field is a sum of 1 (pan),
z (turn and zoom), conj z (shear), z² and |z|² (perspective), which is a homography to first order.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

# Process noise of each term's velocity, in view radii (half the frame's diagonal) per second per root second.
PAN = 0.08  # a drone and its gimbal pan most,
TURN = 0.04  # turn and climb less,
SHEAR = 0.015  # and change the ground's perspective least
PERSPECTIVE = 0.01
SHAKE = 0.002  # multiplies the above into the standard deviation of vibration, which does not persist
INITIAL = 4.0  # seconds of process noise that make up the first velocity's variance
MEMORY = 5.0  # seconds over which the velocity decays, since no camera pans for ever
JOLT = 0.3  # share of an innovation that may be undone or repeated in the next frame
REACH = 1.5  # view radii beyond which the field is not extrapolated, since its squared terms would explode
_IDENTITY = np.eye(5)
_UNIT_NOISE = np.diag(np.square([PAN, TURN, SHEAR, PERSPECTIVE, PERSPECTIVE]))


@dataclass(frozen=True, eq=False)
class Warp:
    """An estimate of how far the ground moved between two frames: the five terms in pixels, and their covariance."""

    terms: np.ndarray
    covariance: np.ndarray

    def shift(self, basis: np.ndarray) -> np.ndarray:
        return basis @ self.terms

    def variance(self, basis: np.ndarray) -> np.ndarray:
        """Of the shift, along each axis."""
        return ((basis @ self.covariance) * basis.conj()).sum(1).real

    def given(self, basis: np.ndarray, shifts: np.ndarray, weights: np.ndarray | float) -> Warp:
        """The Kalman correction, in information form, by measured `shifts` whose weights are inverse variances."""
        weighted = basis.conj().T * weights
        covariance = np.linalg.solve(_IDENTITY + self.covariance @ (weighted @ basis), self.covariance)
        return Warp(self.terms + covariance @ (weighted @ (shifts - self.shift(basis))), covariance)


class CameraMotion:
    """Carries the field's velocity from frame to frame."""

    def __init__(self) -> None:
        self.view: np.ndarray = np.ones(2)  # width and height
        self.unexplained = 0  # frames in a row whose boxes the expected motion did not explain
        self._velocity = np.zeros(5, complex)
        self._covariance: np.ndarray | None = None

    @property
    def radius(self) -> float:
        return math.hypot(*self.view.tolist()) / 2

    def basis(self, points: np.ndarray) -> np.ndarray:
        """[N, 5] each term's effect at the points."""
        z = self._from_middle(points)
        basis = np.ones((len(z), 5), complex)
        basis[:, 1], basis[:, 2], basis[:, 3], basis[:, 4] = z, z.conj(), z * z, z * z.conj()
        return basis

    def stretch(self, warp: Warp, basis: np.ndarray) -> np.ndarray:
        """[N] the local zoom (real part) and turn (imaginary part)."""
        return (warp.terms[1] + 2 * warp.terms[3] * basis[:, 1] + warp.terms[4] * basis[:, 2]) / self.radius

    def expect(self, seconds: float) -> Warp:
        """The Kalman prediction of the motion over the next `seconds`."""
        q = self.radius**2 * _UNIT_NOISE
        p = INITIAL * q if self._covariance is None else self._covariance
        f = math.exp(-seconds / MEMORY)
        return Warp(self._velocity * f * seconds, (p * f**2 + q * seconds) * seconds**2 + q * SHAKE**2)

    def learn(self, expected: Warp, found: Warp, seconds: float) -> None:
        """Takes the motion that was found as the new velocity, which a large innovation makes less certain."""
        jolt = _IDENTITY * np.abs(JOLT * (found.terms - expected.terms)) ** 2
        self._velocity = found.terms / seconds
        self._covariance = (found.covariance + jolt) / seconds**2

    def rescale(self, factor: float) -> None:
        """Changes to the pixels of a frame that is `factor` times as large."""
        self._velocity = self._velocity * factor
        self._covariance = None if self._covariance is None else self._covariance * factor**2

    def _from_middle(self, points: np.ndarray) -> np.ndarray:
        z = (points - complex(*self.view) / 2) / self.radius
        return z / np.maximum(np.abs(z) / REACH, 1)
