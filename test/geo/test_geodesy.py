import math

import numpy as np
import pymap3d
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vrf_perception.geo import Anchor

OFFSETS = st.tuples(st.floats(-50_000, 50_000), st.floats(-50_000, 50_000), st.floats(-3000, 3000))


@given(st.floats(-90, 90), st.floats(-180, 360), st.floats(-400, 9000), st.floats(-math.pi, math.pi), OFFSETS)
def test_a_place_anywhere_on_earth_is_within_a_millimetre_of_pymap3ds(latitude, longitude, altitude, yaw, offset):
    anchor = Anchor(np.array([10.0, -20, 30]), latitude, longitude, altitude, yaw)
    (found,) = anchor.to_geodetic(anchor.position + np.array([offset]))
    expected = pymap3d.enu2ecef(*anchor.enu_from_world @ offset, latitude, longitude, altitude)
    assert pymap3d.geodetic2ecef(*found) == pytest.approx(expected, abs=1e-3) and abs(found[1]) <= 180
