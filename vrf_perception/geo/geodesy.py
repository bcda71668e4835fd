"""From the world frame to latitude and longitude."""

import math
from typing import NamedTuple

import numpy as np

from vrf_perception.geo.pose import turn_about_z

EQUATORIAL_RADIUS, POLAR_RADIUS = 6_378_137.0, 6_356_752.314245  # m, of WGS 84
_ECCENTRICITY_SQUARED = 1 - (POLAR_RADIUS / EQUATORIAL_RADIUS) ** 2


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
        return turn_about_z(self.yaw)

    def to_geodetic(self, positions: np.ndarray) -> np.ndarray:
        """[N, 3] latitude, longitude and altitude of world points. A fix without an altitude gives NaN altitudes."""
        known = math.isfinite(self.altitude)
        altitude = self.altitude if known else 0.0
        sin, cos = math.sin(math.radians(self.latitude)), math.cos(math.radians(self.latitude))
        # Earth-centred axes, turned so that x is under the anchor's meridian.
        normal = EQUATORIAL_RADIUS / math.sqrt(1 - _ECCENTRICITY_SQUARED * sin**2)
        origin = (normal + altitude) * cos, 0, (normal * (1 - _ECCENTRICITY_SQUARED) + altitude) * sin
        from_enu = np.array([[0, -sin, cos], [1, 0, 0], [0, cos, sin]])
        x, y, z = ((positions - self.position) @ (from_enu @ self.enu_from_world).T + origin).T
        geodetic = np.empty((len(positions), 3))
        geodetic[:, 0], geodetic[:, 2] = _latitude_and_altitude(np.hypot(x, y), z)
        geodetic[:, 1] = (self.longitude + np.degrees(np.arctan2(y, x)) + 180) % 360 - 180
        if not known:
            geodetic[:, 2] = np.nan
        return geodetic


def _latitude_and_altitude(from_axis: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Bowring's formula, which is exact to a millimetre where aircraft fly. pymap3d's takes five times as long."""
    parametric = np.arctan2(z * EQUATORIAL_RADIUS, from_axis * POLAR_RADIUS)
    rise = z + _ECCENTRICITY_SQUARED * EQUATORIAL_RADIUS**2 / POLAR_RADIUS * np.sin(parametric) ** 3
    latitude = np.arctan2(rise, from_axis - _ECCENTRICITY_SQUARED * EQUATORIAL_RADIUS * np.cos(parametric) ** 3)
    sin = np.sin(latitude)
    surface = EQUATORIAL_RADIUS * np.sqrt(1 - _ECCENTRICITY_SQUARED * sin**2)
    return np.degrees(latitude), from_axis * np.cos(latitude) + z * sin - surface
