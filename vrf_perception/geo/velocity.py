"""Each target's velocity over the ground, from a constant-velocity Kalman filter.

The state is x = (east, north, their rates), and a measurement z is one frame's position, so H = [I 0].

    predict   x = F x,  P = F P Fᵀ + Q     F = [[I, dt I], [0, I]],  Q = q² [[dt³/3 I, dt²/2 I], [dt²/2 I, dt I]]
    update    y = z - H x  (innovation),  S = H P Hᵀ + R,  K = P Hᵀ S⁻¹,  x = x + K y,  P = P - K H P

R is the box's covariance plus a share of the pose's. Most of a pose's error is a slow drift, which hardly disturbs a
velocity, so counting all of it as noise would make new targets read too slow for seconds. The share that is white
noise is therefore adapted, from the normalised innovation squared (NIS) yᵀ S⁻¹ y of all targets.
"""

import numpy as np

INITIAL_SPEED_STD = 10.0  # m/s before the second sighting: town traffic
SLOW_SPEED_STD = 1.2  # m/s: the same for objects that are parked or on foot
SLOW_PRIOR_ODDS = 2.0  # two in three objects are of that kind
PROCESS_NOISE = 0.7  # q, in m/s per √s: how fast a vehicle's velocity wanders
FORGET_SECONDS = 5.0  # after this long unseen, an old velocity says nothing
DRIFT_SECONDS = 5.0  # a pose's error may change entirely in this time, which adds to the velocity's covariance
NOISE_SHARE_LIMITS = (0.01, 1.0)  # of the pose's covariance
NOISE_MARGIN = 3.0  # the share settles where the median NIS is a third of its expectation, to err on the safe side
NOISE_LEARNING_RATE = 0.25  # per frame


class VelocityFilter:
    """One filter for each identity, as rows of arrays."""

    def __init__(self) -> None:
        self._ids = np.zeros(0, np.int64)
        self._stamps = np.zeros(0)
        self._states = np.zeros((0, 4))
        self._covariances = np.zeros((0, 4, 4))
        self._noise_share = NOISE_SHARE_LIMITS[1]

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
        noise = box_noise + self._noise_share * pose_noise
        states, covariances = np.zeros((len(ids), 4)), np.zeros((len(ids), 4, 4))
        states[:, :2], covariances[:, :2, :2], covariances[:, 2:, 2:] = (
            positions,
            noise,
            INITIAL_SPEED_STD**2 * np.eye(2),
        )
        recent = np.flatnonzero((self._stamps <= stamp) & (self._stamps > stamp - FORGET_SECONDS))
        _, rows, known = np.intersect1d(ids, self._ids[recent], return_indices=True)
        known = recent[known]

        state, covariance = _predict(self._states[known], self._covariances[known], stamp - self._stamps[known])
        innovation = (positions[rows] - state[:, :2])[..., None]
        inverse_s = np.linalg.inv(covariance[:, :2, :2] + noise[rows])
        gain = covariance[:, :, :2] @ inverse_s * trusted[rows, None, None]
        states[rows] = state + (gain @ innovation)[..., 0]
        covariances[rows] = covariance - gain @ covariance[:, :2]
        if trusted[rows].any():
            nis = np.median((innovation * (inverse_s @ innovation)).sum((1, 2))[trusted[rows]]) / 2  # per axis
            share = self._noise_share * (1 + NOISE_LEARNING_RATE * (NOISE_MARGIN * nis - 1))
            self._noise_share = float(np.clip(share, *NOISE_SHARE_LIMITS))

        others = recent[~np.isin(self._ids[recent], ids[trusted])]
        self._ids = np.concatenate([self._ids[others], ids[trusted]])
        self._stamps = np.concatenate([self._stamps[others], np.full(trusted.sum(), stamp)])
        self._states = np.concatenate([self._states[others], states[trusted]])
        self._covariances = np.concatenate([self._covariances[others], covariances[trusted]])
        velocities, mixed = _favour_slow(states[:, 2:], covariances[:, 2:, 2:])
        return velocities, mixed + pose_noise / DRIFT_SECONDS**2


def _favour_slow(velocities: np.ndarray, covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance under a prior that mixes slow objects with traffic.

    A speed within its own noise shrinks towards zero, and a significant one is kept.
    """
    slow = SLOW_SPEED_STD**2 * np.eye(2)
    weight = np.linalg.inv(covariances + slow)
    scaled = (weight @ velocities[..., None])[..., 0]
    odds = (
        SLOW_PRIOR_ODDS
        * INITIAL_SPEED_STD**2
        * np.sqrt(np.linalg.det(weight))
        * np.exp(-(scaled * velocities).sum(1) / 2)
    )
    chance = (odds / (1 + odds))[:, None, None]
    pull = (velocities - SLOW_SPEED_STD**2 * scaled)[..., None]
    change = slow @ weight @ covariances - covariances + (1 - chance) * pull @ pull.swapaxes(1, 2)
    return velocities - (chance * pull)[..., 0], covariances + chance * change


def _predict(states: np.ndarray, covariances: np.ndarray, seconds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    seconds = seconds[:, None, None]
    position, rate, coupling = np.diag([1, 1, 0, 0]), np.diag([0, 0, 1, 1]), np.eye(4, k=2)
    transition = np.eye(4) + seconds * coupling
    noise = seconds**3 / 3 * position + seconds**2 / 2 * (coupling + coupling.T) + seconds * rate
    return (transition @ states[..., None])[..., 0], transition @ covariances @ transition.swapaxes(
        1, 2
    ) + PROCESS_NOISE**2 * noise
