"""Measures how late a camera's stamps are, by comparing the motion in its pictures with that of its poses.

The motion between two pictures is summed up as the turn w that best fits the flow of their corners. For rays r over
level ground that is 1/ρ below the camera, the poses predict it from their own turn θ and travel t, in camera axes:

    w = -θ + ρ G⁻¹ (S n) × t        S = Σ r rᵀ,  G = Σ (I - r rᵀ),  n = up

For each candidate offset, the poses at the shifted stamps are fitted to a window of such steps. The fit also has ρ,
its trend, an error of the mount and a constant rate, since none of those is known. So only changes of motion count, and
a hover or a steady course shows nothing. Each window's likelihood, (mean square misfit)^(-n/2), updates a distribution
over the offsets.
"""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from vrf_perception.geo.camera import Camera
from vrf_perception.geo.pose import CannotLocate, Pose
from vrf_perception.media.pyramid import Pyramid

OFFSETS = np.arange(-250, 51) / 100  # s, the candidates: from the slowest radio link to a stamp that is too early
STREAM_DELAY = 0.3  # s, the median for a stream: a wired camera has a third of it, and a gimbal's radio three times
STREAM_SPREAD = 0.8  # the standard deviation of that delay's logarithm
SURPRISE = 1e-3  # the chance, before each window, that the offset is any other, as after a reconnection
WANDER = 0.006  # s by which the offset may change from one window to the next
NEGLIGIBLE = 0.02  # s; a smaller error in time moves a target by less than the errors of its pose do
PATH_STEP = 0.04  # s between the poses that are kept, over which a drone turns evenly
SETTLING_STEPS = 8  # after which each is looked up again, since it may have been extrapolated, or not have arrived
LEAST_STEP, LONGEST_STEP = 0.13, 1.0  # s between two pictures that are compared
WINDOW = 2.0  # s of steps that are fitted together, in which the ground below changes little
LEAST_STEPS = 6  # in a window; each gives three numbers, and eight are fitted
INDEPENDENT_ERRORS = 8.0  # n; a window has more residuals than this, but they share their causes
FLOW_RATE_ERROR = 1.5e-3  # rad/s; residuals below this are the flow's own noise
NEARNESS_STD, NEARNESS_RATE_STD = 0.2, 0.002  # of ρ in 1/m, and of its change each second
MOUNT_STD = 0.1  # rad; a mount that is askew shows a turn about one axis as a turn about the others too
LEAST_EXPLAINED = 0.7  # share of the changes in the pictures' motion that the best offset must explain
DRIFT_STEP = 0.3  # s over which the rate of the pose's error is measured
MAX_UNSEEN = 0.05  # chance that a frame was taken before a jump of the pose or in a gap, above which it is refused

_DELAYS = np.maximum(-OFFSETS, 1e-3)
_OF_A_STREAM = np.exp(-((np.log(_DELAYS / STREAM_DELAY) / STREAM_SPREAD) ** 2) / 2) / _DELAYS
_OF_A_STREAM /= _OF_A_STREAM.sum()


class PosePath:
    """The camera's recent poses at even times, to be interpolated at many times at once."""

    def __init__(self) -> None:
        length = math.ceil((np.ptp(OFFSETS) + WINDOW + 2 * LONGEST_STEP) / PATH_STEP)
        self._rows: deque[np.ndarray] = deque(maxlen=length)  # a position, a rotation and `resets`; NaN if unknown
        self._last = 0  # the newest row's time, in steps

    @property
    def until(self) -> float:
        """The time of the newest pose."""
        return self._last * PATH_STEP if self._rows else -math.inf

    def extend(self, until: float, pose_at: Callable[[float], Pose]) -> None:
        last, reach = math.floor(until / PATH_STEP), math.ceil((LONGEST_STEP - OFFSETS[0]) / PATH_STEP)
        if not reach - len(self._rows) <= last - self._last <= reach or not self._rows:
            self._rows.clear()
            self._last = last - reach
        for _ in range(self._last - last):  # these were looked up for a stamp from the future
            self._rows.pop()
        self._rows.extend(_row(pose_at, step) for step in range(self._last + 1, last + 1))
        for step in range(self._last - SETTLING_STEPS, min(last - SETTLING_STEPS, self._last)):
            if last - step <= len(self._rows):
                self._rows[step - last] = _row(pose_at, step + 1)
        self._last = last

    def at(self, stamps: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Positions [..., 3], rotations [..., 3, 3] and `resets`, which is NaN in a gap or across a jump."""
        rows = np.array(self._rows)
        places = stamps / PATH_STEP - self._last + len(rows) - 1
        index = places.astype(int).clip(0, len(rows) - 2)
        first, second = rows[index], rows[index + 1]
        mixed = first + (second - first) * (places - index).clip(0, 2)[..., None]
        resets = np.where((first[..., 12] == second[..., 12]) & (places >= 0), first[..., 12], np.nan)
        return mixed[..., :3], mixed[..., 3:12].reshape(*stamps.shape, 3, 3), resets


def _row(pose_at: Callable[[float], Pose], step: int) -> np.ndarray:
    try:
        pose = pose_at(step * PATH_STEP)
    except CannotLocate:
        return np.full(13, np.nan)
    return np.concatenate([pose.position, pose.rotation.ravel(), [pose.resets]])


class _Step(NamedTuple):
    """Two pictures, in the terms of the module's equation."""

    start: float
    end: float
    turn: np.ndarray  # w
    moments: np.ndarray  # S
    inverse: np.ndarray  # G⁻¹


class Delay:
    """What to add to one camera's stamps to get the times of its exposures, by the clock of its poses.

    Args:
        stream: the stamps are times of arrival, and nobody has stated the delay. Otherwise they are believed until the
            pictures contradict them.
        follows_heading: a gimbal follows the vehicle's heading with a lag of its own, so its yaw shows no delay.

    Attributes:
        offset: the seconds in use. It changes only in significant steps.
        changes: counts those steps. Poses on either side of one cannot be compared.
    """

    def __init__(self, stream: bool, follows_heading: bool = False) -> None:
        self._follows_heading = follows_heading
        self._chances = _OF_A_STREAM if stream else (OFFSETS == 0).astype(float)
        self.offset, self.changes = float(self._chances @ OFFSETS), 0
        self._path = PosePath()
        self._picture: Pyramid | None = None  # the latest that was compared
        self._steps: list[_Step] = []
        self._previous = -math.inf  # the stamp of `_picture`

    @property
    def std(self) -> float:
        """The root mean square error of `offset`, in seconds."""
        return math.sqrt(self._chances @ (OFFSETS - self.offset) ** 2)

    def observe(self, stamp: float, pose_at: Callable[[float], Pose], picture: Pyramid | None, camera: Camera) -> None:
        """Takes each frame. `picture` is None if its stamp is in doubt."""
        if picture is None and self.std < NEGLIGIBLE:
            return
        # While the offset is in doubt, every frame reads the path. Otherwise it need only keep up with the windows.
        if self.std >= NEGLIGIBLE or abs(stamp - self._path.until) > -OFFSETS[0]:
            self._path.extend(stamp, pose_at)
        seconds = stamp - self._previous
        if picture is None or picture.size != (camera.width, camera.height) or 0 <= seconds < LEAST_STEP:
            return
        if not 0 < seconds < LONGEST_STEP:
            self._steps, self._picture = [], None
        if (flow := picture.motion_since(self._picture)) is not None:
            self._add_step(self._previous, stamp, camera, flow.starts, flow.ends)
        self._previous, self._picture = stamp, picture
        ready = [step for step in self._steps if step.end + OFFSETS[-1] < stamp - PATH_STEP]
        if len(ready) >= LEAST_STEPS and ready[-1].end - ready[0].start >= WINDOW:
            del self._steps[: len(ready)]
            self._path.extend(stamp, pose_at)
            self._update(self._likelihoods(ready))

    def with_errors(self, pose: Pose, stamp: float) -> tuple[Pose, np.ndarray | None]:
        """Adds the doubt about `offset` to the pose at `stamp` + `offset`. Also gives the `drift` of a `Viewpoint`."""
        marked = replace(pose, resets=pose.resets + self.changes)
        if self.std < NEGLIGIBLE:
            return marked, None
        stamps = np.minimum(stamp + np.append(OFFSETS, self.offset), stamp) - np.array([[0], [DRIFT_STEP]])
        positions, rotations, resets = self._path.at(stamps)
        turns = _turn(rotations @ rotations[:, -1:].swapaxes(-1, -2))
        errors = np.concatenate([positions - positions[:, -1:], turns], 2)[:, :-1]
        known = (resets == pose.resets)[:, :-1] & (resets == pose.resets)[:, -1:]
        if self._chances @ ~known[0] > MAX_UNSEEN:
            cause = "the pose jumped or is missing at a time when the frame may have been taken"
            raise CannotLocate(f"{cause}, since the camera's delay is not yet known")
        now, rates = errors[0, known[0]], np.diff(errors, axis=0)[0, known.all(0)] / DRIFT_STEP
        drift = rates.T * self._chances[known.all(0)] @ rates
        return marked.widened(now.T * self._chances[known[0]] @ now), drift

    def _add_step(self, start: float, end: float, camera: Camera, *corners: np.ndarray) -> None:
        before, after = camera.rays(np.array(corners).view(float)).reshape(2, -1, 3)
        usable = np.isfinite(before + after).all(1)
        if usable.mean() > 0.5:
            before, after = before[usable], after[usable]
            middle = (before + after) / np.linalg.norm(before + after, axis=1, keepdims=True)
            moments, products = middle.T @ middle, before.T @ after
            inverse = np.linalg.inv(len(middle) * np.eye(3) - moments)
            crossed = (products - products.T)[[1, 2, 0], [2, 0, 1]]  # the sum of the rays' cross products
            self._steps.append(_Step(start, end, inverse @ crossed, moments, inverse))

    def _likelihoods(self, steps: list[_Step]) -> np.ndarray | None:
        """Of each offset, or None if the window shows nothing. Arrays below are [offsets, steps, ...]."""
        starts, ends, seen, moments, inverses = map(np.array, zip(*steps, strict=True))
        positions, rotations, resets = self._path.at(np.array([starts, ends])[:, None] + OFFSETS[:, None])
        usable = resets[0] == resets[1]
        covered = usable.sum(1) >= max(LEAST_STEPS, 0.7 * len(steps))
        if self._chances @ covered < 0.5:
            return None
        axes, seconds = rotations.mean(0), (ends - starts)[:, None]
        travel, up = np.einsum("osi,osij->osj", positions[1] - positions[0], axes), axes[..., 2, :]
        parallax = np.einsum("sij,osj->osi", inverses, np.cross(np.einsum("sij,osj->osi", moments, up), travel))
        turns = _turn(rotations[0].swapaxes(-1, -2) @ rotations[1])
        ground = NEARNESS_STD * parallax, NEARNESS_RATE_STD * parallax * (ends - ends.mean())[:, None]
        mount = MOUNT_STD * np.cross(np.eye(3)[:, None, None], turns)
        rates = np.stack([np.broadcast_to(seen, up.shape), seen + turns, *ground, *mount]) / seconds
        if self._follows_heading:
            rates -= up * (rates * up).sum(-1, keepdims=True)
        rates, counts = np.where(usable[..., None], rates, 0), np.maximum(usable.sum(1), 1)[:, None, None]
        rates = (rates - rates.sum(2, keepdims=True) / counts) * usable[..., None]
        flat = rates.swapaxes(0, 1).reshape(len(OFFSETS), len(rates), -1)
        products = flat @ flat.swapaxes(1, 2) / counts + FLOW_RATE_ERROR**2 * np.eye(len(rates))
        misfits, fitted = _least_squares(products, [2, 3, 4, 5, 6])
        misfits = np.where(fitted[:, 0] > 0, misfits, _least_squares(products, [4, 5, 6])[0])  # the ground is below
        best = np.where(covered, misfits, np.inf).argmin()
        if misfits[best] > (1 - LEAST_EXPLAINED) * products[best, 0, 0]:
            return None
        likelihoods = (misfits / misfits[best]) ** (-INDEPENDENT_ERRORS / 2)
        # An offset that could not be tried keeps its chance.
        return np.where(covered, likelihoods, np.average(likelihoods[covered], weights=self._chances[covered]))

    def _update(self, likelihoods: np.ndarray | None) -> None:
        if likelihoods is None:
            return
        wandered = gaussian_filter1d(self._chances, WANDER / (OFFSETS[1] - OFFSETS[0]))
        chances = (wandered + SURPRISE * (_OF_A_STREAM + 1 / len(OFFSETS)) / 2) * likelihoods
        self._chances = chances / chances.sum()
        mean = float(self._chances @ OFFSETS)
        if abs(mean - self.offset) > max(NEGLIGIBLE, self.std / math.sqrt(2)):
            self.offset, self.changes = mean, self.changes + 1


def _least_squares(products: np.ndarray, terms: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """The mean square that is left of term 1 when those terms are fitted to it, and their factors."""
    factors = np.linalg.solve(products[:, terms][:, :, terms], products[:, terms, 1:2])[..., 0]
    return products[:, 1, 1] - (factors * products[:, terms, 1]).sum(1), factors


def _turn(rotations: np.ndarray) -> np.ndarray:
    """[..., 3] the rotation vectors of matrices that were interpolated, and so are only nearly orthogonal."""
    sines = (rotations[..., [2, 0, 1], [1, 2, 0]] - rotations[..., [1, 2, 0], [2, 0, 1]]) / 2
    size = np.linalg.norm(sines, axis=-1, keepdims=True) + 1e-12
    return sines / size * np.arctan2(size, (np.trace(rotations, axis1=-2, axis2=-1)[..., None] - 1) / 2)
