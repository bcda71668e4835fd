"""Surveys of the bags that PX4, MAVROS and ArduPilot teams record, with none of their message packages installed."""

import contextlib
import json
import sqlite3
from pathlib import Path

import cv2
import numpy as np
import pytest
from blob_node import BlobDetector
from cameras import encode
from geotagged import FOV, THINGS, degrees, metres, picture
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scipy.spatial.transform import Rotation

from vrf_perception import Settings
from vrf_perception.bags.reading import Bag
from vrf_perception.bags.writing import stamp_at
from vrf_perception.errors import DataError
from vrf_perception.messages import typestore as messages
from vrf_perception.simulation import Flight
from vrf_perception.survey import Supplied, mosaic, survey
from vrf_perception.survey.bag import FlightBag

LAYOUTS = Path(__file__).parents[1] / "layouts"
MAVROS_GIMBAL = """
MSG: mavros_msgs/GimbalDeviceAttitudeStatus
std_msgs/Header header
uint8 target_system
uint8 target_component
uint16 flags
geometry_msgs/Quaternion q
float32 angular_velocity_x
float32 angular_velocity_y
float32 angular_velocity_z
uint32 failure_flags
"""
TRUTH = np.array([thing[:2] for thing in THINGS])
HALF, STEPS = 0.5**0.5, 20
FOXGLOVE, FFMPEG = "foxglove_msgs/msg/CompressedVideo", "ffmpeg_image_transport_msgs/msg/FFMPEGPacket"
POSE, FIX = "geometry_msgs/msg/PoseStamped", "sensor_msgs/msg/NavSatFix"


@pytest.fixture
def record(tmp_path, monkeypatch):
    """Writes (seconds, topic, type, fields) rows with the types of a release of px4_msgs."""
    monkeypatch.setattr(mosaic, "SIDE", 200)
    monkeypatch.delenv("AMENT_PREFIX_PATH", raising=False)

    def write(rows, release="1.18", plugin=StoragePlugin.MCAP):
        store = get_typestore(Stores.EMPTY)
        layouts = (LAYOUTS / f"px4_msgs-{release}.msg").read_text() + "=" * 80 + MAVROS_GIMBAL
        store.register(messages.typestore().fielddefs | get_types_from_msg(layouts, "px4_msgs/msg/Preamble"))
        with monkeypatch.context() as patch, Writer(tmp_path / "bag", version=8, storage_plugin=plugin) as writer:
            patch.setattr(messages, "typestore", lambda: store)
            kinds = {topic: kind for _, topic, kind, _ in rows}
            connections = {topic: writer.add_connection(topic, kind, typestore=store) for topic, kind in kinds.items()}
            for seconds, topic, kind, fields in sorted(rows, key=lambda row: row[0]):
                data = store.serialize_cdr(messages.build(kind, fields), kind)
                writer.write(connections[topic], stamp_at(seconds), data)
        return tmp_path / "bag"

    return write


def north_at(step):
    return 14.0 + step


def video(kind=FOXGLOVE, codec="h264", topic="/cam/foxglove", without=()):
    """A camera that looks straight down, and flies north at 5 m/s."""
    rows = []
    for step, data in encode(codec, (picture(0, north_at(n)) for n in range(STEPS)), key_interval=5, extra="qp=5"):
        header = messages.header(stamp_at(step / 5), "camera")
        fields = {"header": header, "timestamp": header["stamp"], "format": codec, "encoding": codec}
        rows += [] if step in without else [(step / 5, topic, kind, fields | {"data": list(data)})]
    return rows


def px4(epoch=0):
    """The estimator moves its origin by 30 m in mid-flight. The ground is 10 m above that origin."""
    rows = []
    for step in range(-1, STEPS + 1):
        seconds, has_reset = step / 5, step > 12
        stamped = {"timestamp": (stamp_at(seconds) - epoch) // 1000}
        pose = {"pose_frame": 1, "position": [north_at(step), 30 * has_reset, -50], "q": [1, 0, 0, 0]}
        fix = dict(zip(("lat", "lon"), degrees(0, north_at(step)), strict=True)) | {"lat_lon_valid": True}
        below = {"dist_bottom": 40.0, "dist_bottom_valid": True, "dist_bottom_sensor_bitfield": 1}
        for topic, kind, fields in [
            ("out/vehicle_odometry", "VehicleOdometry", pose | {"reset_counter": int(has_reset)}),
            ("in/vehicle_visual_odometry", "VehicleOdometry", {}),
            ("out/vehicle_global_position", "VehicleGlobalPosition", fix),
            ("out/vehicle_local_position_v1", "VehicleLocalPosition", below),
            ("out/gimbal", "GimbalDeviceAttitudeStatus", {"q": [HALF, 0, -HALF, 0], "device_flags": 32}),
        ]:
            rows.append((seconds, f"/fmu/{topic}", f"px4_msgs/msg/{kind}", stamped | fields))
    return rows


def standard(pose_topic, clock_error=0):
    rows = []
    for step in range(-1, STEPS + 1):
        stamped = {"header": messages.header(stamp_at(step / 5 + clock_error), "map")}
        pose = {"position": {"y": north_at(step), "z": 40.0}, "orientation": {"z": HALF, "w": HALF}}
        fix = dict(zip(("latitude", "longitude"), degrees(0, north_at(step)), strict=True))
        rows += [(step / 5, pose_topic, POSE, stamped | {"pose": pose}), (step / 5, "/gps", FIX, stamped | fix)]
    return rows


def places(bag, pitch=None, **settings):
    survey(bag, bag.parent / "out", Settings(**settings), Supplied(FOV, pitch), make_detector=BlobDetector)
    features = json.loads((bag.parent / "out/objects.geojson").read_text())["features"]
    return np.array(sorted(tuple(metres(*each["geometry"]["coordinates"][1::-1])) for each in features))


@pytest.mark.parametrize(
    ("release", "plugin", "epoch", "camera"),
    [
        ("1.14", StoragePlugin.SQLITE3, 0, (FFMPEG, "hevc", "/cam/ffmpeg")),
        ("1.18", StoragePlugin.MCAP, stamp_at(-100), (FOXGLOVE, "h264", "/cam/foxglove")),
    ],
)
def test_px4_with_its_gimbal_and_a_video_topic(record, release, plugin, epoch, camera):
    bag = record(video(*camera) + px4(epoch), release, plugin)
    assert places(bag, gimbal_topic="fmu/out/gimbal") == pytest.approx(TRUTH, abs=0.5)


def test_video_after_a_loss_is_left_out_and_counted(record):
    bag = record(video(messages.COMPRESSED_IMAGE, topic="/cam/compressed", without=(0, 11)) + standard("/pose"))
    flight = FlightBag(bag, Supplied(FOV, 90), Settings())
    assert [round(5 * (frame.stamp % 100)) for frame in flight] == [*range(5, 11), *range(15, 20)]
    assert [(count, "loss" in cause) for cause, count in flight.skipped.items()] == [(3, True)]


def test_a_recording_that_was_cut_off_still_defines_its_types(record):
    (file,) = record(px4()).glob("*.mcap")
    file.write_bytes(file.read_bytes()[:-100])
    with Bag(file) as bag:
        _, _, data = next(bag.messages("/fmu/out/vehicle_odometry"))
        assert bag.decode(data, "px4_msgs/msg/VehicleOdometry").position.tolist() == [13, 0, -50]


def test_a_bag_without_definitions_takes_those_of_the_workspace(record, tmp_path, monkeypatch):
    (file,) = record(video() + px4(), plugin=StoragePlugin.SQLITE3).glob("*.db3")
    with contextlib.closing(sqlite3.connect(file, isolation_level=None)) as database:
        definitions = database.execute("SELECT topic_type, encoded_message_definition FROM message_definitions")
        definitions = [row for row in definitions if row[0].startswith("px4")]
        database.execute("DROP TABLE message_definitions")  # as on Humble
    with pytest.raises(DataError, match=r"no definition of px4_msgs/.*source a workspace"):
        places(file, pitch=90)
    for name, text in definitions:
        (path := tmp_path / f"install/share/{name}.msg").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(tmp_path / "install"))
    assert len(FlightBag(file, Supplied(FOV, 90), Settings()).viewpoints) == STEPS


def test_humbles_range_has_no_variance(record):
    kind = "sensor_msgs/msg/Range"
    with Bag(record([(0, "/range", kind, {"range": 5.0})])) as bag:
        assert bag.decode(next(bag.messages("/range"))[2][:-4], kind).range == 5


def test_mavros_gimbal_and_attitude(record):
    rows = video() + standard("/mavros/local_position/pose")
    for step in range(-1, STEPS + 1):
        stamped = {"header": messages.header(stamp_at(step / 5), "")}
        gimbal = stamped | {"flags": 32, "q": {"y": -HALF, "w": HALF}}
        rows.append((step / 5, "/gimbal", "mavros_msgs/msg/GimbalDeviceAttitudeStatus", gimbal))
        imu = stamped | {"orientation": {"z": HALF, "w": HALF}}
        rows.append((step / 5, "/mavros/imu/data", "sensor_msgs/msg/Imu", imu))
    assert places(record(rows), gimbal_topic="gimbal") == pytest.approx(TRUTH, abs=0.5)


def test_ardupilots_clock_is_not_the_recorders(record):
    bag = record(video() + standard("/ap/pose/filtered", clock_error=-0.6))
    assert places(bag, pitch=90) == pytest.approx(TRUTH, abs=0.5)


def test_of_a_cameras_transports_the_nodes_first_choice_is_taken(record):
    with Bag(record(video()[:1] + video(FFMPEG, topic="/cam/ffmpeg")[:1])) as bag:
        assert bag.image_topic() == "/cam/ffmpeg"


def test_late_stamps_are_corrected_for_every_frame(record):
    flight, delay, rows = Flight(45, fps=7, width=320, height=180, tilt=30), 0.4, []
    for frame in flight:
        stamped = {"header": messages.header(stamp_at(frame.stamp + delay), "camera")}
        fields = stamped | {"format": "jpeg", "data": cv2.imencode(".jpg", frame.bgr)[1]}
        rows.append((frame.stamp + delay, "/cam/compressed", messages.COMPRESSED_IMAGE, fields))
    for seconds in np.arange(-3, 8, 0.05):
        body = flight.body_pose(seconds)
        turn = dict(zip("xyzw", Rotation.from_matrix(body[:3, :3]).as_quat(), strict=True))
        pose = {"position": dict(zip("xyz", body[:3, 3], strict=True)), "orientation": turn}
        rows.append((seconds, "/pose", POSE, {"header": messages.header(stamp_at(seconds), "map"), "pose": pose}))
    fov = np.degrees(2 * np.arctan(160 / flight.camera_matrix[0, 0]))
    recording = FlightBag(record(rows), Supplied(fov, 60), Settings())
    offsets = [frame.viewpoint.stamp - frame.stamp for frame in recording]
    assert offsets == pytest.approx([-delay] * 23, abs=0.05)
