"""The ground's plane, from an iterated Kalman filter over pairs of keyframes.

Two pictures of a plane give its attitude, and its distance in units of the baseline. Only the poses give the scale.
The state is the plane (its height at a reference point, and its slope east and north) and the error of the latest
keyframe's pose (position, then attitude). Each pair adds the next pose's error, and Gauss-Newton fits all 15 numbers to
the corners. Neighbouring pairs share a pose, so its noise cancels, and the scale is that of one long baseline.

A pose's error is partly renewed from one keyframe to the next: e' = √(1 - q) e + noise. An autopilot's estimate drifts
slowly, with q near 0, and raw readings have q = 1. The pictures show which it is, so q is learned.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from vrf_perception.geo.parallax.matching import Matches
from vrf_perception.geo.pose import Pose

PRIOR_STDS = np.array([1000.0, 0.2, 0.2])  # m of height, which is as good as unknown, and the slope of a steep hill
WANDER = np.array([0.05, 0.01, 0.01])  # of the height in m, and of the slope, for each √m flown
STEP_WIDTH = 50.0  # m over which a step in the ground may tilt the plane that is fitted to it
LEAST_POSE_STDS = np.repeat([0.2, np.radians(0.5)], 3)  # m and rad; a camera's mount and stamps are no better
SPEED_ERROR = 0.02  # share of a baseline that even a smooth estimate may be off by
RENEWAL_LIMITS = (0.01, 1.0)  # of q
RENEWAL_MARGIN = 3.0  # q settles at this many times what the pictures show, to err on the safe side
RENEWAL_LEARNING_RATE = 0.4  # per pair
FITTED_CORNERS = 72  # more add time but no accuracy, since their errors are shared
INDEPENDENT_CORNERS = 24  # as many as they are worth
GATE = 30.0  # χ² of the eight numbers that a pair measures, which chance passes once in 5,000 pairs
LEVEL_CHI2 = 4.0  # a plane that is nearer than about this to the assumed one gives no reason to leave it
ITERATIONS = 10  # at most; each may halve or double the distance to the plane
_STEP = 1e-6  # for numerical derivatives


@dataclass(frozen=True, eq=False)
class Fit:
    """The plane after one pair.

    Attributes:
        state: [15] the plane, and the corrections to the two poses.
        reference: [2] the point on the map at which the plane has its height.
        misfit: χ² of the state's distance from its prior.
    """

    state: np.ndarray
    covariance: np.ndarray
    reference: np.ndarray
    poses: tuple[Pose, Pose]
    misfit: float

    @property
    def height(self) -> float:
        return float(self.state[0])

    @property
    def slope(self) -> np.ndarray:
        return self.state[1:3]

    @property
    def parallax(self) -> float:
        """The baseline as a share of the camera's height above the plane."""
        first, second = self._positions()
        return float(np.linalg.norm(second - first) / (second[2] - self.heights(second[:2])))

    def heights(self, points: np.ndarray) -> np.ndarray:
        return self.height + (points - self.reference) @ self.slope

    def variances(self, points: np.ndarray) -> np.ndarray:
        arms, covariance = points - self.reference, self.covariance
        return covariance[0, 0] + np.einsum("ij,ij->i", arms @ covariance[1:3, 1:3] + 2 * covariance[0, 1:3], arms)

    def intersect(
        self, origin: np.ndarray, directions: np.ndarray, lifts: np.ndarray | float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Where on the map, and how far along, rays are `lifts` above the plane; NaN if they never are.

        Also how many times farther an error in height moves that point than it would on level ground.
        """
        clearance = origin[2] - self.heights(origin[:2]) - lifts
        approach = directions[:, :2] @ self.slope - directions[:, 2]
        approach = np.where((clearance > 0) & (approach > 0), approach, np.nan)
        distances = clearance / approach
        return origin[:2] + directions[:, :2] * distances[:, None], distances, -directions[:, 2] / approach

    def favouring(self, height: float) -> Fit:
        """Drawn towards level ground at `height` as far as it agrees with that, by one standard deviation at most.

        Many flights are over level ground at the height of take-off, where a noisy estimate would only add error.
        """
        from_camera = np.eye(3, 15)  # an error that the plane shares with the altitude is no reason to doubt it
        from_camera[0, 11] = -1
        away = self.state[:3] - (height, 0, 0)
        chi2 = away @ np.linalg.solve(from_camera @ self.covariance @ from_camera.T, away)
        return replace(self, state=self.state - np.pad(away, (0, 12)) * np.exp(-((chi2 / LEVEL_CHI2) ** 2)))

    def triangulate(self, matches: Matches) -> np.ndarray:
        """[N, 3] the point of each second ray that is nearest to the first; NaN if they meet behind the camera."""
        first, second = self._positions()
        turns = Rotation.from_rotvec([self.state[6:9], self.state[12:]]).as_matrix()
        before = matches.first @ (turns[0] @ self.poses[0].rotation).T
        after = matches.second @ (turns[1] @ self.poses[1].rotation).T
        normals = np.cross(after, before)
        distances = (np.cross(first - second, before) * normals).sum(1) / (np.square(normals).sum(1) + 1e-12)
        return second + after * np.where(distances > 0, distances, np.nan)[:, None]

    def _positions(self) -> tuple[np.ndarray, np.ndarray]:
        return self.poses[0].position + self.state[3:6], self.poses[1].position + self.state[9:12]


class PlaneFilter:
    """`latest` is the last fit that was accepted, if any."""

    def __init__(self) -> None:
        self.latest: Fit | None = None
        self._renewal = np.full(2, RENEWAL_LIMITS[1])  # q of the position and of the attitude

    def fit(self, first: Pose, second: Pose, matches: Matches, height: float, step: float) -> Fit | None:
        """The plane that carries on from the latest, or else a new one. None if the poses contradict the pictures.

        Args:
            height: a guess of the ground's z, which must be below the camera.
            step: by how many metres this pair's ground may be above or below the latest plane.
        """
        rows = np.flatnonzero(matches.on_ground)
        rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), FITTED_CORNERS)).astype(int)]
        before, after = matches.first[rows] @ first.rotation.T, matches.second[rows] @ second.rotation.T
        noise = matches.tolerance / 2 * np.sqrt(max(len(rows) / INDEPENDENT_CORNERS, 1))
        middle = after.mean(0)
        reference = second.position[:2] + middle[:2] * (height - second.position[2]) / min(middle[2], -0.1)
        for earlier in [self.latest, None] if self.latest else [None]:
            mean, covariance = self._prior(earlier, first, second, reference, height)
            covariance[:3, :3] += np.diag((step * np.array([1, 1 / STEP_WIDTH, 1 / STEP_WIDTH])) ** 2)
            fit = _solve(mean, covariance, reference, (first, second), before, after, noise)
            if fit is not None and fit.misfit < GATE:
                return fit
        self._renewal = np.minimum(self._renewal * RENEWAL_MARGIN, RENEWAL_LIMITS[1])
        return None

    def accept(self, fit: Fit) -> None:
        changes = (fit.state[9:] - fit.state[3:9]) ** 2 / (_stds(fit.poses[0]) ** 2 + _stds(fit.poses[1]) ** 2)
        wanted = RENEWAL_MARGIN * changes.reshape(2, 3).mean(1)
        self._renewal = (self._renewal + RENEWAL_LEARNING_RATE * (wanted - self._renewal)).clip(*RENEWAL_LIMITS)
        self.latest = fit

    def _prior(
        self, earlier: Fit | None, first: Pose, second: Pose, reference: np.ndarray, height: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the covariance of the 15 numbers before the pictures are looked at."""
        mean, covariance = np.zeros(9), np.diag(np.append(PRIOR_STDS, _stds(first)) ** 2)
        mean[0] = height
        if earlier is not None:
            carried = np.eye(15)[[0, 1, 2, *range(9, 15)]][: 9 if earlier.poses[1] is first else 3]
            carried[0, 1:3], size = reference - earlier.reference, len(carried)
            mean[:size], covariance[:size, :size] = carried @ earlier.state, carried @ earlier.covariance @ carried.T
            flown = np.linalg.norm(second.position - earlier.poses[1].position)
            covariance[:3, :3] += np.diag(WANDER**2 * flown + np.append(WANDER[1] ** 2 * flown**3 / 3, (0, 0)))
        kept = np.repeat(1 - self._renewal, 3) * np.minimum(_stds(second) / _stds(first), 1)
        renewed = _stds(second) ** 2 - (kept * _stds(first)) ** 2
        renewed[:3] += (SPEED_ERROR * np.linalg.norm(second.position - first.position)) ** 2
        grow = np.vstack([np.eye(9), np.eye(9)[3:] * kept[:, None]])
        return grow @ mean, grow @ covariance @ grow.T + np.diag(np.append(np.zeros(9), renewed))


def _stds(pose: Pose) -> np.ndarray:
    return np.maximum(np.sqrt(pose.covariance.diagonal()), LEAST_POSE_STDS)


def _solve(
    mean: np.ndarray,
    covariance: np.ndarray,
    reference: np.ndarray,
    poses: tuple[Pose, Pose],
    before: np.ndarray,
    after: np.ndarray,
    noise: float,
) -> Fit | None:
    """None if it does not converge on a plane below the camera. The rays are in the world's axes, as the poses say."""
    origin = np.append(reference, 0)
    first, second = (pose.position - origin for pose in poses)

    def clearance(states: np.ndarray) -> np.ndarray:
        camera = first + states[..., 3:6]
        return camera[..., 2] - states[..., 0] - (states[..., 1:3] * camera[..., :2]).sum(-1)

    def misses(states: np.ndarray) -> np.ndarray:
        """For each state, how far the corners are from where it puts them in the second picture, in units of noise."""
        rays = before @ Rotation.from_rotvec(-states[:, 6:9]).as_matrix()
        nearness = (rays[..., :2] @ states[:, 1:3, None] - rays[..., 2:]) / clearance(states)[:, None, None]
        seen = rays + nearness * (first + states[:, 3:6] - second - states[:, 9:12])[:, None]
        seen = seen @ Rotation.from_rotvec(states[:, 12:]).as_matrix()
        lengths = np.sqrt(np.einsum("sni,sni->sn", seen, seen))[..., None]
        return (seen / lengths - after).reshape(len(states), -1) / noise

    state, weight = mean.copy(), np.linalg.inv(covariance)
    for _ in range(ITERATIONS):
        if not (above := clearance(state)) > 0:
            return None
        residuals = misses(state + _STEP * np.eye(16, 15, -1))
        jacobian = (residuals[1:] - residuals[0]) / _STEP
        information = weight + jacobian @ jacobian.T
        step = np.linalg.solve(information, weight @ (mean - state) - jacobian @ residuals[0])
        change = clearance(state + step) / above - 1
        state += step / max(1, change, -2 * change)
        if step @ information @ step < 0.1:
            misfit = float((state - mean) @ weight @ (state - mean))
            return Fit(state, np.linalg.inv(information), reference, poses, misfit)
    return None
