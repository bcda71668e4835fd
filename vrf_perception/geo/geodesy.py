"""From the world frame to latitude and longitude."""

from typing import NamedTuple

import numpy as np
import pymap3d

from vrf_perception.geo.pose import Pose


class Anchor(NamedTuple):
    """Ties the world frame to the Earth: its point `position` is at this WGS 84 fix.

    Attributes:
        yaw: radians anticlockwise from east to the world's x axis.
    """

    position: np.ndarray
    latitude: float
    longitude: float
    altitude: float
    yaw: float = 0.0

    @property
    def enu_from_world(self) -> np.ndarray:
        return Pose.from_angles((0, 0, 0), yaw=np.degrees(self.yaw)).rotation if self.yaw else np.eye(3)

    def to_geodetic(self, positions: np.ndarray) -> np.ndarray:
        """[N, 3] latitude, longitude and altitude of world points. A fix without an altitude gives NaN altitudes."""
        if not len(positions):
            return np.zeros((0, 3))
        east, north, up = self.enu_from_world @ (positions - self.position).T
        known = np.isfinite(self.altitude)
        origin = self.latitude, self.longitude, self.altitude if known else 0
        return np.column_stack(pymap3d.enu2geodetic(east, north, up, *origin)) * (1, 1, 1 if known else np.nan)
