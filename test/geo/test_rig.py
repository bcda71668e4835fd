"""Telemetry as real autopilots and drivers send it."""

import types

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from vrf_perception import Settings
from vrf_perception.errors import ConfigError
from vrf_perception.geo import Camera, CameraRig, CannotLocate, Pose, Vehicle
from vrf_perception.geo.rig import OPTICAL
from vrf_perception.messages.telemetry import camera_rig

LEVEL = (0, 0, 0, 1)
CAMERA = Camera(np.array([[500, 0, 319.5], [0, 500, 239.5], [0, 0, 1]]), 640, 480)


def rig_on_a_vehicle(**values):
    """The vehicle flies east at 10 m/s from stamp 100 to 110."""
    rig = CameraRig(Vehicle(Settings(**{"geolocation": True, "camera_mount": (0, 0, 0, 0, 90, 0)} | values)))
    rig.calibration = CAMERA
    for stamp in np.arange(100, 110.01, 0.1):
        rig.vehicle.add_pose(stamp, (10 * (stamp - 100), 0, 60), LEVEL)
    return rig


def east_and_std(viewpoint):
    return pytest.approx((viewpoint.pose.position[0], np.sqrt(viewpoint.pose.covariance[0, 0])), abs=0.02)


def test_a_frame_without_a_stamp_is_placed_by_its_arrival_and_is_less_certain():
    assert east_and_std(rig_on_a_vehicle().viewpoint(0, arrival=105)) == (50, np.hypot(0.5, 1))


def test_a_stamp_that_steps_back_is_suspect_until_the_stamps_catch_up():
    rig = rig_on_a_vehicle()
    errors = [np.sqrt(rig.viewpoint(stamp).pose.covariance[0, 0]) for stamp in (105, 105.1, 104.9, 105, 105.4)]
    assert errors == pytest.approx([0.5, 0.5, np.hypot(0.5, 3), np.hypot(0.5, 3), 0.5], abs=0.02)


def test_a_camera_whose_clock_alone_jumps_back_is_refused_but_a_looping_bag_is_not():
    rig = rig_on_a_vehicle()
    rig.viewpoint(109)
    for stamp in (101, 101.1):
        with pytest.raises(CannotLocate, match="jumped back by"):
            rig.viewpoint(stamp)
    rig.vehicle.add_pose(101.2, (7, 0, 60), LEVEL)
    assert east_and_std(rig.viewpoint(101.2)) == (7, 0.5)


@pytest.mark.parametrize("unknown", [0, -1, np.nan, 99999, 1e6])
def test_an_attitude_variance_that_means_unknown_gets_the_default(unknown):
    vehicle = Vehicle(Settings())
    vehicle.add_pose(1, (0, 0, 60), LEVEL, np.diag([4.0, 4, 1e6, unknown, unknown, unknown]))
    assert np.sqrt(vehicle.pose(1).covariance.diagonal()) == pytest.approx([2, 2, 1000, *np.radians([1, 1, 2])])


@pytest.mark.parametrize(
    ("setting", "frame", "expected"),
    [("auto", "base_link", "map"), ("auto", "odom", "odom"), ("home", "base_link", "home"), ("home", "odom", "odom")],
)
def test_a_bodys_name_is_never_a_worlds_and_one_world_never_gets_anothers_name(setting, frame, expected):
    vehicle = Vehicle(Settings(world_frame=setting))
    vehicle.add_pose(1, (0, 0, 60), LEVEL, frame=frame)
    assert vehicle.world_frame == expected


@pytest.mark.parametrize("world", ["map", "/map"])
def test_a_pose_in_another_frame_is_transformed_where_tf_can(world):
    vehicle = Vehicle(Settings(world_frame=world))
    vehicle.add_pose(1, (5, 0, 60), LEVEL, frame="odom")
    before = vehicle.pose(1)
    assert (vehicle.world_frame, before.position[0]) == ("odom", 5)
    vehicle.add_transform("map", "odom", None, (100, 0, 0), LEVEL)
    assert (vehicle.world_frame, vehicle.pose(1).position[0]) == ("map", 105)
    assert vehicle.pose(1).resets != before.resets


def test_a_change_of_frame_is_a_reset_and_no_fix_is_carried_across_it():
    vehicle = Vehicle(Settings())
    vehicle.add_pose(1, (5, 0, 60), LEVEL, frame="odom")
    vehicle.add_fix(1, 60, 10, 80)
    before = vehicle.pose(1).resets
    assert vehicle.anchor(1).latitude == 60
    vehicle.add_pose(1.1, (500, 0, 60), LEVEL, frame="map")
    assert vehicle.pose(1.1).resets != before and vehicle.anchor(1.1) is None


def test_a_vertical_reset_makes_the_ground_as_uncertain():
    vehicle = rig_on_a_vehicle(ground_height=0, ground_std=0).vehicle
    vehicle.add_pose(110.1, (101, 0, 66), LEVEL)
    assert vehicle.ground(110.1).std == pytest.approx(6)


@pytest.mark.parametrize("pitch", [0, 30, 45, 60, 90, 100])
@pytest.mark.parametrize("rotation", [0, 90, 180])
def test_a_tf_frame_with_a_bodys_axes_is_not_taken_for_the_optical_one(pitch, rotation):
    rig, link = rig_on_a_vehicle(camera_mount=(), rotation=rotation), Pose.from_angles((0, 0, 0), 0, pitch, 25)
    optical = link @ Pose.from_angles((0, 0, 0), rotation) @ OPTICAL
    for name, mount in (("camera_link", link), ("camera", optical)):
        rig.vehicle.add_transform("base_link", name, None, (0, 0, 0), Rotation.from_matrix(mount.rotation).as_quat())
    with pytest.raises(CannotLocate, match="'camera_link' is not an optical frame"):
        rig.viewpoint(105, "camera_link")
    if pitch or rotation != 90:  # that one has the very axes of a camera_link that looks down, so it needs the name
        assert rig.viewpoint(105.1, "camera").pose.rotation == pytest.approx(optical.rotation)


@pytest.mark.parametrize(
    ("k", "cause"),
    [
        ([277, 0, 160, 0, 277, 120, 0, 0, 1], "another image size"),
        ([554, 0, 400, 0, 554, 300, 0, 0, 1], "another image size"),
        ([554, 0, 0, 0, 554, 0, 320, 240, 1], "principal point"),
        ([554, 0, 320, 0, 554, 240, 0, 0, 0], "not of the form"),
        ([4.5, 0, 320, 0, 4.5, 240, 0, 0, 1], "cannot be pixels"),
    ],
)
def test_intrinsics_that_no_such_camera_has_are_refused(k, cause):
    region = types.SimpleNamespace(x_offset=0, y_offset=0, width=0, height=0)
    fields = {"d": [], "r": np.eye(3), "distortion_model": "", "binning_x": 0, "binning_y": 0, "roi": region}
    with pytest.raises(CannotLocate, match=cause):
        Camera.from_camera_info(types.SimpleNamespace(width=640, height=480, k=np.array(k, float), **fields))


def test_a_stamp_offset_takes_out_a_delay():
    assert east_and_std(rig_on_a_vehicle(stamp_offset=-0.5).viewpoint(105)) == (45, 0.5)


def test_a_field_of_view_gives_a_camera_of_the_frames_size_with_errors_that_grow_outwards():
    rig = CameraRig(
        rig_on_a_vehicle(camera_fov="auto,90", cameras="a,b", camera_mount=[0, 0, 0, 0, 90, 0] * 2).vehicle, 1
    )
    camera = rig.viewpoint(105, bgr=np.zeros((480, 640, 3), np.uint8)).camera
    assert camera.rays(np.array([[640, 240]]))[0] == pytest.approx([0.5**0.5, 0, 0.5**0.5])
    centre, edge = np.linalg.norm(camera.calibration_errors(np.array([[320, 240], [640, 240]])), axis=(1, 2))
    assert 0 < 3 * centre < edge and CameraRig(rig.vehicle, 0).calibration is None


CALIBRATION = """image_width: 640
image_height: 480
camera_name: narrow_stereo
camera_matrix: {rows: 3, cols: 3, data: [500., 0., 322., 0., 501., 238., 0., 0., 1.]}
distortion_model: plumb_bob
distortion_coefficients: {rows: 1, cols: 5, data: [-0.2, 0.1, 1e-05, 0, 0]}
"""


@pytest.mark.parametrize("saved", [CALIBRATION.encode(), CALIBRATION.replace("\n", "\r\n").encode("utf-8-sig")])
def test_a_calibration_file_stands_in_for_camera_info(tmp_path, saved):
    (tmp_path / "my camera.yaml").write_bytes(saved)
    camera = CameraRig(Vehicle(Settings(camera_calibration=f"file://{tmp_path}/my camera.yaml"))).calibration
    assert (camera.matrix[1, 1], camera.distortion[2], camera.width, camera.focal_std) == (501, 1e-5, 640, 0)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "No such file"),
        ("[", "not a ROS camera"),
        ("a: 1", "not a ROS camera"),
        (CALIBRATION.replace("640", "1920"), "another image size"),
    ],
)
def test_a_bad_calibration_file_is_named(tmp_path, text, cause):
    if text:
        (tmp_path / "ost.yaml").write_text(text)
    with pytest.raises(ConfigError, match=f"ost.yaml.*{cause}"):
        Camera.from_file(tmp_path / "ost.yaml")


@pytest.mark.parametrize("transport", ["", "/compressed", "/ffmpeg", "/foxglove"])
@pytest.mark.parametrize(("name", "focal"), [("image_raw", 500), ("image_rect_color", 450)])
def test_every_transport_of_a_topic_has_its_camera_info_and_rectification(transport, name, focal):
    rig, info_topic = camera_rig(rig_on_a_vehicle().vehicle, 0, f"/down/{name}{transport}")
    rig.calibration = types.SimpleNamespace(
        **{"width": 640, "height": 480, "binning_x": 0, "binning_y": 0, "distortion_model": "plumb_bob"},
        k=CAMERA.matrix,
        d=np.zeros(5),
        r=np.eye(3),
        p=[450, 0, 319.5, 0, 0, 450, 239.5, 0, 0, 0, 1, 0],
        roi=types.SimpleNamespace(x_offset=0, y_offset=0, width=0, height=0),
    )
    assert (info_topic, rig.viewpoint(105).camera.matrix[0, 0]) == ("/down/camera_info", focal)


def test_an_attitude_with_its_own_stamp_replaces_the_older_one_that_mavros_puts_in_the_pose():
    def turning(stamp):
        return Rotation.from_euler("z", 45 * stamp, degrees=True)

    vehicle, latest = Vehicle(Settings()), turning(0).as_quat()
    for tick in range(1, 64):  # positions at 32 Hz, and attitudes at 4
        if tick % 8 == 0:
            vehicle.add_attitude(tick / 32, latest := turning(tick / 32).as_quat())
        vehicle.add_pose(tick / 32, (tick, 0, 60), latest)
    poses = {stamp: vehicle.pose(stamp) for stamp in np.arange(0.5, 1.95, 0.07)}
    for stamp, pose in poses.items():
        assert pose.rotation == pytest.approx(turning(stamp).as_matrix()) and pose.position[0] == pytest.approx(
            32 * stamp
        )
    assert len({pose.resets for pose in poses.values()}) == 1
