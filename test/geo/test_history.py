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
    ("position", "xyzw", "cause"),
    [
        ((np.nan, 0, 0), LEVEL, "NaN"),
        ((0, 0, 0), (np.nan,) * 4, "NaN"),
        ((1e200, 0, 0), LEVEL, "from the origin"),
        ((np.inf, -np.inf, 0), LEVEL, "from the origin"),
        ((0, 0, 0), (0, 0, 0, 2), "not normalised"),
    ],
)
def test_an_impossible_pose_is_dropped_with_its_cause_and_harms_no_other(position, xyzw, cause):
    poses = turning(0, 0.1)
    poses.add_pose(0.15, position, xyzw)
    with pytest.raises(CannotLocate, match=cause):
        poses.at(1, 0.25)
    assert poses.at(0.15, 0.25).position[0] == pytest.approx(1.5)


@pytest.mark.parametrize("stray", [0, 3, 5.15, 900])
def test_one_stray_stamp_loses_and_bends_nothing(stray):
    poses = turning(5, 5.1, 5.2, 5.3)
    poses.add_pose(stray, (54, 0, 50), yaw(715))
    poses.add_pose(5.5, (55, 0, 50), yaw(725))
    assert [poses.at(stamp, 0.25).position[0] for stamp in (5.05, 5.14, 5.4)] == pytest.approx([50.5, 51.4, 54])


def test_poses_with_a_frozen_stamp_do_not_replace_the_true_one():
    poses = turning(0, 0.1)
    poses.add_pose(0.1, (40, 0, 50), LEVEL)
    assert poses.at(0.1, 0.25).position[0] == 1
    with pytest.raises(CannotLocate, match="does not advance"):
        poses.at(1, 0.25)


@pytest.mark.parametrize(("shift", "turn", "told"), [(5, 0, False), (0, 20, False), (0, 0, True)])
def test_a_reset_is_never_interpolated_across(shift, turn, told):
    poses = turning(0, 0.1, 0.2, 0.3)
    for stamp in (0.4, 0.5, 0.6):
        poses.add_pose(stamp, (10 * stamp + shift, 0, 50), yaw(175 + 100 * stamp + turn), reset=told and stamp == 0.4)
    with pytest.raises(CannotLocate, match="jumped"):
        poses.at(0.35, 0.25)
    before, after, later = (poses.at(stamp, 0.25) for stamp in (0.25, 0.45, 0.65))
    assert before.resets != after.resets == later.resets and after.position[0] == pytest.approx(4.5 + shift)


def test_noise_jittery_stamps_and_hard_manoeuvres_are_not_resets():
    random = np.random.default_rng(0)
    for noise, jitter in ((0.5, 0), (0, 0.012), (0, 0)):
        poses = PoseHistory("pose")
        for time in np.arange(0, 20, 1 / 30):
            position = np.array([12 * np.sin(time), 0, 50]) + random.normal(0, noise, 3)
            poses.add_pose(time + random.uniform(-jitter, jitter), position, yaw(60 * np.sin(2 * time)))
        assert poses.at(19.5, 0.25).resets - poses.at(1.5, 0.25).resets <= 1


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


def test_unconnected_frames_are_refused():
    tree = FrameTree()
    tree.add("a", "b", None, (1, 0, 0), LEVEL)
    with pytest.raises(CannotLocate, match="does not connect 'map' to 'a'"):
        tree.lookup("map", "a", 0, 1)


@pytest.mark.parametrize(("parent", "child"), [("base_link", "map"), ("base_link", "odom"), ("tag", "base_link")])
def test_a_loop_or_a_second_parent_is_refused_while_it_lasts_and_no_longer(parent, child):
    tree, refused = FrameTree(), []
    tree.add("map", "odom", None, (100, 0, 0), LEVEL)
    for step in range(40):
        tree.add("odom", "base_link", step / 20, (step, 0, 50), LEVEL)
        if 10 <= step < 16:
            tree.add(parent, child, step / 20, (19, 0, 0), LEVEL)
        try:
            assert tree.lookup("map", "base_link", step / 20, 0.25, "base_link").position[0] == 100 + step
        except CannotLocate:
            refused.append(step)
    assert set(range(10, 16)) <= set(refused) <= set(range(10, 22))


def test_a_slow_correction_is_interpolated_or_held_but_a_slow_vehicle_is_stale():
    tree = FrameTree()
    for second in range(3):
        tree.add("map", "odom", second, (0.2 * second, 0, 0), LEVEL)
        tree.add("base_link", "camera", second, (1, 0, 0), LEVEL)
    tree.add("odom", "base_link", None, (0, 0, 50), LEVEL)
    between, held = (tree.lookup("map", "base_link", stamp, 0.25, "base_link") for stamp in (1.5, 2.9))
    assert (between.position[0], held.position[0], held.covariance[0, 0]) == pytest.approx((0.3, 0.4, 0.04))
    assert tree.lookup("base_link", "camera", 2.9, 0.25).position[0] == 1
    for stamp, body in ((6, "base_link"), (1.5, "odom")):
        with pytest.raises(CannotLocate, match="stale transform from map to odom"):
            tree.lookup("map", body, stamp, 0.25, body)


def test_a_flood_of_frames_spares_the_static_ones():
    tree = FrameTree()
    tree.add("base_link", "camera", None, (1, 0, 0), LEVEL)
    for index in range(2 * MAX_FRAMES):
        tree.add("map", f"tag{index}", 0, (0, 0, 0), LEVEL)
    assert "camera" in tree
    assert "tag0" not in tree
