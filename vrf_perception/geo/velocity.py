"""Each target's velocity over the ground, from a constant-velocity Kalman filter."""

import numpy as np

UNKNOWN_SPEED = 10.0  # m/s, standard deviation before the second sighting
ACCELERATION = 1.0  # m/s per root second
FORGET_SECONDS = 5.0


class Velocities:
    """State is x, y and their rates, one row an identity."""

    def __init__(self) -> None:
        self._ids = np.zeros(0, np.int64)
        self._stamps = np.zeros(0)
        self._states = np.zeros((0, 4))
        self._covariances = np.zeros((0, 4, 4))

    def update(
        self, ids: np.ndarray, stamp: float, positions: np.ndarray, noise: np.ndarray, trusted: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Velocities [N, 2] and their covariances, given positions [N, 2] with covariances `noise`.

        Rows that are not `trusted` get their velocity so far, and leave it unchanged.
        """
        states, covariances = np.zeros((len(ids), 4)), np.zeros((len(ids), 4, 4))
        states[:, :2], covariances[:, :2, :2], covariances[:, 2:, 2:] = positions, noise, UNKNOWN_SPEED**2 * np.eye(2)
        recent = np.flatnonzero((self._stamps <= stamp) & (self._stamps > stamp - FORGET_SECONDS))
        _, rows, known = np.intersect1d(ids, self._ids[recent], return_indices=True)
        known = recent[known]

        state, covariance = _predict(self._states[known], self._covariances[known], stamp - self._stamps[known])
        gain = covariance[:, :, :2] @ np.linalg.inv(covariance[:, :2, :2] + noise[rows]) * trusted[rows, None, None]
        states[rows] = state + (gain @ (positions[rows] - state[:, :2])[..., None])[..., 0]
        covariances[rows] = covariance - gain @ covariance[:, :2]

        others = recent[~np.isin(self._ids[recent], ids[trusted])]
        self._ids = np.concatenate([self._ids[others], ids[trusted]])
        self._stamps = np.concatenate([self._stamps[others], np.full(trusted.sum(), stamp)])
        self._states = np.concatenate([self._states[others], states[trusted]])
        self._covariances = np.concatenate([self._covariances[others], covariances[trusted]])
        return states[:, 2:], covariances[:, 2:, 2:]


def _predict(states: np.ndarray, covariances: np.ndarray, seconds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    seconds = seconds[:, None, None]
    position, rate, coupling = np.diag([1, 1, 0, 0]), np.diag([0, 0, 1, 1]), np.eye(4, k=2)
    step = np.eye(4) + seconds * coupling
    change = seconds**3 / 3 * position + seconds**2 / 2 * (coupling + coupling.T) + seconds * rate
    return (step @ states[..., None])[..., 0], step @ covariances @ step.swapaxes(1, 2) + ACCELERATION**2 * change
