"""Each target's velocity over the ground, from a constant-velocity Kalman filter.

Most of a pose's error is a slow drift, which hardly disturbs a velocity. Taking all of it for jitter would leave new
targets reading too slow for seconds, so the share that does jitter is learnt from how well positions are predicted.
"""

import numpy as np

UNKNOWN_SPEED = 10.0  # m/s, standard deviation before the second sighting
SLOW_SPEED, SLOW_ODDS = 1.2, 2.0  # the same for objects that are parked or on foot, and the odds of being one
ACCELERATION = 0.7  # m/s per root second
FORGET_SECONDS = 5.0
DRIFT_SECONDS = 5.0  # over which a pose's error may change altogether
JITTER_LIMITS = (0.01, 1.0)
JITTER_MARGIN = 3.0  # too much is assumed, rather than too little
JITTER_LEARNING = 0.25  # a frame


class Velocities:
    """State is x, y and their rates, one row an identity."""

    def __init__(self) -> None:
        self._ids = np.zeros(0, np.int64)
        self._stamps = np.zeros(0)
        self._states = np.zeros((0, 4))
        self._covariances = np.zeros((0, 4, 4))
        self._jitter = JITTER_LIMITS[1]

    def update(
        self,
        ids: np.ndarray,
        stamp: float,
        positions: np.ndarray,
        box_noise: np.ndarray,
        pose_noise: np.ndarray,
        trusted: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Velocities [N, 2] and their covariances, given positions [N, 2] and the two parts of theirs.

        Rows that are not `trusted` get their velocity so far, and leave it unchanged.
        """
        noise = box_noise + self._jitter * pose_noise
        states, covariances = np.zeros((len(ids), 4)), np.zeros((len(ids), 4, 4))
        states[:, :2], covariances[:, :2, :2], covariances[:, 2:, 2:] = positions, noise, UNKNOWN_SPEED**2 * np.eye(2)
        recent = np.flatnonzero((self._stamps <= stamp) & (self._stamps > stamp - FORGET_SECONDS))
        _, rows, known = np.intersect1d(ids, self._ids[recent], return_indices=True)
        known = recent[known]

        state, covariance = _predict(self._states[known], self._covariances[known], stamp - self._stamps[known])
        surprise, weight = (
            (positions[rows] - state[:, :2])[..., None],
            np.linalg.inv(covariance[:, :2, :2] + noise[rows]),
        )
        gain = covariance[:, :, :2] @ weight * trusted[rows, None, None]
        states[rows] = state + (gain @ surprise)[..., 0]
        covariances[rows] = covariance - gain @ covariance[:, :2]
        if trusted[rows].any():
            misfit = (
                np.median((surprise * (weight @ surprise)).sum((1, 2))[trusted[rows]]) / 2
            )  # 1 if the noise is right
            self._jitter = float(
                np.clip(self._jitter * (1 + JITTER_LEARNING * (JITTER_MARGIN * misfit - 1)), *JITTER_LIMITS)
            )

        others = recent[~np.isin(self._ids[recent], ids[trusted])]
        self._ids = np.concatenate([self._ids[others], ids[trusted]])
        self._stamps = np.concatenate([self._stamps[others], np.full(trusted.sum(), stamp)])
        self._states = np.concatenate([self._states[others], states[trusted]])
        self._covariances = np.concatenate([self._covariances[others], covariances[trusted]])
        velocities, doubt = _favour_slow(states[:, 2:], covariances[:, 2:, 2:])
        return velocities, doubt + pose_noise / DRIFT_SECONDS**2


def _favour_slow(velocities: np.ndarray, covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Most objects are parked or on foot, so a speed within its own noise is drawn to zero, and a clear one is kept."""
    slow = SLOW_SPEED**2 * np.eye(2)
    weight = np.linalg.inv(covariances + slow)
    scaled = (weight @ velocities[..., None])[..., 0]
    odds = SLOW_ODDS * UNKNOWN_SPEED**2 * np.sqrt(np.linalg.det(weight)) * np.exp(-(scaled * velocities).sum(1) / 2)
    chance = (odds / (1 + odds))[:, None, None]
    pull = (velocities - SLOW_SPEED**2 * scaled)[..., None]
    mixed = covariances + chance * (
        slow @ weight @ covariances - covariances + (1 - chance) * pull @ pull.swapaxes(1, 2)
    )
    return velocities - (chance * pull)[..., 0], mixed


def _predict(states: np.ndarray, covariances: np.ndarray, seconds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    seconds = seconds[:, None, None]
    position, rate, coupling = np.diag([1, 1, 0, 0]), np.diag([0, 0, 1, 1]), np.eye(4, k=2)
    step = np.eye(4) + seconds * coupling
    change = seconds**3 / 3 * position + seconds**2 / 2 * (coupling + coupling.T) + seconds * rate
    return (step @ states[..., None])[..., 0], step @ covariances @ step.swapaxes(1, 2) + ACCELERATION**2 * change
