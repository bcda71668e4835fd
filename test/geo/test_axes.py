"""Cases worked out on paper. The focal length is 1000 px, so at 100 m a metre is 10 px."""

import numpy as np
import pytest

from vrf_perception import Detections
from vrf_perception.geo import Camera, Ground, Locator, Pose, camera_pose
from vrf_perception.geo.geodesy import Anchor
from vrf_perception.geo.rig import from_mavlink_axes, mavlink_gimbal_reference

CAMERA = Camera(np.array([[1000, 0, 1499.5], [0, 1000, 1499.5], [0, 0, 1]]), 3000, 3000)
ABOVE = (10, 20, 100.75)  # 100 m above the middle of a car that stands at z = 0
HALF = np.sqrt(0.5)


def seen(body, mount, right=0, down=0, reference="body", ground=0.0, name="car"):
    """East and north of an object so many pixels from the middle of the picture."""
    box = Detections([np.tile([1500 + right, 1500 + down], 2) + np.array([-5, -5, 5, 5])], [[1]])
    pose = camera_pose(body, mount, reference)
    ((east, north, up),) = Locator([name]).locate(box, 0, CAMERA, pose, Ground(ground)).positions
    assert up == ground
    return pytest.approx((east, north), abs=1e-3)


def mount(roll=0, pitch=90, yaw=0, at=(0, 0, 0)):
    return Pose.from_angles(at, roll, pitch, yaw)


def test_looking_down_while_facing_east_up_in_the_picture_is_east_and_right_is_south():
    body = Pose.from_quaternion(ABOVE, (0, 0, 0, 1))
    assert seen(body, mount()) == (10, 20)
    assert seen(body, mount(), down=-100) == (20, 20)
    assert seen(body, mount(), right=300) == (10, -10)


def test_facing_north_up_is_north_and_right_is_east():
    assert seen(Pose.from_quaternion(ABOVE, (0, 0, HALF, HALF)), mount(), right=300, down=-100) == (40, 30)


def test_a_camera_45_degrees_down_sees_as_far_ahead_as_it_is_high():
    body = Pose.from_angles(ABOVE)
    assert seen(body, mount(pitch=45)) == (110, 20)
    assert seen(body, mount(pitch=45), down=1000) == (10, 20)  # 45° further down
    assert seen(body, mount(pitch=45), right=100) == (110, 20 - 10 * np.sqrt(2))  # a tenth of the slant range
    assert seen(body, mount(pitch=45, yaw=90)) == (10, 120)  # out of the left side


def test_a_fixed_camera_swings_with_the_body():
    assert seen(Pose.from_angles(ABOVE, pitch=45), mount()) == (-90, 20)  # nose down: the belly faces back
    assert seen(Pose.from_angles(ABOVE, roll=45), mount()) == (10, 120)  # right side down: it faces left


def test_an_inverted_camera_is_roll_180():
    assert seen(Pose.from_angles(ABOVE), mount(roll=180), right=300, down=-100) == (0, 50)


def test_a_camera_whose_frames_need_a_quarter_turn_clockwise_is_roll_90():
    """Its picture's left edge becomes the top, so left is ahead."""
    assert seen(Pose.from_angles(ABOVE), mount(roll=90), right=-100) == (20, 20)


def test_the_mount_s_offset_turns_with_the_body():
    assert seen(Pose.from_angles((10, 20, 101.75), yaw=90), mount(at=(2, 1, -1)), down=-100) == (9, 32)


def test_a_stabilised_gimbal_ignores_the_body_s_tilt_but_follows_its_heading():
    body = Pose.from_angles(ABOVE, roll=20, pitch=15, yaw=90)
    assert seen(body, mount(pitch=45), reference="horizon") == (10, 120)
    assert seen(body, mount(pitch=45), reference="world") == (110, 20)


@pytest.mark.parametrize(
    ("flags", "yaw", "expected"),
    [
        (12, 0, (-90, 20)),  # ahead, which is west
        (12, 90, (10, 120)),  # to the right, which is north
        (12 | 16, 0, (10, 120)),  # north
        (12 | 16, 90, (110, 20)),  # east
        (12 | 64, 90, (110, 20)),
        (12 | 16 | 32, 0, (-90, 20)),  # locked, but reported from the vehicle's heading
    ],
)
def test_a_mavlink_gimbal_pitches_down_negative_and_yaws_clockwise(flags, yaw, expected):
    reference = mavlink_gimbal_reference(flags)
    attitude = from_mavlink_axes(Pose.from_angles((0, 0, 0), 0, -45, yaw).rotation, reference)
    body = Pose.from_angles(ABOVE, roll=10, pitch=-20, yaw=180)
    assert seen(body, Pose(rotation=attitude), reference=reference) == expected


def test_the_ground_s_height_and_the_object_s_own_shorten_the_ray():
    assert seen(Pose.from_angles(ABOVE), mount(pitch=45), ground=40) == (70, 20)
    assert seen(Pose.from_angles((0, 0, 100)), mount(pitch=45), name="truck") == (98.5, 0)


def test_latitude_grows_to_the_north_and_longitude_to_the_east():
    """At 60° north on WGS 84, a degree of latitude is 111,412 m and one of longitude 55,800 m."""
    antenna = np.array([5.0, 6.0, 80.0])
    north, east = Anchor(antenna, 60, 10, 80).to_geodetic(antenna + np.array([[0, 111.412, -80], [55.8, 0, -80]]))
    assert north[:2] == pytest.approx((60.001, 10), abs=1e-7)
    assert east[:2] == pytest.approx((60, 10.001), abs=1e-7)
    assert north[2] == pytest.approx(0, abs=0.01)


def test_a_fix_without_altitude_still_gives_latitude_and_longitude():
    ((latitude, longitude, altitude),) = Anchor(np.zeros(3), -33, -70, np.nan).to_geodetic(np.zeros((1, 3)))
    assert (latitude, longitude) == pytest.approx((-33, -70))
    assert np.isnan(altitude)
