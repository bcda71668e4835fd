"""Each target's velocity over the ground, from a constant-velocity Kalman filter.

The state is x = (east, north, their rates), and a measurement z is one frame's position, so H = [I 0].

    predict   x = F x,  P = F P Fᵀ + Q     F = [[I, dt I], [0, I]],  Q = q² [[dt³/3 I, dt²/2 I], [dt²/2 I, dt I]]
    update    y = z - H x  (innovation),  S = H P Hᵀ + R,  K = P Hᵀ S⁻¹,  x = x + K y,  P = P - K H P

R is the box's covariance plus a share of the pose's. Most of a pose's error is a slow drift, which hardly disturbs a
velocity, so counting all of it as noise would make new targets read too slow for seconds. The share that is white
noise is therefore adapted, from the normalised innovation squared (NIS) yᵀ S⁻¹ y of all targets.

An error in the ground's height is no noise either: it makes a parked car seem to move with the drone, or against it.
A position is linear in that height, so the same gains also carry s = ∂x/∂height. When the height is corrected by δ, the
state moves by s δ, as if it had been right all along. Its remaining doubt σ adds σ² s sᵀ to the reported covariance.

A target whose NIS is beyond the gate did not move as any vehicle can, so its filter starts again. If most targets jump
together, it is the pose that has jumped, and all filters start again.
"""

import math
import statistics
from typing import NamedTuple

import numpy as np

from vrf_perception.geo.ground import Hits
from vrf_perception.stamps import JUMP_SECONDS

INITIAL_SPEED_STD = 12.0  # m/s before the second sighting; motorway traffic is within three of these
SLOW_SPEED_STD = 1.2  # m/s: the same for objects that are parked or on foot
SLOW_PRIOR_ODDS = 2.0  # two in three objects are of that kind
PROCESS_NOISE = 0.7  # q, in m/s per √s: how fast a vehicle's velocity wanders
# A track that has gone unmeasured may have passed to a neighbouring object, so its old velocity is soon in doubt.
FORGET_SECONDS = 0.55  # after this, or after two missed frames if that is longer, its filter starts again
SWAP_RATE = 0.5  # per second unmeasured: the chance that the velocity is another object's
NEIGHBOUR_DISTANCE = 2.0  # m; a prediction that is less sure than this cannot tell an object from the next
FIRST_STEP_SWAP = 0.1  # the same chance at a track's second sighting, which no prediction could check
MAX_INTERVAL = 5.0  # s; between frames farther apart, an object may have gone anywhere
DRIFT_SECONDS = 5.0  # a pose's error may change entirely in this time, which adds to the velocity's covariance
GATE = 16.0  # NIS of one target: four standard deviations
SHARED_GATE = 9.0  # median NIS of all targets: three
NOISE_SHARE_LIMITS = (0.01, 1.0)  # of the pose's covariance
NOISE_MARGIN = 3.0  # the share settles where the median NIS is a third of its expectation, to err on the safe side
NOISE_LEARNING_RATE = 0.25  # per frame
MAX_GRADE = 0.35  # the steepest street; a steeper slope in a terrain is a wall or a tree, which no target climbs

_IDENTITY, _SIGNS = np.eye(2), np.array([[1, -1], [-1, 1]])
_INITIAL_COVARIANCE = INITIAL_SPEED_STD**2 * _IDENTITY
# F and Q, flattened, as the factors of 1, dt, dt² and dt³.
_TRANSITION = np.reshape([np.eye(4), np.eye(4, k=2), np.zeros((4, 4)), np.zeros((4, 4))], (4, 16))
_PROCESS_COVARIANCE = PROCESS_NOISE**2 * np.reshape(
    [np.zeros((4, 4)), np.diag([0, 0, 1, 1]), (np.eye(4, k=2) + np.eye(4, k=-2)) / 2, np.diag([1, 1, 0, 0]) / 3],
    (4, 16),
)


class Sightings(NamedTuple):
    """One frame's targets, a row each."""

    positions: np.ndarray  # [N, 2]
    box_noise: np.ndarray  # [N, 2, 2] the part of their covariance that is due to the box
    pose_noise: np.ndarray  # [N, 2, 2] and to the pose
    drifts: np.ndarray  # [N, 2, 2] the covariance of the velocity that a changing error of the pose gives each
    leans: np.ndarray  # [N, 2] how far each position slides when the ground rises by a metre
    ground: Hits


class VelocityFilter:
    """One filter for each identity, as rows of arrays."""

    def __init__(self) -> None:
        self._noise_share = NOISE_SHARE_LIMITS[1]
        self._stamp, self._intervals = -math.inf, (math.inf, math.inf)  # of the latest frames
        self.restart()

    def restart(self) -> None:
        """Forgets every target, since positions from now on cannot be compared with earlier ones."""
        self._ids = np.zeros(0, np.int64)
        self._stamps = np.zeros(0)
        self._heights = np.zeros(0)  # of the ground that each state stands on
        self._states = np.zeros((0, 4, 2))  # x and s as columns
        self._covariances = np.zeros((0, 4, 4))

    def update(
        self, ids: np.ndarray, stamp: float, sightings: Sightings, trusted: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Velocities [N, 3] along the ground, and their covariances.

        Rows that are not `trusted` get their velocity so far, and leave it unchanged.
        """
        positions, box_noise, pose_noise, drifts, leans, ground = sightings
        slopes = ground.slopes * (np.hypot(*ground.slopes.T) < MAX_GRADE)[:, None]
        noise = box_noise + self._noise_share * pose_noise
        states, covariances = np.zeros((len(ids), 4, 2)), np.zeros((len(ids), 4, 4))
        states[:, :2, 0], states[:, :2, 1], covariances[:, :2, :2] = positions, leans, noise
        covariances[:, 2:, 2:] = _INITIAL_COVARIANCE
        ages = stamp - self._stamps
        interval = self._frame_interval(stamp)
        memory = min(max(FORGET_SECONDS, 3.5 * interval), MAX_INTERVAL)
        recent = np.flatnonzero((ages >= -JUMP_SECONDS) & (ages < memory))
        stored = dict(zip(self._ids[recent].tolist(), recent.tolist(), strict=True))
        known = np.array([stored.get(identity, -1) for identity in ids.tolist()], np.intp)
        rows, trusted = np.flatnonzero(known >= 0), trusted.copy()
        known = known[rows]
        trusted[rows] &= ages[known] > 0  # a late or frozen stamp does not say how long the target took

        before, age = self._states.take(known, 0), ages[known]
        state, covariance = _predict(before, self._covariances.take(known, 0), np.maximum(age, 0))
        climb = np.einsum("ij,ij->i", slopes[rows], state[:, :2, 0] - before[:, :2, 0])
        state[..., 0] += state[..., 1] * (ground.heights[rows] - self._heights[known] - climb)[:, None]
        innovation = states[rows, :2] - state[:, :2]
        inverse_s, _ = _inverse(covariance[:, :2, :2] + noise[rows])
        nis, measured = np.einsum("ni,nij,nj->n", innovation[..., 0], inverse_s, innovation[..., 0]), trusted[rows]
        kept = ~measured | (nis <= GATE)
        if measured.any():
            median = min(statistics.median(nis[measured].tolist()), GATE)
            share = self._noise_share * (1 + NOISE_LEARNING_RATE * (NOISE_MARGIN * median / 2 - 1))
            self._noise_share = min(max(share, NOISE_SHARE_LIMITS[0]), NOISE_SHARE_LIMITS[1])
            if median > SHARED_GATE:
                kept[:], recent = False, recent[:0]
        gain = covariance[:, :, :2] @ inverse_s * measured[:, None, None]
        states[rows[kept]] = (state + gain @ innovation)[kept]
        covariances[rows[kept]] = (covariance - gain @ covariance[:, :2])[kept]
        unchecked = ~measured | ((age > 1.5 * interval) & (covariance[:, 0, 0] > NEIGHBOUR_DISTANCE**2))
        first_step = measured & (covariance[:, 2, 2] >= INITIAL_SPEED_STD**2)
        swapped = np.minimum(np.maximum(SWAP_RATE * np.abs(age) * unchecked, FIRST_STEP_SWAP * first_step), 1) * kept
        covariances[rows, 2:, 2:] += swapped[:, None, None] * _INITIAL_COVARIANCE

        is_replaced = np.zeros(len(self._ids), bool)
        is_replaced[known[trusted[rows]]] = True
        others = recent[~is_replaced[recent]]
        self._ids = np.concatenate([self._ids[others], ids[trusted]])
        self._stamps = np.concatenate([self._stamps[others], np.full(trusted.sum(), stamp)])
        self._heights = np.concatenate([self._heights[others], ground.heights[trusted]])
        self._states = np.concatenate([self._states[others], states[trusted]])
        self._covariances = np.concatenate([self._covariances[others], covariances[trusted]])
        by_ground = states[:, 2:, 1] * ground.stds[:, None]
        doubt = covariances[:, 2:, 2:] + by_ground[:, :, None] * by_ground[:, None] + drifts
        velocities, widened = _favour_slow(states[:, 2:, 0], doubt)
        uphill = np.empty((len(ids), 3, 2))
        uphill[:, :2], uphill[:, 2] = _IDENTITY, slopes
        widened = uphill @ (widened + pose_noise / DRIFT_SECONDS**2) @ uphill.swapaxes(1, 2)
        return np.einsum("nij,nj->ni", uphill, velocities), widened

    def _frame_interval(self, stamp: float) -> float:
        """The shorter of the last two intervals, so that one pause is not taken for the frame rate."""
        if stamp > self._stamp:
            self._intervals = self._intervals[1], stamp - self._stamp
        self._stamp = stamp
        return min(self._intervals)


def _favour_slow(velocities: np.ndarray, covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean under a prior that mixes slow objects with traffic, and the mean square error about it.

    A speed within its own noise shrinks towards zero, and a significant one is kept.
    """
    weight, determinant = _inverse(covariances + SLOW_SPEED_STD**2 * _IDENTITY)
    scaled = np.einsum("nij,nj->ni", weight, velocities)
    likelihood = np.exp(-np.einsum("ij,ij->i", scaled, velocities) / 2) / np.sqrt(determinant)
    odds = SLOW_PRIOR_ODDS * INITIAL_SPEED_STD**2 * likelihood
    shift = (odds / (1 + odds))[:, None] * (velocities - SLOW_SPEED_STD**2 * scaled)
    return velocities - shift, covariances + shift[:, :, None] * shift[:, None]


def _inverse(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of 2x2 matrices, and their determinants. NumPy's own calls LAPACK for each."""
    determinant = matrices[:, 0, 0] * matrices[:, 1, 1] - matrices[:, 0, 1] * matrices[:, 1, 0]
    return matrices[:, ::-1, ::-1].swapaxes(1, 2) * _SIGNS / determinant[:, None, None], determinant


def _predict(states: np.ndarray, covariances: np.ndarray, seconds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    powers = np.vander(seconds, 4, increasing=True)
    transition, noise = ((powers @ terms).reshape(-1, 4, 4) for terms in (_TRANSITION, _PROCESS_COVARIANCE))
    return transition @ states, transition @ covariances @ transition.swapaxes(1, 2) + noise
