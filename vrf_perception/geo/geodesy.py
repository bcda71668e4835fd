"""From the world frame to latitude and longitude."""

from typing import NamedTuple

import numpy as np
import pymap3d


class Anchor(NamedTuple):
    """Ties the world frame to the Earth: its point `position` is at this WGS 84 fix, and its y axis points north."""

    position: np.ndarray
    latitude: float
    longitude: float
    altitude: float

    def to_geodetic(self, positions: np.ndarray) -> np.ndarray:
        """[N, 3] latitude, longitude and altitude of world points. A fix without an altitude gives NaN altitudes."""
        if not len(positions):
            return np.zeros((0, 3))
        east, north, up = (positions - self.position).T
        known = np.isfinite(self.altitude)
        origin = self.latitude, self.longitude, self.altitude if known else 0
        return np.column_stack(pymap3d.enu2geodetic(east, north, up, *origin)) * (1, 1, 1 if known else np.nan)
