import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vrf_perception import Detections
from vrf_perception.media.rotation import rotate, unrotate


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@given(st.integers(0, 30), st.integers(0, 20), st.integers(1, 10), st.integers(1, 10))
def test_a_box_found_in_the_turned_frame_returns_to_its_source_pixels(degrees, left, top, width, height):
    frame = np.zeros((31, 41, 3), np.uint8)
    frame[top : top + height, left : left + width] = 255
    y, x = rotate(frame, degrees)[..., 0].nonzero()
    found = Detections([[x.min(), y.min(), x.max() + 1, y.max() + 1]], [[1.0]])
    assert unrotate(found, degrees, 41, 31).xyxy.tolist() == [[left, top, left + width, top + height]]


def test_rotation_is_clockwise():
    assert rotate(np.array([[1, 2], [3, 4]], np.uint8), 90).tolist() == [[3, 1], [4, 2]]
