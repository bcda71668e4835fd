import numpy as np
import pytest

from vrf_perception.geo import CannotLocate, Pose
from vrf_perception.geo.frames import MAX_FRAMES, FrameTree
from vrf_perception.geo.history import READINGS_KEPT, History, PoseHistory

LEVEL = (0, 0, 0, 1)


def yaw(degrees):
    return 0, 0, np.sin(np.radians(degrees / 2)), np.cos(np.radians(degrees / 2))


def turning(*stamps):
    """10 m/s east, turning at 100°/s through the 180° at which angles wrap."""
    poses = PoseHistory("pose")
    for stamp in stamps:
        poses.add_pose(stamp, (10 * stamp, 0, 50), np.multiply(yaw(175 + 100 * stamp), 1 if stamp else -1))
    return poses


@pytest.mark.parametrize("stamp", [-0.05, 0, 0.03, 0.1, 0.17, 0.28])
def test_a_pose_is_interpolated_or_briefly_extrapolated(stamp):
    pose = turning(0, 0.2, 0.1).at(stamp, timeout=0.1)
    assert np.allclose(pose.position, (10 * stamp, 0, 50))
    assert np.allclose(pose.rotation, Pose.from_angles((0, 0, 0), yaw=175 + 100 * stamp).rotation)


def test_extrapolating_is_less_certain_than_interpolating():
    exact, between, beyond = (turning(0, 0.1, 0.2).at(stamp, 0.25).covariance[5, 5] for stamp in (0.1, 0.15, 0.35))
    assert 0 == exact < between < beyond / 100


@pytest.mark.parametrize(
    ("stamps", "cause"),
    [
        ((), "no pose has arrived"),
        ((0, 0.1), "0.90 s before"),
        ((1.5, 1.6), "0.50 s after"),
        ((0, 0.5, 1.6), "stale"),
        ((0.9,), "too few"),
    ],
)
def test_a_stale_pose_is_refused(stamps, cause):
    with pytest.raises(CannotLocate, match=cause):
        turning(*stamps).at(1.0, timeout=0.25)


@pytest.mark.parametrize(
    ("position", "xyzw"), [((np.nan, 0, 0), LEVEL), ((0, 0, 0), (0, 0, 0, 0)), ((0, 0, 0), (np.nan,) * 4)]
)
def test_an_estimator_that_is_not_ready_gives_no_pose(position, xyzw):
    poses = PoseHistory("pose")
    poses.add_pose(0, position, xyzw)
    with pytest.raises(CannotLocate, match="no pose"):
        poses.at(0, 1)


def test_a_jump_back_in_time_clears_the_history():
    poses = turning(5, 5.1, 0, 0.1)
    assert poses.at(0.05, 0.25).position[0] == pytest.approx(0.5)
    with pytest.raises(CannotLocate, match="stale"):
        poses.at(5.05, 0.25)


@pytest.mark.parametrize(("step", "kept"), [(1, 31), (0.001, READINGS_KEPT)])
def test_history_is_bounded(step, kept):
    history = History("reading")
    for index in range(5000):
        history.add(index * step, index)
    assert len(history.near(0, timeout=1e6, count=5000)) == kept


def test_frames_are_chained_through_static_and_moving_links():
    tree = FrameTree()
    tree.add("/map", "odom", None, (100, 0, 0), yaw(90))
    tree.add("odom", "base_link", 1.0, (0, 0, 50), LEVEL)
    tree.add("odom", "base_link", 1.2, (2, 0, 50), LEVEL)
    tree.add("base_link", "/camera", None, (0, 3, 0), LEVEL)
    assert np.allclose(tree.lookup("map", "camera", 1.1, 0.25).position, (97, 1, 50))
    assert np.allclose(tree.lookup("base_link", "camera", 99, 0.25).position, (0, 3, 0))
    with pytest.raises(CannotLocate, match="stale transform from odom to base_link"):
        tree.lookup("map", "camera", 2, 0.25)


def test_a_tree_whose_root_is_the_vehicle_works():
    tree = FrameTree()
    tree.add("fcu", "world", None, (-20, 10, -50), yaw(-90))  # the vehicle is at (10, 20, 50), facing north
    tree.add("fcu", "camera", None, (1, 0, 0), LEVEL)
    assert np.allclose(tree.lookup("world", "camera", 0, 0.25).position, (10, 21, 50))


def test_unconnected_or_looping_frames_are_refused():
    tree = FrameTree()
    tree.add("a", "b", None, (1, 0, 0), LEVEL)
    tree.add("b", "a", None, (1, 0, 0), LEVEL)
    with pytest.raises(CannotLocate, match="does not connect 'map' to 'a'"):
        tree.lookup("map", "a", 0, 1)


def test_a_flood_of_frames_spares_the_static_ones():
    tree = FrameTree()
    tree.add("base_link", "camera", None, (1, 0, 0), LEVEL)
    for index in range(2 * MAX_FRAMES):
        tree.add("map", f"tag{index}", 0, (0, 0, 0), LEVEL)
    assert "camera" in tree
    assert "tag0" not in tree
