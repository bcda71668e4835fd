"""Recent readings of a sensor, looked up by time."""

import bisect
import math
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import cv2
import numpy as np

from vrf_perception.geo.pose import CannotLocate, Pose
from vrf_perception.stamps import JUMP_SECONDS, Step, Timeline

SECONDS_KEPT = 30.0  # longer than any frame is delayed
READINGS_KEPT = 4000  # bounds the memory of a fast source
MAX_DISTANCE = 1e8  # m from the origin; UTM and Earth-centred coordinates stay under a tenth of this
USUAL_ACCELERATION = np.array([3.0, 3.0, 3.0, 1.0, 1.0, 1.0])  # m/s² and rad/s² that may go unseen between two poses
SLOW_LINK_SECONDS = 10.0  # the longest wait for a slow transform's next value: tf2's default buffer

# A pose has jumped if it is farther from its prediction than the sum of these three, in position or in attitude.
JUMP_FLOOR = np.array([0.3, math.radians(1)])  # m and rad; smaller steps are within a box's own error
JUMP_ACCELERATION = np.array([15.0, 10.0])  # m/s² and rad/s²: a hard manoeuvre
JUMP_SIGMAS = 6.0  # times the RMS of the source's recent prediction errors
NOISE_LEARNING_RATE = 0.1  # per pose
RATE_BASELINE = 0.1  # s; over a shorter time, jitter in the stamps would spoil a rate

_IDENTITY = np.eye(6)
T = TypeVar("T")


class History(Generic[T]):
    """Bounded and ordered by stamp. `name` is what error messages call a reading.

    Attributes:
        rejected: why the latest reading was not kept, if it was not.
    """

    def __init__(self, name: str) -> None:
        self.name, self.rejected = name, ""
        self._timeline = Timeline()
        self._stamps: list[float] = []
        self._readings: list[T] = []
        self._before_jump = self._stamps, self._readings

    def __len__(self) -> int:
        return len(self._stamps)

    def add(self, stamp: float, reading: T) -> None:
        if (index := self._find_place(stamp)) is not None:
            self._insert(index, stamp, reading)

    def near(self, stamp: float, timeout: float, count: int = 1) -> list[tuple[float, T]]:
        """Up to `count` stamps and readings within `timeout` seconds, nearest first. Raises if there is none."""
        return [(self._stamps[index], self._readings[index]) for index in self._nearest(stamp, timeout, count)]

    def _find_place(self, stamp: float) -> int | None:
        """Applies the rule for time. Returns the index for a reading of this stamp, or None if it has one already."""
        step, _ = self._timeline.advance(stamp)
        if step in (Step.GAP, Step.RESTART):
            self._before_jump = self._stamps[:], self._readings[:]
        if step is Step.RESTART:
            self._stamps, self._readings = [], []
        elif step is Step.RETURN:
            self._stamps, self._readings = self._before_jump
        index = bisect.bisect_left(self._stamps, stamp)
        repeated = self._stamps[index : index + 1] == [stamp]
        self.rejected = "its stamp does not advance" if repeated else ""
        return None if repeated else index

    def _insert(self, index: int, stamp: float, reading: T) -> None:
        stamps, readings = self._stamps, self._readings
        stamps.insert(index, stamp)
        readings.insert(index, reading)
        old = max(bisect.bisect_left(stamps, stamps[-1] - SECONDS_KEPT), len(stamps) - READINGS_KEPT)
        del stamps[:old], readings[:old]

    def _nearest(self, stamp: float, timeout: float, count: int) -> list[int]:
        after = bisect.bisect_left(self._stamps, stamp)
        around = range(max(after - count, 0), min(after + count, len(self._stamps)))
        distances = sorted((abs(self._stamps[index] - stamp), index) for index in around)[:count]
        if usable := [index for distance, index in distances if distance <= timeout]:
            return usable
        if self.rejected:
            raise CannotLocate(f"the latest {self.name} is unusable: {self.rejected}")
        if not distances:
            raise CannotLocate(f"no {self.name} has arrived")
        distance, index = distances[0]
        side = "before" if self._stamps[index] < stamp else "after"
        raise CannotLocate(f"stale {self.name}: the nearest is stamped {distance:.2f} s {side} the frame")


class PoseReading(NamedTuple):
    """`resets` is as in `Pose`. `climb` is the sum of the vertical parts of those jumps, in metres."""

    position: Sequence[float]
    xyzw: Sequence[float]
    covariance: np.ndarray | None = None
    resets: int = 0
    climb: float = 0.0


class PoseHistory(History[PoseReading]):
    """Poses as they arrive. A jump between two of them is an estimator's reset, and is never interpolated across."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._resets = 0
        self._rate: np.ndarray | None = None  # m/s and rad/s, before any jump
        self._jump_rate: np.ndarray | None = None  # the latest jump as a rate, in case it was a real change of motion
        self._baseline = 0.0  # the seconds over which `_rate` was measured
        self._noise = np.zeros(2)  # the mean square of the prediction errors

    def add_pose(
        self,
        stamp: float,
        position: Sequence[float],
        xyzw: Sequence[float],
        covariance: np.ndarray | None = None,
        reset: bool = False,
    ) -> None:
        """`reset` is the source's own word that this pose does not continue from the previous one."""
        if problem := pose_problem(position, xyzw):
            self.rejected = problem
            return
        index, reading = self._find_place(stamp), PoseReading(position, xyzw, covariance)
        if index is None or (index < len(self) and not self._fits_between(index, stamp, reading)):
            return
        if not self._stamps:
            self._rate, self._resets = None, self._resets + 1
            self._insert(0, stamp, reading._replace(resets=self._resets))
            return
        previous = self._readings[index - 1]
        resets, climb = previous.resets, previous.climb
        if index == len(self) and (jump := self._jump(stamp, reading, reset)) is not None:
            resets = self._resets = self._resets + 1
            climb += jump[2]
        self._insert(index, stamp, reading._replace(resets=resets, climb=climb))

    def restart(self) -> None:
        """Forgets all poses, since the next ones are in another frame."""
        self._stamps, self._readings, self._timeline = [], [], Timeline()

    def at(self, stamp: float, timeout: float) -> Pose:
        """The pose at `stamp`, with the error of interpolating added to its covariance.

        It is interpolated, or extrapolated if the next pose is still on its way, from a pose within `timeout`.
        """
        stamps, readings = self._stamps, self._readings
        (nearest,) = self._nearest(stamp, timeout, 1)
        ahead = stamp - stamps[nearest]
        if abs(ahead) < 1e-6:
            return _moved(readings[nearest], np.zeros(6), np.zeros(6))
        other = neighbour = nearest + (1 if ahead > 0 else -1)
        if not 0 <= other < len(stamps) or abs(stamps[other] - stamps[nearest]) > 2 * timeout:
            mirrored = stamps[nearest] - ahead  # a baseline as long as the step, so that noise is not magnified
            other = bisect.bisect_right(stamps, mirrored) - 1 if ahead > 0 else bisect.bisect_left(stamps, mirrored)
        if not 0 <= other < len(stamps) or abs(stamps[other] - stamps[nearest]) > max(2 * timeout, JUMP_SECONDS):
            raise CannotLocate(f"one {self.name} alone is near the frame's stamp, too few to interpolate")
        if any(readings[i].resets != readings[nearest].resets for i in (other, neighbour) if 0 <= i < len(stamps)):
            raise CannotLocate(f"the {self.name} jumped at the time of the frame, as when an estimator resets")
        step = _difference(readings[nearest], readings[other]) * ahead / (stamps[other] - stamps[nearest])
        return _moved(readings[nearest], step, USUAL_ACCELERATION * ahead * (stamp - stamps[other]) / 2)

    def at_slow_rate(self, stamp: float) -> Pose:
        """The value of a slowly changing correction: interpolated as tf2 does, or held until the next is overdue.

        Its error is taken to be as large as its latest change.
        """
        (nearest,) = self._nearest(stamp, self.lifetime(0), 1)
        before = max(min(bisect.bisect_right(self._stamps, stamp), len(self) - 1) - 1, 0)
        first, second = self._readings[before], self._readings[min(before + 1, len(self) - 1)]
        change = _difference(first, second)
        if not self._stamps[0] < stamp < self._stamps[-1]:
            return _moved(self._readings[nearest], np.zeros(6), change)
        share = (stamp - self._stamps[before]) / (self._stamps[before + 1] - self._stamps[before])
        return _moved(first, share * change, change / 2)

    @property
    def period(self) -> float:
        """The median of the last few intervals in seconds; 0 until there is one."""
        return float(np.median(np.diff(self._stamps[-6:]))) if len(self) > 1 else 0.0

    @property
    def is_constant(self) -> bool:
        return len(self) > 1 and not any(_difference(self._readings[-1], each).any() for each in self._readings[-4:-1])

    def lifetime(self, timeout: float) -> float:
        """How long after its latest pose the source can still be taken to be publishing."""
        return max(timeout, min(2.5 * self.period, SLOW_LINK_SECONDS))

    def is_live(self, stamp: float, timeout: float) -> bool:
        return bool(self._stamps) and stamp - self._stamps[-1] <= self.lifetime(timeout)

    def _jump(self, stamp: float, reading: PoseReading, reset: bool) -> np.ndarray | None:
        """By how much the newest pose has jumped, or None if it continues the motion before it."""
        last, seconds = self._readings[-1], stamp - self._stamps[-1]
        step = _difference(last, reading)
        jump = step if self._rate is None else step - self._rate * seconds
        if self._rate is not None:
            errors = _sizes(jump)
            if self._jump_rate is not None:
                errors = np.minimum(errors, _sizes(step - self._jump_rate * seconds))
            excess, limit = self._excess(errors, seconds * (seconds + max(self._baseline, RATE_BASELINE)))
            self._noise += NOISE_LEARNING_RATE * (np.minimum(excess, limit) ** 2 - self._noise)
            reset |= bool((excess > limit).any())
        self._jump_rate = step / seconds if reset else None
        if reset:
            return jump
        start = max(bisect.bisect_right(self._stamps, stamp - RATE_BASELINE) - 1, 0)
        if self._readings[start].resets != last.resets:
            start = len(self) - 1
        self._baseline = stamp - self._stamps[start]
        self._rate = (step if start == len(self) - 1 else _difference(self._readings[start], reading)) / self._baseline
        return None

    def _fits_between(self, index: int, stamp: float, reading: PoseReading) -> bool:
        """Whether a late pose lies on the path between its neighbours. If not, its stamp is wrong."""
        if index == 0:
            return False
        before, since, until = self._readings[index - 1], stamp - self._stamps[index - 1], self._stamps[index] - stamp
        expected = _difference(before, self._readings[index]) * since / (since + until)
        excess, limit = self._excess(_sizes(_difference(before, reading) - expected), since * until)
        return bool((excess <= limit).all())

    def _excess(self, errors: np.ndarray, seconds_squared: float) -> tuple[np.ndarray, np.ndarray]:
        """The part of a prediction's errors that no acceleration explains, and the most that noise would."""
        excess = np.maximum(errors - JUMP_ACCELERATION * seconds_squared / 2, 0)
        return excess, JUMP_FLOOR + JUMP_SIGMAS * np.sqrt(self._noise)


def pose_problem(position: Sequence[float], xyzw: Sequence[float]) -> str:
    """Why these numbers are no pose, or nothing if they are one. Estimators send such poses before they are ready."""
    if not math.isfinite(sum(xyzw)) or any(math.isnan(each) for each in position):
        return "it holds NaN"
    if math.hypot(*position) > MAX_DISTANCE:
        return f"its position is {math.hypot(*position):.2g} m from the origin"
    if abs(math.hypot(*xyzw) - 1) > 0.1:
        return f"its quaternion is not normalised: its length is {math.hypot(*xyzw):.2g}"
    return ""


def _difference(first: PoseReading, second: PoseReading) -> np.ndarray:
    """[6] the translation and the rotation vector from one pose to another, in the parent's axes."""
    moves = (b - a for a, b in zip(first.position, second.position, strict=True))
    return np.array([*moves, *_turn_between(first.xyzw, second.xyzw)])


def _turn_between(first: Sequence[float], second: Sequence[float]) -> tuple[float, float, float]:
    """The rotation vector from one quaternion to another.

    It runs for every pose that arrives, and SciPy's quaternion product would take ten times as long.
    """
    (ax, ay, az, aw), (bx, by, bz, bw) = first, second
    x, y = aw * bx - bw * ax + ay * bz - az * by, aw * by - bw * ay + az * bx - ax * bz
    z, w = aw * bz - bw * az + ax * by - ay * bx, aw * bw + ax * bx + ay * by + az * bz
    sine = math.hypot(x, y, z)
    scale = math.copysign(2 * math.atan2(sine, abs(w)) / sine, w) if sine else 0.0
    return scale * x, scale * y, scale * z


def _sizes(step: np.ndarray) -> np.ndarray:
    """[2] the length and the angle of a step."""
    return np.array([math.hypot(*step[:3]), math.hypot(*step[3:])])


def _moved(reading: PoseReading, step: np.ndarray, error: np.ndarray) -> Pose:
    """The pose a `step` on from the reading, with `error` as further standard deviations."""
    turn = np.array(_turn_between((0, 0, 0, 1), reading.xyzw), float)
    rotation = cv2.Rodrigues(step[3:])[0] @ cv2.Rodrigues(turn)[0]  # SciPy's would take most of a lookup's time
    covariance = _IDENTITY * error**2
    if reading.covariance is not None:
        covariance += reading.covariance
    return Pose(step[:3] + reading.position, rotation, covariance, reading.resets)
