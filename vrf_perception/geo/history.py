"""Recent readings of a sensor, looked up by time."""

import bisect
import math
from collections.abc import Sequence
from typing import Generic, TypeVar

import cv2
import numpy as np

from vrf_perception.geo.pose import CannotLocate, Pose

SECONDS_KEPT = 30.0  # longer than any frame is delayed
READINGS_KEPT = 4000  # bounds the memory of a fast source
TIME_JUMP = 1.0  # a stamp more than this far behind the newest means that time started again, as when a bag loops
MAX_ACCELERATION = np.array([3.0, 3.0, 3.0, 1.0, 1.0, 1.0])  # m/s² and rad/s² that may go unseen between two poses

T = TypeVar("T")


class History(Generic[T]):
    """Bounded, ordered by stamp, and cleared when time jumps back. `name` is what error messages call a reading."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._stamps: list[float] = []
        self._readings: list[T] = []

    @property
    def is_empty(self) -> bool:
        return not self._stamps

    def add(self, stamp: float, reading: T) -> None:
        stamps, readings = self._stamps, self._readings
        if stamps and stamp < stamps[-1] - TIME_JUMP:
            stamps.clear()
            readings.clear()
        place = slice(bisect.bisect_left(stamps, stamp), bisect.bisect_right(stamps, stamp))
        stamps[place], readings[place] = [stamp], [reading]
        old = max(bisect.bisect_left(stamps, stamps[-1] - SECONDS_KEPT), len(stamps) - READINGS_KEPT)
        del stamps[:old], readings[:old]

    def near(self, stamp: float, timeout: float, count: int = 1) -> list[tuple[float, T]]:
        """Up to `count` stamps and readings within `timeout` seconds, nearest first. Raises if there is none."""
        return [(self._stamps[index], self._readings[index]) for index in self._nearest(stamp, timeout, count)]

    def _nearest(self, stamp: float, timeout: float, count: int) -> list[int]:
        if not self._stamps:
            raise CannotLocate(f"no {self.name} has arrived")
        after = bisect.bisect_left(self._stamps, stamp)
        around = range(max(after - count, 0), min(after + count, len(self._stamps)))
        distances = sorted((abs(self._stamps[index] - stamp), index) for index in around)[:count]
        distance, index = distances[0]
        if distance > timeout:
            side = "before" if self._stamps[index] < stamp else "after"
            raise CannotLocate(f"stale {self.name}: the nearest is stamped {distance:.2f} s {side} the frame")
        return [index for distance, index in distances if distance <= timeout]


class PoseHistory(History[tuple[Sequence[float], Sequence[float], np.ndarray | None]]):
    """Poses as they arrive. They are only converted when asked for, since most never are."""

    def add_pose(
        self, stamp: float, position: Sequence[float], xyzw: Sequence[float], covariance: np.ndarray | None = None
    ) -> None:
        """Ignores what an estimator sends before it is ready: NaN, or a quaternion that is not a rotation."""
        if is_pose(position, xyzw):
            self.add(stamp, (position, xyzw, covariance))

    def at(self, stamp: float, timeout: float) -> Pose:
        """The pose at `stamp`, with the error of interpolating added to its covariance.

        It is interpolated, or extrapolated if the next pose is still on its way, from a pose within `timeout`.
        """
        stamps = self._stamps
        (nearest,) = self._nearest(stamp, timeout, 1)
        pose, covariance = Pose.from_quaternion(*self._readings[nearest][:2]), self._readings[nearest][2]
        ahead = stamp - stamps[nearest]
        covariance = pose.covariance if covariance is None else covariance
        if abs(ahead) < 1e-6:
            return Pose(pose.position, pose.rotation, covariance)

        other = nearest + (1 if ahead > 0 else -1)
        if not 0 <= other < len(stamps) or abs(stamps[other] - stamps[nearest]) > 2 * timeout:
            mirrored = stamps[nearest] - ahead  # a baseline as long as the step, so that noise is not magnified
            other = bisect.bisect_right(stamps, mirrored) - 1 if ahead > 0 else bisect.bisect_left(stamps, mirrored)
        if not 0 <= other < len(stamps) or abs(stamps[other] - stamps[nearest]) > max(2 * timeout, TIME_JUMP):
            raise CannotLocate(f"one {self.name} alone is near the frame's stamp, too few to interpolate")
        second = Pose.from_quaternion(*self._readings[other][:2])
        share = ahead / (stamps[other] - stamps[nearest])
        turn = cv2.Rodrigues(second.rotation @ pose.rotation.T)[0]
        position = pose.position + share * (second.position - pose.position)
        error = MAX_ACCELERATION * ahead * (stamp - stamps[other]) / 2
        return Pose(position, cv2.Rodrigues(share * turn)[0] @ pose.rotation, covariance + np.diag(error**2))


def is_pose(position: Sequence[float], xyzw: Sequence[float]) -> bool:
    return math.isfinite(sum(position)) and abs(math.hypot(*xyzw) - 1) < 0.1
