from types import SimpleNamespace

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest

from vrf_perception.geo import Camera, CannotLocate, Pose


def info(roi=(0, 0, 0, 0), **changes):
    fields = {
        "width": 1280,
        "height": 720,
        "k": [800.0, 0, 639.5, 0, 820, 359.5, 0, 0, 1],
        "p": [500.0, 0, 599.5, -50, 0, 500, 299.5, 0, 0, 0, 1, 0],
        "r": np.eye(3).ravel(),
        "d": [],
        "distortion_model": "plumb_bob",
        "binning_x": 0,
        "binning_y": 0,
        "roi": SimpleNamespace(**dict(zip(("x_offset", "y_offset", "width", "height"), roi, strict=True))),
    }
    return SimpleNamespace(**fields | changes)


def slope(camera, x, y):
    ((right, down, forward),) = camera.rays([[x, y]])
    return pytest.approx((right / forward, down / forward), abs=1e-5)


@hypothesis.given(st.floats(-0.9, 0.9), st.floats(-0.5, 0.5))
def test_a_wide_lens_is_undone(x, y):
    k1, k2, p1, p2, squared = -0.3, 0.08, 0.002, -0.001, x * x + y * y
    radial = 1 + k1 * squared + k2 * squared**2
    bent_x = x * radial + 2 * p1 * x * y + p2 * (squared + 2 * x * x)
    bent_y = y * radial + p1 * (squared + 2 * y * y) + 2 * p2 * x * y
    assert slope(Camera.from_camera_info(info(d=[k1, k2, p1, p2, 0])), 640 + 800 * bent_x, 360 + 820 * bent_y) == (x, y)


@pytest.mark.parametrize(("d", "k1"), [([], 0), ([0.0] * 4, 0), ([0.1, 0, 0, 0], 0.1), ([0.1, 0, 0, 0, 0], 0.1)])
def test_a_fisheye_maps_angles_even_when_its_coefficients_are_zero(d, k1):
    camera = Camera.from_camera_info(info(distortion_model="equidistant", d=d))
    assert slope(camera, 640 + 800 * 0.7 * (1 + k1 * 0.49), 360) == (np.tan(0.7), 0)


def test_a_pixel_that_the_distortion_model_cannot_reach_has_no_ray():
    rays = Camera.from_camera_info(info(d=[-0.6, 0, 0, 0, 0])).rays([[700, 400], [1280, 720]])
    assert np.isnan(rays).any(1).tolist() == [False, True]


def test_a_rectified_picture_uses_p_and_r_and_no_distortion():
    assert slope(Camera.from_camera_info(info(d=[-0.3, 0, 0, 0, 0]), rectified=True), 850, 300) == (0.5, 0)
    turned = info(r=Pose.from_angles((0, 0, 0), pitch=45).rotation.ravel())  # the raw axis lies 45° to the right
    assert slope(Camera.from_camera_info(turned, rectified=True), 1100, 300) == (0, 0)


def test_binning_and_a_region_of_interest_apply():
    camera = Camera.from_camera_info(info(roi=(240, 160, 800, 400), binning_x=2, binning_y=4))
    assert (camera.width, camera.height) == (400, 100)
    assert slope(camera, 200, 50) == (0, 0)
    assert slope(camera, 400, 100) == (400 / 800, 200 / 820)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"k": [0.0] * 9}, "not calibrated"),
        ({"k": np.eye(3).ravel()}, "not calibrated"),
        ({"k": [np.nan] * 9}, "not calibrated"),
        ({"distortion_model": "double_sphere", "d": [0.1, 0.5]}, "double_sphere"),
        ({"d": [0.1, 0.5, 0.1]}, "3 coefficients"),
    ],
)
def test_an_unusable_calibration_is_refused(changes, cause):
    with pytest.raises(CannotLocate, match=cause):
        Camera.from_camera_info(info(**changes))
