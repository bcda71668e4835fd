"""A camera whose stamps are late, on the rendered flight."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from test_rough_flight import sigmas

from vrf_perception import Settings
from vrf_perception.geo import Camera, CameraRig, CannotLocate, Locator, Vehicle
from vrf_perception.simulation import Flight

FLIGHT = Flight(100, width=480, height=270, tilt=30)
STREAM = "udp://127.0.0.1:5600"  # never opened


@pytest.fixture(scope="module")
def frames():
    return list(FLIGHT)


def fly(frames, delay, body_pose=FLIGHT.body_pose, stamps=None, pose_period=0.03, pose_latency=0, **values):
    """Yields the rig, each frame that it can place, and that frame's targets."""
    rig = CameraRig(Vehicle(Settings(camera_mount=(0.1, 0, -0.1, 0, 60, 0), ground_height=0, **values)))
    rig.calibration = Camera(FLIGHT.camera_matrix, FLIGHT.width, FLIGHT.height)
    locator, now = Locator(FLIGHT.class_names), -3.0
    for index, frame in enumerate(frames):
        while now < frame.stamp + max(delay, 0) - pose_latency:
            body = body_pose(now := now + pose_period)
            rig.vehicle.add_pose(100 + now, body[:3, 3], Rotation.from_matrix(body[:3, :3]).as_quat())
        try:
            view = rig.viewpoint((stamps or {}).get(index, 100 + frame.stamp + delay), bgr=frame.bgr)
        except CannotLocate:
            continue
        yield rig, frame, locator.locate(frame.truth, view.stamp, *view[:3], drift=view.drift)


def errors(frame, targets):
    rows = [frame.truth.track_id.tolist().index(each) for each in targets.tracks.track_id]
    return targets.positions - frame.positions[rows], targets.velocities - frame.velocities[rows]


@pytest.mark.parametrize("delay", [0.1, 0.5, 1.0])
def test_a_streams_delay_is_measured_and_until_then_the_covariances_allow_for_it(frames, delay):
    placed = list(fly(frames, delay, source=STREAM))
    for _, frame, targets in placed:
        positions, velocities = errors(frame, targets)
        assert sigmas(positions, targets.position_covariances).max() < 4, frame.stamp
        assert sigmas(velocities, targets.velocity_covariances).max() < 4, frame.stamp
    assert len(placed) == len(frames) and placed[-1][0].stamp_offset == pytest.approx(-delay, abs=0.04)
    assert np.median(np.linalg.norm(positions, axis=1)) < 0.6  # an offset within 20 ms is not corrected further


@pytest.mark.parametrize(("delay", "values"), [(0.4, {}), (0.1, {"source": STREAM, "stamp_offset": -0.4})])
def test_wrong_stamps_and_a_wrong_stamp_offset_are_corrected(frames, delay, values):
    *_, (rig, _, _) = fly(frames, delay, **values)
    assert rig.stamp_offset == pytest.approx(-delay, abs=0.04)


def test_poses_that_are_slow_and_arrive_late_serve_too(frames):
    placed = list(fly(frames, 0.5, pose_period=0.25, pose_latency=0.35, source=STREAM))
    assert len(placed) > 0.7 * len(frames) and placed[-1][0].stamp_offset == pytest.approx(-0.5, abs=0.04)


def test_right_stamps_are_left_alone(frames):
    assert {rig.stamp_offset for rig, _, _ in fly(frames, 0)} == {0}


def test_pictures_that_match_the_poses_at_no_offset_show_nothing(frames):
    assert {rig.stamp_offset for rig, _, _ in fly(frames, 0, lambda seconds: FLIGHT.body_pose(3 * seconds))} == {0}


def test_stray_stamps_cost_only_their_own_frames(frames):
    placed = list(fly(frames, 0.5, stamps={20: 105.0, 40: 1e6, 60: 50.0}, source=STREAM))
    assert len(placed) >= len(frames) - 3 and placed[-1][0].stamp_offset == pytest.approx(-0.5, abs=0.04)


def test_a_frame_that_may_be_from_either_side_of_a_reset_is_not_placed(frames):
    def jumping(seconds):
        return FLIGHT.body_pose(seconds) + np.eye(4, k=3) * 20 * (seconds > 1)

    stamps = [round(frame.stamp, 1) for _, frame, _ in fly(frames[:25], 0.7, jumping, source=STREAM)]
    assert stamps[:3] == [0, 0.1, 0.2] and not {0.7, 0.8, 0.9, 1.0} & set(stamps) and 2.0 in stamps
