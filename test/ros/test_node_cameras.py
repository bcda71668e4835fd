"""Cameras that start late, restart, flood, stall or send rubbish."""

import contextlib
import os
import statistics
import subprocess
import sys
import threading
import time

import blob_node
import cv2
import pytest
from blob_node import SLOW, SLOW_SECONDS, picture
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from node_probes import PATIENCE, image, status
from raw_frames import image_fields
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import String
from vision_msgs.msg import Detection2DArray

from vrf_perception.ros.client import CameraClient
from vrf_perception.ros.messages import byte_array, make_header
from vrf_perception.ros.tools.peer import Peer
from vrf_perception.ros.tools.process import NodeProcess
from vrf_perception.ros.transport import PROFILE_VARIABLES, middleware
from vrf_perception.ros.transport.losses import RECEIVE_BUFFER_BYTES, kernel_limit
from vrf_perception.ros.transport.profiles import CYCLONE

BOX = (10, 20, 50, 40, (0, 0, 255))
CAMERAS = [
    "fast",
    "slow",
    "dead",
    "restarts",
    "jpeg",
    "rubbish",
    "large",
    "mute",
    "text",
    "loops",
    "lossy",
    "mixed",
    "/rig/sideways",
]


@pytest.fixture(scope="module")
def peer():
    parameters = {"cameras": CAMERAS, "rotation": [0] * (len(CAMERAS) - 1) + [90], "frame_timeout": 0.5}
    with NodeProcess(parameters, command=blob_node.COMMAND) as process, Peer(process) as peer:
        yield peer


def png(bgr):
    data = byte_array(cv2.imencode(".png", bgr)[1])
    return CompressedImage(header=make_header(1, "camera"), format="png", data=data)


def insist(camera, frame):
    """A best-effort frame may be lost while the two ends discover each other."""
    return camera.peer.wait_for(lambda: camera.send(frame) or camera.receive(1), "an answer", PATIENCE)


def found_the_box(answer):
    return answer.detections.xyxy.tolist() == [list(BOX[:4])]


@contextlib.contextmanager
def flooding(camera):
    """Sends ten frames for each that the node can process."""
    done = threading.Event()

    def flood():
        while not done.wait(SLOW_SECONDS / 10):
            camera.send(picture(BOX, order=SLOW))

    camera.connect()
    thread = threading.Thread(target=flood)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        camera.disconnect()


def test_output_does_not_trail_a_camera_ten_times_too_fast_nor_does_it_starve_another(peer):
    fast, slow = CameraClient(peer, "fast"), CameraClient(peer, "slow")
    slow.connect()
    with flooding(fast):
        timings = [fast.receive().timing for _ in range(12)]
        waits = [slow.detect(picture(BOX)).timing.wait_ms for _ in range(5)]
    inference_ms = statistics.median(timing.detect_ms for timing in timings)
    assert statistics.median(timing.age_ms for timing in timings[-6:]) < 3 * inference_ms  # a queue would give 8
    assert timings[-1].dropped > len(timings)
    assert statistics.median(waits) < 2 * inference_ms  # it waits for the frame in progress, and for no other


@pytest.mark.parametrize("reliable", [True, False])
def test_a_silent_publisher_of_the_other_reliability_neither_hides_nor_doubles_frames(peer, reliable):
    with Peer(peer.process) as live, Peer(peer.process) as silent:
        camera = CameraClient(live, "mixed")
        camera.connect(Image, reliable)
        CameraClient(silent, "mixed").connect(Image, not reliable)
        insist(camera, picture(BOX))
        while camera.receive(0.5):
            pass
        assert [camera.detect(picture(BOX), stamp).stamp_ns for stamp in range(1, 21)] == list(range(1, 21))


def test_a_camera_that_restarts_with_another_qos_or_type_is_picked_up_again(peer):
    camera = CameraClient(peer, "restarts")
    for message_type, reliable in ((Image, False), (Image, True), (CompressedImage, False), (Image, True)):
        camera.connect(message_type, reliable)
        assert found_the_box(insist(camera, picture(BOX) if message_type is Image else png(picture(BOX))))


def test_a_crashed_camera_that_is_still_listed_does_not_hide_its_successor(peer):
    with Peer(peer.process) as crashed, Peer(peer.process) as successor:
        CameraClient(crashed, "restarts").connect(Image, reliable=False)
        camera = CameraClient(successor, "restarts")
        assert found_the_box(camera.detect(png(picture(BOX))))


def test_a_camera_with_only_a_compressed_topic_is_found(peer):
    assert found_the_box(CameraClient(peer, "jpeg", "image_raw/compressed").detect(png(picture(BOX))))


@pytest.mark.parametrize("reliable", [True, False])
def test_1080p_and_4k_frames_do_not_vanish_and_the_size_may_change(peer, reliable):
    if not reliable and middleware() == CYCLONE and (kernel_limit() or 0) < RECEIVE_BUFFER_BYTES:
        pytest.skip("on Cyclone, best-effort 4K frames need a larger net.core.rmem_max")
    with Peer(peer.process) as own:
        camera = CameraClient(own, "large")
        camera.connect(Image, reliable)
        insist(camera, picture(BOX))
        for size in ((1920, 1080), (3840, 2160), (1080, 1920), (333, 77)):
            camera.send(picture(BOX, size=size))
            assert found_the_box(camera.receive(PATIENCE))


def test_a_bad_frame_is_counted_reported_once_and_never_answered_with_an_empty_array(peer):
    camera, arrays = CameraClient(peer, "rubbish"), []
    camera.listen(Detection2DArray, "detections", lambda message: arrays.append(message))
    good = image_fields(picture(BOX), "bgr8")[0]
    cut_jpeg = byte_array(cv2.imencode(".jpg", picture(BOX))[1][:-40])
    bad = {
        "frame is truncated": image(good | {"data": bytes(10)}),
        "zero size": image(good | {"height": 0}),
        "unknown encoding 'hsv8'": image(good | {"encoding": "hsv8"}),
        "size limit": image(good | {"width": 100_000, "step": 300_000}),
        "JPEG is corrupt": CompressedImage(format="jpeg", data=cut_jpeg),
    }
    for cause, frame in bad.items():
        for _ in range(2):
            answer = camera.detect(frame)
            assert answer.detections is None and cause in answer.timing.failure
        assert found_the_box(camera.detect(image(good)))
        assert sum("dropped a frame" in line and cause in line for line in peer.process.output.splitlines()) == 1
    peer.wait_for(lambda: len(arrays) >= len(bad), "the good frames' arrays")
    assert [len(array.detections) for array in arrays] == [1] * len(bad)
    values = status(peer, "/rubbish/image_raw", lambda _, values: values["processed"] == "5")[1]
    assert values["failed"] == "10" and "JPEG is corrupt" in values["last_failure"]


def test_silence_is_an_error_that_says_why(peer):
    peer.node.create_publisher(Image, "/elsewhere/image_rect", 1)
    peer.node.create_publisher(String, "/text/image_raw", 1)
    CameraClient(peer, "mute").connect(Image, reliable=False)
    for camera, *words in (
        ("dead", "no publisher on /dead/image_raw", "/elsewhere/image_rect"),
        ("mute", "no frames from the publisher", "it has stalled"),
        ("text", "std_msgs/msg/String"),
    ):
        report, _ = status(peer, f"/{camera}/image_raw", lambda one, _, words=words: words[-1] in one.message)
        assert report.level == DiagnosticStatus.ERROR and words[0] in report.message
        assert "debug_image" not in report.message


def test_a_camera_without_the_profile_that_loses_its_large_frames_is_told_the_cure(peer):
    program = """
import time, rclpy, rclpy.qos
from sensor_msgs.msg import Image
rclpy.init()
node = rclpy.create_node("lossy")
publisher = node.create_publisher(Image, "/lossy/image_raw", rclpy.qos.qos_profile_sensor_data)
for side in [4000, 8] * 1000:
    frame = Image(width=side, height=side, step=3 * side, encoding="bgr8")
    frame.data.frombytes(bytes(3 * side * side))
    publisher.publish(frame)
    time.sleep(0.03)
"""
    environment = os.environ | peer.process.environment
    environment = {name: value for name, value in environment.items() if name not in PROFILE_VARIABLES}
    on_cyclone = middleware() == CYCLONE
    if on_cyclone and (kernel_limit() or 0) > 2**22:
        pytest.skip("on Cyclone the buffer is the node's, and here it is large enough")
    with subprocess.Popen([sys.executable, "-c", program], env=environment) as camera:
        try:
            report, values = status(peer, "/lossy/image_raw", lambda one, _: "some frames are lost" in one.message)
        finally:
            camera.terminate()
    assert report.level == DiagnosticStatus.WARN and int(values["lost"]) > 0
    assert ("rmem_max" in report.message, "fastdds" in report.message) == (on_cyclone, not on_cyclone)


def test_a_healthy_camera_that_has_just_started_raises_no_alarm():
    with NodeProcess({"frame_timeout": 3.0}, command=blob_node.COMMAND) as process, Peer(process) as peer:
        reports = []
        peer.node.create_subscription(DiagnosticArray, "/diagnostics", lambda one: reports.append(one.status[-1]), 10)
        peer.wait_for(lambda: reports and "no publisher" in reports[-1].message, "the first error", PATIENCE)
        camera, seen = CameraClient(peer), len(reports)
        camera.connect(Image, reliable=False)
        later = peer.wait_for(lambda: [one for one in reports[seen:] if "no publisher" not in one.message], "a report")
        assert (later[0].level, later[0].message) == (DiagnosticStatus.WARN, "waiting for the first frame")
        camera.send(picture(BOX))
        _, values = status(peer, "/image_raw", lambda _, values: values["processed"] == "1")
        assert values["lost"] == "0" and "profile" not in process.output


def test_zero_stamps_and_a_looping_bag_are_answered_with_their_own_stamps(peer):
    camera, stamps = CameraClient(peer, "loops"), [5 * 10**9, 9 * 10**9, 10 * 10**9, 5 * 10**9, 0, 0, 0]
    answers = [camera.detect(picture(BOX), stamp) for stamp in stamps]
    assert [answer.stamp_ns for answer in answers] == stamps and all(map(found_the_box, answers))
    assert answers[-1].timing.age_ms != answers[-1].timing.age_ms  # NaN, not fifty years
    assert status(peer, "/loops/image_raw", lambda _, values: values["processed"] == "7")[1]["time_jumps"] == "1"


def test_a_sideways_camera_is_turned_upright_and_its_boxes_stay_in_its_own_pixels(peer):
    answer = CameraClient(peer, "/rig/sideways").detect(picture((10, 20, 30, 90, (0, 0, 255))))
    assert answer.detections.xyxy.tolist() == [[10, 20, 30, 90]]


def test_on_a_gpu_the_cameras_that_are_ready_share_one_batch():
    parameters = {"cameras": ["a", "b", "c"], "device": "cuda"}
    with NodeProcess(parameters, command=blob_node.COMMAND) as process, Peer(process) as peer:
        cameras = [CameraClient(peer, name) for name in "abc"]
        for camera in cameras:
            camera.connect()
        deadline, sizes = time.monotonic() + PATIENCE, set()
        while max(sizes, default=0) < 2 and time.monotonic() < deadline:
            for left, camera in enumerate(cameras, start=1):
                camera.send(picture((left, 20, 50, 40, (0, 0, 255)), order=SLOW))
            answers = [camera.receive() for camera in cameras]
            assert [answer.detections.xyxy[0, 0] for answer in answers] == [1, 2, 3]
            sizes |= {answer.timing.stage_ms[0] for answer in answers}
        assert max(sizes) >= 2
