"""Tracking and geolocation through the running node, on cases worked out on paper.

The focal length is 100 px and the camera is 100 m above the middle of the blob, so looking down a pixel is a metre. The
blob is 30 px right of the middle of the picture and 10 px above it.
"""

import contextlib
import itertools
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from blob_node import COMMAND, picture
from geometry_msgs.msg import PoseStamped, Quaternion, QuaternionStamped, TransformStamped
from node_probes import PATIENCE, status
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, Imu, NavSatFix, NavSatStatus, Range
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection2DArray, Detection3DArray
from visualization_msgs.msg import ImageMarker, Marker, MarkerArray

from vrf_msgs.msg import MapObjectArray, TargetArray
from vrf_perception.media.drawing import short_id
from vrf_perception.ros.client import CameraClient
from vrf_perception.ros.messages import LATCHED_QOS, make_header, nanoseconds
from vrf_perception.ros.tools.demo_player import FlightPlayer, flight_parameters
from vrf_perception.ros.tools.peer import Peer
from vrf_perception.ros.tools.process import NodeProcess
from vrf_perception.simulation import Flight

ROOT = Path(__file__).parents[2]
BLOB = picture((104, 46, 116, 54, (0, 0, 230)))
INFO = CameraInfo(width=160, height=120, k=[100.0, 0.0, 79.5, 0.0, 100.0, 59.5, 0.0, 0.0, 1.0])
DOWN = [0, 0, 0, 0, 90, 0]
HALF = 0.5**0.5
NORTH = Quaternion(z=HALF, w=HALF)
STEP_NS = 10**8


def pose(stamp_ns, frame_id="map", orientation=NORTH, z=100.5):
    message = PoseStamped(header=make_header(stamp_ns, frame_id))
    message.pose.position.x, message.pose.position.y, message.pose.position.z = 1000.0, 2000.0, z
    message.pose.orientation = orientation
    return message


def link(stamp_ns, parent, child, xyz, rotation):
    message = TransformStamped(header=make_header(stamp_ns, parent), child_frame_id=child)
    offset = message.transform.translation
    offset.x, offset.y, offset.z = map(float, xyz)
    message.transform.rotation = rotation
    return TFMessage(transforms=[message])


def place(target):
    return pytest.approx((target.position.x, target.position.y, target.position.z), abs=1e-3)


class Bench:
    """A camera and its vehicle. `feeds` maps each topic to a function that makes its message from a stamp."""

    def __init__(self, peer, namespace="", image_topic="image_raw"):
        self.peer, self.camera = peer, CameraClient(peer, namespace, image_topic)
        self.feeds, self._publishers, self._stamps = {}, {}, itertools.count(100 * STEP_NS, STEP_NS)
        self.targets = self.collect(TargetArray, "targets")

    def collect(self, message_type, topic):
        messages = []
        self.camera.listen(message_type, topic, lambda message: messages.append(message))
        return messages

    def publish(self, topic, message, qos=qos_profile_sensor_data):
        if topic not in self._publishers:
            self._publishers[topic] = self.peer.node.create_publisher(type(message), topic, qos)
        self._publishers[topic].publish(message)

    def frame(self, bgr=BLOB):
        """Sensors run a step ahead of the camera."""
        stamp_ns = next(self._stamps)
        for topic, make in self.feeds.items():
            self.publish(topic, make(stamp_ns + STEP_NS))
        self.camera.detect(bgr, stamp_ns)
        return stamp_ns

    def until(self, condition, what):
        return self.peer.wait_for(lambda: self.frame() and condition(), what, PATIENCE)

    def target(self, condition=lambda target: True):
        def placed():
            return next((array for array in self.targets[-1:] if array.targets and condition(array.targets[0])), None)

        self.targets.clear()
        return self.until(placed, "a target")

    def skip(self, steps):
        next(itertools.islice(self._stamps, steps, None))

    def diagnosis(self, cause):
        self.frame()
        name = f"{self.peer.node.resolve_topic_name(self.camera.image_topic)} geolocation"
        return status(self.peer, name, lambda one, values: cause in one.message)[0]


@contextlib.contextmanager
def node(parameters, *arguments):
    with NodeProcess(parameters, [str(each) for each in arguments], COMMAND) as process, Peer(process) as peer:
        yield peer
        assert "Traceback" not in process.output


def test_tracks_live_on_weak_boxes_outlast_a_late_stamp_and_restart_when_a_bag_loops():
    with node({"tracking": True}) as peer:
        camera, tracks, overlays = CameraClient(peer), [], []
        camera.listen(Detection2DArray, "tracks", lambda message: tracks.append(message))
        camera.listen(ImageMarker, "overlay", lambda message: overlays.append(message))
        weak = picture((104, 46, 116, 54, (0, 0, 50)), (10, 10, 20, 20, (0, 0, 50)))
        frames = [(BLOB, 50), (weak, 51), (picture(), 53), (BLOB, 52), (BLOB, 0), (BLOB, 55), (BLOB, 1)]
        answers = [camera.detect(bgr, step * STEP_NS) for bgr, step in frames]
        peer.wait_for(lambda: len(tracks) == len(overlays) == 7, "tracks", PATIENCE)
    assert [len(answer.detections) for answer in answers] == [1, 0, 0, 1, 1, 1, 1]
    labels = [[short_id(int(each.id)) for each in array.detections] for array in tracks]
    assert labels == [[1], [1], [], [1], [1], [1], [2]]
    assert [array.header for array in tracks] == [answer.timing.header for answer in answers]
    assert [len(overlay.points) for overlay in overlays] == [8, 8, 0, 8, 8, 8, 8]


def test_an_identity_never_names_another_object_after_a_restart_or_in_another_camera():
    identities = []
    for _ in range(2):
        with node({"tracking": True, "cameras": "a,b"}) as peer:
            for bench in (Bench(peer, "a"), Bench(peer, "b")):
                tracks = bench.collect(Detection2DArray, "tracks")
                identities.append(int(bench.until(tracks.copy, "tracks")[0].detections[0].id))
    assert len(set(identities)) == 4 and {short_id(each) for each in identities} == {1}


def test_the_mavros_preset_places_a_target_in_every_output_and_the_example_follows_it():
    with node({"camera_mount": DOWN}, "--params-file", ROOT / "config/mavros.yaml") as peer:
        bench = Bench(peer)
        boxes, markers = bench.collect(Detection3DArray, "detections_3d"), bench.collect(MarkerArray, "markers")
        goals = bench.collect(PoseStamped, "follow/goal")
        bench.feeds = {"camera_info": lambda _: INFO, "mavros/local_position/pose": pose}
        array = bench.target()
        (target,) = array.targets
        assert (array.header.frame_id, array.unplaced, target.class_id, target.has_fix) == ("map", 0, "red", False)
        assert place(target) == (1030, 2010, 0)
        assert bench.diagnosis("without latitude and longitude: nothing publishes /mavros/global").level == b"\x01"

        def fix(stamp_ns):
            message = NavSatFix(
                header=make_header(stamp_ns, "base_link"), latitude=60.0, longitude=10.0, altitude=300.5
            )
            message.status.status = 0
            return message

        bench.feeds["mavros/global_position/global"] = fix
        (target,) = bench.target(lambda target: target.has_fix).targets
        assert (target.latitude, target.longitude) == pytest.approx((60 + 10 / 111412, 10 + 30 / 55800), abs=1e-7)
        assert target.altitude == pytest.approx(200, abs=0.01)
        (box,) = boxes[-1].detections
        assert (box.id, place(box.bbox.center)) == (str(target.id), (1030, 2010, 0.5))
        assert markers[-1].markers[0].action == Marker.DELETEALL
        assert markers[-1].markers[-1].text == f"red#{short_id(target.id)}"

        command = [
            sys.executable,
            ROOT / "examples/follow_target.py",
            "--ros-args",
            "-p",
            "class_id:=red",
            "-p",
            "height:=25",
        ]
        with subprocess.Popen(command, env=os.environ | peer.process.environment) as follower:
            try:
                assert place(bench.until(lambda: goals, "the follower's goal")[0].pose) == (1030, 2010, 25)
            finally:
                follower.kill()

        east = Quaternion(w=1.0)
        bench.feeds["mavros/imu/data"] = lambda stamp_ns: Imu(header=make_header(stamp_ns, ""), orientation=east)
        bench.target(lambda target: place(target) == (1010, 1970, 0))


def test_each_missing_or_bad_input_gives_no_position_and_a_diagnostic():
    with node({"geolocation": True, "pose_topic": "pose", "camera_mount": DOWN}) as peer:
        bench = Bench(peer)
        assert bench.diagnosis("nothing publishes /camera_info").level == b"\x02"

        def refused(cause):
            bench.until(lambda: cause in peer.process.output, cause)
            assert not bench.targets

        bench.feeds["camera_info"] = lambda _: CameraInfo(width=160, height=120)
        refused("nothing publishes /pose")
        bench.feeds["pose"] = pose
        refused("not calibrated")
        bench.feeds["camera_info"] = lambda _: CameraInfo(width=320, height=240, k=INFO.k)
        refused("probably made at another image size")
        bench.feeds["camera_info"] = lambda _: CameraInfo(
            width=320, height=240, k=[200.0, 0.0, 160.0, 0.0, 200.0, 120.0, 0.0, 0.0, 1.0]
        )
        refused("calibration is for 320x240, but frames are 160x120")
        bench.feeds["camera_info"] = lambda _: INFO
        bench.target()

        del bench.feeds["pose"]
        bench.skip(20)
        stale = bench.frame()
        bench.diagnosis("stale pose")
        nose_up = Quaternion(y=-float(np.sin(np.radians(40))), w=float(np.cos(np.radians(40))))
        bench.feeds["pose"] = lambda stamp_ns: pose(stamp_ns, orientation=nose_up)
        bench.until(lambda: nanoseconds(bench.targets[-1].header.stamp) > stale + 5 * STEP_NS, "a placed frame")
        assert stale not in [nanoseconds(array.header.stamp) for array in bench.targets]
        assert (bench.targets[-1].targets, bench.targets[-1].unplaced) == ([], 1)
        assert bench.diagnosis("horizon").level == b"\x01"


OPTICAL_DOWN = Quaternion(x=HALF, y=-HALF, w=0.0)  # x to the right of the body, y backwards, z down


def test_tf_alone_gives_pose_and_mount_and_a_range_finder_the_ground():
    with node({"geolocation": True, "range_topic": "range"}) as peer:
        bench = Bench(peer)
        bench.publish("/tf_static", link(0, "base_link", "camera", (2, 0, 0), OPTICAL_DOWN), LATCHED_QOS)
        bench.publish("camera_info", INFO, LATCHED_QOS)
        echoes = itertools.cycle([50.5, 50.5, 50.5, 47.0, float("inf"), 0.0])
        bench.feeds = {
            "/tf": lambda stamp_ns: link(stamp_ns, "map", "base_link", (1000, 2000, 100.5), NORTH),
            "range": lambda stamp_ns: Range(header=make_header(stamp_ns, ""), max_range=120.0, range=next(echoes)),
        }
        bench.target()
        for _ in range(6):
            bench.frame()
        assert place(bench.target().targets[0]) == (1015, 2007, 50)


def test_a_terrain_is_tied_to_the_world_s_origin_and_a_bad_one_stops_the_node(tmp_path):
    rows = np.indices((1201, 1201))[0]
    np.where(rows > 590, 300, 250).astype(">i2").tofile(tmp_path / "N60E010.hgt")  # it drops 900 m north of the middle
    parameters = {"geolocation": True, "pose_topic": "pose", "camera_mount": DOWN}
    with node(parameters | {"terrain": str(tmp_path / "N60E010.hgt")}) as peer:
        bench = Bench(peer)

        def fix(stamp_ns):
            message = NavSatFix(header=make_header(stamp_ns, ""), latitude=60.518, longitude=10.5, altitude=440.0)
            message.status.status = 0
            return message

        bench.feeds = {"camera_info": lambda _: INFO, "pose": pose, "fix": fix}
        assert place(bench.target(lambda target: target.has_fix).targets[0]) == (1045, 2015, -50)
        status(peer, "/image_raw geolocation", lambda _, values: values.get("ground_source") == "terrain")
    with NodeProcess(parameters | {"terrain": str(tmp_path / "none.tif")}, [], COMMAND) as process:
        assert process.process.wait(PATIENCE) != 0
        assert "none.tif is not a file" in process.output and "Traceback" not in process.output


class DimPlayer(FlightPlayer):
    """The town is too dark for the detector of blobs, which finds only one in the middle."""

    def play(self, bgr, seconds):
        dim = bgr // 13
        dim[175:185, 310:330] = (0, 0, 230)
        return super().play(dim, seconds)


def test_with_default_settings_the_node_finds_a_street_below_take_off():
    flight = Flight(20, fps=5, width=640, height=360, ground_height=-20)
    with node(flight_parameters(flight)) as peer:
        (first,), *_, (last,) = (targets for _, _, targets in DimPlayer(CameraClient(peer), flight))
    assert first.position.z == 0 and first.position_covariance[8] > 15**2
    assert last.position.z == pytest.approx(-20, abs=1) and last.position_covariance[8] < 3**2


def test_the_aerostack2_preset_finds_the_drone_s_own_frames():
    with node({}, "-r", "__ns:=/drone0", "--params-file", ROOT / "config/aerostack2.yaml") as peer:
        bench = Bench(peer, "/drone0", "sensor_measurements/camera/image_raw")
        bench.publish("/tf_static", link(0, "drone0/base_link", "/camera", (0, 0, 0), OPTICAL_DOWN), LATCHED_QOS)
        bench.feeds = {
            "/drone0/sensor_measurements/camera/camera_info": lambda _: INFO,
            "/drone0/self_localization/pose": lambda stamp_ns: pose(stamp_ns, "earth"),
        }
        array = bench.target()
    assert (array.header.frame_id, place(array.targets[0])) == ("earth", (1030, 2010, 0))


def test_two_cameras_share_the_vehicle_and_have_their_own_gimbals():
    parameters = {"geolocation": True, "pose_topic": "pose", "gimbal_topic": "gimbal", "cameras": ["left", "right"]}
    with node(parameters | {"mount_reference": "horizon,world"}) as peer:
        banked = Quaternion(x=HALF * 0.28, y=HALF * 0.28, z=HALF * 0.96, w=HALF * 0.96)  # facing north, rolled 32°
        for name, expected in (("left", (1030, 2010, 0)), ("right", (1010, 1970, 0))):
            bench = Bench(peer, name)
            bench.feeds = {
                f"{name}/camera_info": lambda _: INFO,
                "pose": lambda stamp_ns: pose(stamp_ns, orientation=banked),
                f"{name}/gimbal": lambda stamp_ns: QuaternionStamped(
                    header=make_header(stamp_ns, ""), quaternion=Quaternion(y=HALF, w=HALF)
                ),
            }
            assert place(bench.target().targets[0]) == expected


def test_zero_stamps_are_placed_by_their_arrival_a_frozen_one_is_not_and_a_live_rotation_is_checked():
    with node(
        {"geolocation": True, "pose_topic": "pose", "camera_mount": [0, 0, 0, 0, 70, 0], "pose_timeout": 2}
    ) as peer:
        bench = Bench(peer)

        def frame(stamp_ns):
            bench.publish("camera_info", INFO)
            bench.publish("pose", pose(time.time_ns()))
            return bench.camera.detect(BLOB, stamp_ns)

        assert peer.wait_for(lambda: frame(0) and bench.targets, "targets", PATIENCE)[0].targets
        frozen = time.time_ns()
        peer.wait_for(lambda: frame(frozen) and "stamp does not advance" in peer.process.output, "a refusal", PATIENCE)
        assert (
            status(peer, "/image_raw geolocation", lambda one, _: "does not advance" in one.message)[0].level == b"\x02"
        )
        assert [nanoseconds(array.header.stamp) for array in bench.targets].count(frozen) <= 1
        assert "rolled by 180" in peer.set_parameters({"rotation": 180}).reason


def test_objects_are_latched_shared_by_the_cameras_and_outlast_a_respawn(tmp_path):
    file, latitudes = tmp_path / "card/objects.geojson", []
    parameters = {"geolocation": True, "cameras": "a,b", "pose_topic": "pose", "camera_mount": 2 * DOWN}

    def saved():
        return [feature["properties"] for feature in json.loads(file.read_text())["features"]]

    for _ in range(2):
        with node(parameters | {"objects_file": str(file)}) as peer:
            status(peer, "objects")
            sightings, lists = sum(each["sightings"] for each in saved()), []
            for name in "ab":
                bench = Bench(peer, name)
                bench.publish(f"{name}/camera_info", INFO, LATCHED_QOS)
                fix = {"latitude": 47.0, "longitude": 8.0, "altitude": 500.5, "status": NavSatStatus(status=0)}
                bench.feeds = {"pose": pose, "fix": lambda ns, fix=fix: NavSatFix(header=make_header(ns, ""), **fix)}
                latitudes.append(bench.target(lambda target: target.has_fix).targets[0].latitude)
            peer.wait_for(lambda n=sightings: sum(each["sightings"] for each in saved()) > n + 1, "the file", PATIENCE)
            peer.node.create_subscription(
                MapObjectArray, "objects", lambda message, to=lists: to.append(message), LATCHED_QOS
            )
            peer.wait_for(lists.copy, "the latched list", PATIENCE)
            (found,) = lists[-1].objects
            assert (lists[-1].header.frame_id, found.class_id, found.id) == ("map", "red", saved()[0]["id"])
            assert (found.position.x, found.position.y) == pytest.approx((1030, 2010), abs=0.1)
            assert found.has_fix and found.latitude == pytest.approx(latitudes[0], abs=1e-6)
            assert found.sightings > sightings
    assert [path.name for path in file.parent.iterdir()] == [file.name]


def test_a_file_of_objects_without_a_fix_is_set_aside_and_a_failed_save_is_reported(tmp_path):
    file = tmp_path / "card/objects.geojson"
    file.parent.mkdir()
    row = {
        "id": 1,
        "class": "red",
        "score": 0.9,
        "sightings": 1,
        "radius_m": 1,
        "size_m": 1,
        "last_seen": 0,
        "moving": 0,
    }
    file.write_text(earlier := json.dumps({"features": [{"geometry": None, "properties": row}]}))
    with node({"geolocation": True, "pose_topic": "pose", "camera_mount": DOWN, "objects_file": str(file)}) as peer:
        status(peer, "objects")
        assert file.with_suffix(".1.geojson").read_text() == earlier and not json.loads(file.read_text())["features"]
        file.unlink()
        file.mkdir()
        bench = Bench(peer)
        bench.publish("camera_info", INFO, LATCHED_QOS)
        bench.feeds = {"pose": pose}
        bench.target()
        status(peer, "objects", lambda one, values: "not saved" in one.message and values["listed"] == "1")
        file.rmdir()
        status(peer, "objects", lambda one, values: one.message == "1 objects")
    assert json.loads(file.read_text())["features"][0]["properties"]["position"][:2] == [1030, 2010]
