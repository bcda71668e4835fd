"""Finds true north in a world frame that is not aligned with it, such as that of visual odometry."""

import cmath
import math
from collections import deque

import numpy as np
import pymap3d

from vrf_perception.geo.geodesy import Anchor

SPACING = 3.0  # m that the vehicle travels between two fixes that are kept
FIXES_KEPT = 100  # so the latest 300 m count, over which odometry's heading drifts little
FIX_STD = 1.0  # m; a receiver's error drifts by about this much, which more fixes do not average out
MAX_STRETCH = 1.25  # between the two paths; a greater ratio shows that one of them is wrong
SIGMAS = 3.0  # by which the y axis must be off north before that is believed
LEAST_YAW = math.radians(2)  # a smaller angle is within a compass's error


class North:
    """Compares the vehicle's path in the world frame with the path of its fixes.

    The y axis is taken to point north, as REP 103 says, until the two paths show otherwise.
    """

    def __init__(self) -> None:
        self._anchors: deque[Anchor] = deque(maxlen=FIXES_KEPT)
        self._resets = 0
        self._yaw: float | None = 0.0

    def orient(self, anchor: Anchor, resets: int) -> Anchor | None:
        """The anchor with its `yaw`. None while a frame that was not aligned has been reset and not yet measured."""
        if resets != self._resets:
            self._anchors.clear()
            self._resets, self._yaw = resets, 0.0 if self._yaw == 0 else None
        if not self._anchors or math.dist(anchor.position[:2], self._anchors[-1].position[:2]) > SPACING:
            self._anchors.append(anchor)
            self._measure()
        return None if self._yaw is None else anchor._replace(yaw=self._yaw)

    def _measure(self) -> None:
        world = np.array([complex(*each.position[:2]) for each in self._anchors])
        latitudes, longitudes = np.array([(each.latitude, each.longitude) for each in self._anchors]).T
        east, north, _ = pymap3d.geodetic2enu(latitudes, longitudes, 0, latitudes[-1], longitudes[-1], 0)
        earth = east + 1j * north
        if (spread := world.std()) < SPACING:
            return
        turn = np.vdot(world - world.mean(), earth - earth.mean()) / len(world) / spread**2
        if not 1 / MAX_STRETCH < abs(turn) < MAX_STRETCH:
            return
        yaw, std = cmath.phase(turn), max((earth - turn * world).std(), FIX_STD) / spread
        if self._yaw is None or abs(math.remainder(yaw - self._yaw, math.tau)) > (
            std if self._yaw else max(SIGMAS * std, LEAST_YAW)
        ):
            self._yaw = yaw
