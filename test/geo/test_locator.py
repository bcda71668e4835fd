import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from vrf_perception import Detections
from vrf_perception.geo import Camera, CannotLocate, Ground, Locator, Pose, camera_pose
from vrf_perception.tracking import Tracks

CAMERA = Camera(np.array([[1000, 0, 639.5], [0, 1000, 359.5], [0, 0, 1]]), 1280, 720)


def car(x=640, y=360, identity=1, side=10):
    return Detections([[x - side / 2, y - side / 2, x + side / 2, y + side / 2]], [[0.9]], [identity])


def looking(pitch, east=0.0, covariance=None):
    body = Pose(np.array([east, 0, 100.75]), covariance=np.zeros((6, 6)) if covariance is None else covariance)
    return camera_pose(body, Pose.from_angles((0, 0, 0), pitch=pitch))


def locate(tracks, pose, ground=None, stamp=0.0, locator=None):
    return (locator or Locator(["car"])).locate(tracks, stamp, CAMERA, pose, ground or Ground())


@pytest.mark.parametrize(("pitch", "placed"), [(11, 1), (9, 0), (0, 0), (-30, 0)])
def test_a_ray_near_or_above_the_horizon_gives_no_position(pitch, placed):
    assert len(locate(car(), looking(pitch))) == placed


def test_an_uncertain_attitude_keeps_further_from_the_horizon():
    vague = np.diag(np.radians([0, 0, 0, 5, 5, 0]) ** 2)
    assert [len(locate(car(), looking(pitch, covariance=vague))) for pitch in (15, 25)] == [0, 1]


def test_a_camera_under_the_ground_is_refused():
    with pytest.raises(CannotLocate, match="not above the ground"):
        locate(car(), looking(90), Ground(200))


def test_no_objects_give_no_targets():
    assert locate(Detections.empty(1), looking(90)).position_covariances.shape == (0, 3, 3)


@pytest.mark.parametrize("inverted", [False, True])
def test_the_covariance_is_that_of_positions_from_perturbed_poses(inverted):
    random = np.random.default_rng(0)
    mixing = np.diag([0.5, 0.8, 1.0, 0.01, 0.005, 0.02]) @ (np.eye(6) + random.normal(0, 0.3, (6, 6)))
    body, mount = Pose.from_angles((40, -70, 60), 5, -8, 130), Pose.from_angles((20, 5, -3), 0, 50, 20)
    given = body.inverse() if inverted else body

    def target(pose, ground):
        return locate(car(900, 200), camera_pose(pose.inverse() if inverted else pose, mount), ground)

    samples = []
    for error in random.normal(size=(1000, 6)) @ mixing.T:
        shaken = Pose(given.position + error[:3], Rotation.from_rotvec(error[3:]).as_matrix() @ given.rotation)
        samples.append(target(shaken, Ground(random.normal(0, 1))).positions[0])
    (reported,) = target(Pose(given.position, given.rotation, mixing @ mixing.T), Ground(0, 1)).position_covariances
    assert np.allclose(np.linalg.eigvals(np.linalg.solve(reported, np.cov(samples, rowvar=False))), 1, atol=0.15)


def test_an_altitude_error_does_not_move_targets_over_measured_ground():
    pose = looking(45, covariance=np.diag([0, 0, 9.0, 0, 0, 0]))
    fixed, measured = (locate(car(), pose, Ground(measured=flag)).position_covariances[0] for flag in (False, True))
    assert fixed.diagonal() == pytest.approx((9, 0, 0), abs=0.1)
    assert measured.diagonal() == pytest.approx((0, 0, 9), abs=0.1)


def test_a_camera_known_only_by_its_field_of_view_is_less_certain_towards_the_edge():
    nominal = Camera.from_fov(70, 1280, 720)
    rough, exact = (
        Locator(["car"]).locate(car(1200), 0, camera, looking(90), Ground()).position_covariances[0, 1, 1]
        for camera in (nominal, Camera(nominal.matrix, 1280, 720))
    )
    assert rough > exact + 1


def test_a_box_cut_by_the_frame_s_edge_or_only_predicted_is_less_certain():
    def north_error(tracks):
        return np.sqrt(locate(tracks, looking(90)).position_covariances[0, 1, 1])

    whole = car(40, side=40)
    assert north_error(whole) == pytest.approx(0.215, abs=0.001)  # 1.6 px, 0.5 px, and 0.6 of 0.225 m of height
    assert north_error(Tracks(whole.xyxy, whole.scores, whole.track_id, np.array([False]))) > 0.7
    assert north_error(car(20, side=40)) > 1.8


@pytest.mark.parametrize("speed", [0, 8])
def test_velocity_is_over_the_ground_whatever_the_drone_does(speed):
    locator = Locator(["car"])
    for stamp in (0, 0.1, 0.15, 0.4, 0.5, 1.0):
        east = 12 * stamp**2
        targets = locate(
            car(640 - 10 * speed * stamp, 360 + 10 * east), looking(90, east), stamp=stamp, locator=locator
        )
    assert targets.velocities[0] == pytest.approx((0, speed, 0), abs=0.02)
    assert targets.velocity_covariances[0, 0, 0] < 0.5


@pytest.mark.parametrize(("identity", "stamp"), [(2, 10.1), (1, 20), (1, 5)])
def test_velocity_is_unknown_for_a_new_identity_after_a_long_gap_or_when_time_goes_back(identity, stamp):
    locator = Locator(["car"])
    locate(car(), looking(90), stamp=10, locator=locator)
    targets = locate(car(700, identity=identity), looking(90), stamp=stamp, locator=locator)
    assert not targets.velocities.any()
    assert targets.velocity_covariances[0, 0, 0] > 25


def test_a_parked_car_that_slides_out_of_the_picture_stays_still():
    locator = Locator(["car"])
    for stamp in np.arange(0, 1.3, 0.1):
        box = car(y=600 + 100 * stamp, side=45)
        cut = Detections(box.xyxy.clip(0, 720), box.scores, box.track_id)
        targets = locate(cut, looking(90, 10 * stamp), stamp=stamp, locator=locator)
        assert np.abs(targets.velocities).max() < 0.01
    assert cut.xyxy[0, 3] == 720


@pytest.mark.parametrize(("shift", "turn", "count"), [(5, 0, 6), (20, 0, 1), (1.5, 0, 6), (0, 20, 6)])
def test_a_jump_of_the_pose_does_not_set_parked_cars_moving(shift, turn, count):
    xyxy = np.array([[300 + 90 * n, 200 + 30 * n, 360 + 90 * n, 230 + 30 * n] for n in range(count)])
    cars, locator = Detections(xyxy, np.ones((count, 1)), np.arange(count)), Locator(["car"])
    covariance = np.diag([0.5, 0.5, 0.5, *np.radians([1, 1, 2])]) ** 2
    for frame in range(60):
        body = Pose.from_angles((shift * (frame >= 40), 0, 60), yaw=turn * (frame >= 40)).widened(covariance)
        targets = locate(cars, camera_pose(body, Pose.from_angles((0, 0, 0), pitch=90)), None, frame / 10, locator)
        assert np.abs(targets.velocities).max() < 0.5


def test_an_impossible_pose_is_refused_and_leaves_no_trace():
    locator = Locator(["car"])
    locate(car(), looking(90), locator=locator)
    with pytest.raises(CannotLocate, match="impossibly far"):
        locate(car(), looking(90, east=1e200), stamp=0.1, locator=locator)
    assert not locate(car(), looking(90), stamp=0.2, locator=locator).velocities.any()
