"""From the world frame to latitude and longitude."""

from collections.abc import Sequence

import numpy as np
import pymap3d


def to_geodetic(positions: np.ndarray, antenna: np.ndarray, fix: Sequence[float]) -> np.ndarray:
    """[N, 3] WGS 84 latitude, longitude and altitude, given that the world point `antenna` is at `fix`.

    The world's y axis must point to true north. A fix without an altitude gives NaN altitudes.
    """
    if not len(positions):
        return np.zeros((0, 3))
    east, north, up = (positions - antenna).T
    latitude, longitude, altitude = fix
    known = np.isfinite(altitude)
    geodetic = np.column_stack(pymap3d.enu2geodetic(east, north, up, latitude, longitude, altitude if known else 0))
    return geodetic * (1, 1, 1 if known else np.nan)
