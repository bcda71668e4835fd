"""The node with a camera's stream, and with H.264 and H.265 on topics."""

import contextlib
import shutil
import signal
import socket
import time

import blob_node
import cv2
import numpy as np
import pytest
from cameras import HOST, Camera, encode, free_port, number_found, number_in, numbered, rtsp_server
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from node_probes import PATIENCE, parameter, status
from rcl_interfaces.msg import ParameterEvent
from sensor_msgs.msg import CompressedImage

from vrf_perception.ros.client import CameraClient
from vrf_perception.ros.messages import byte_array, make_header, nanoseconds
from vrf_perception.ros.tools.peer import Peer
from vrf_perception.ros.tools.process import NodeProcess

FRAME_NS = 33_000_000
SLOW_NODE = blob_node.command_with(  # a tenth of the rate of a camera at 50 frames/s
    "import time; find = blob_node.BlobDetector.batch;"
    "blob_node.BlobDetector.batch = lambda *arguments: time.sleep(0.2) or find(*arguments)"
)


@contextlib.contextmanager
def node(command=blob_node.COMMAND, **parameters):
    with NodeProcess(parameters, command=command) as process, Peer(process) as peer:
        yield peer


def client_of(peer, namespace=""):
    """A client that knows the classes, without playing a camera."""
    client = CameraClient(peer, namespace)
    client.await_labels()
    return client


def answers(client, count):
    received = [client.receive(PATIENCE) for _ in range(count)]
    assert all(answer and answer.detections is not None for answer in received)
    return received


def change_state(peer, *transitions):
    for transition in transitions:
        request = ChangeState.Request(transition=Transition(id=transition))
        assert peer.call(ChangeState, "/detector/change_state", request).success


def test_each_camera_has_its_stream_and_offers_its_frames():
    ports = free_port(), free_port()
    with (
        node(cameras=["a", "b"], source=[f"udp://{HOST}:{port}" for port in ports]) as peer,
        Camera(ports[0], "h264", "rtp") as first,
        Camera(ports[1], "hevc", "mpegts", (192, 128)) as second,
    ):
        for name, camera, description in (("a", first, "h264 160x96"), ("b", second, "hevc 192x128")):
            client, pictures = client_of(peer, name), []
            client.listen(CompressedImage, "image_raw/compressed", pictures.append)
            picture = peer.wait_for(lambda: pictures[2:], "a compressed frame", PATIENCE)[0]  # noqa: B023
            while (answer := answers(client, 1)[0]).stamp_ns < nanoseconds(picture.header.stamp):
                pass
            number = number_in(cv2.imdecode(np.frombuffer(picture.data, np.uint8), cv2.IMREAD_COLOR))
            assert (answer.timing.header, number_found(answer.detections)) == (picture.header, number)
            assert picture.header.frame_id == f"{name}/camera_optical_frame"
            assert camera.sent[number] < answer.stamp_ns / 1e9 < time.time()
            assert status(peer, f"/{name}/image_raw")[1]["input"].endswith(f"({description})")

        change_state(peer, Transition.TRANSITION_DEACTIVATE)
        deactivated = time.time_ns()
        change_state(peer, Transition.TRANSITION_ACTIVATE)
        while answers(client, 1)[0].stamp_ns < deactivated:
            pass
        assert peer.process.stop(signal.SIGINT) == 0 and "Traceback" not in peer.process.output


def restarts_and_keeps_up(peer, start_camera, name):
    """The camera stops, and comes back with another codec and size."""
    client = client_of(peer)
    for codec, size in (("h264", (160, 96)), ("hevc", (320, 240))):
        with start_camera(codec, size) as camera:
            status(peer, "/image_raw", lambda _, values: f"{codec} {size[0]}x" in values["input"])  # noqa: B023
            peer.wait_for(lambda: len(camera.sent) >= 50, "a second of video", PATIENCE)
            while client.receive(0):
                pass
            newest, older = max(camera.sent.copy()), 0
            while number_found(answers(client, 1)[0].detections) < newest:
                older += 1
        assert older < 15, "a node that queued frames would still have 45 of them to answer"
    silence, values = status(peer, "/image_raw", lambda one, _: one.message.startswith("no frames from"))
    assert name in silence.message and int(values["dropped"]) > 0


def test_over_udp_a_slow_detector_gets_the_newest_frame_and_the_camera_may_restart():
    port = free_port()
    with node(SLOW_NODE, source=f"udp://{HOST}:{port}", frame_timeout=0.5) as peer:
        restarts_and_keeps_up(peer, lambda codec, size: Camera(port, codec, "rtp", size), f"udp://{HOST}:{port}")


@pytest.mark.skipif(not shutil.which("mediamtx"), reason="the RTSP server mediamtx is not on the path")
def test_over_rtsp_a_slow_detector_gets_the_newest_frame_and_the_server_may_restart(tmp_path):
    port = free_port(socket.SOCK_STREAM)

    @contextlib.contextmanager
    def start_camera(codec, size):
        with rtsp_server(tmp_path, port) as url, Camera(url, codec, size=size) as camera:
            yield camera

    with node(SLOW_NODE, source=f"rtsp://pilot:s3cret@{HOST}:{port}/camera", frame_timeout=0.5) as peer:
        restarts_and_keeps_up(peer, start_camera, f"rtsp://***@{HOST}:{port}/camera")
        assert "s3cret" not in peer.process.output and "Warning:" not in peer.process.output


def test_a_password_reaches_no_log_diagnostic_or_parameter():
    with socket.socket() as closed:
        closed.bind((HOST, 0))
        url = f"rtsp://pilot:s3cret@{HOST}:{closed.getsockname()[1]}/main?token=s3cret"
        with node(source=url, frame_timeout=0.1) as peer:
            events, shown = [], url.replace("pilot:s3cret", "***").replace("token=s3cret", "***")
            peer.node.create_subscription(ParameterEvent, "/parameter_events", events.append, 100)
            seen = [status(peer, "/image_raw", lambda one, _: f"{shown}: the connection is refused" in one.message)]
            assert parameter(peer, "source") == shown
            assert peer.set_parameters({"source": shown}).successful, "as `ros2 param load` of a dump does"
            seen.append(peer.set_parameters({"source": url + "2"}))
            assert not seen[-1].successful

            change_state(peer, Transition.TRANSITION_DEACTIVATE, Transition.TRANSITION_CLEANUP)
            assert peer.set_parameters({"source": [url.replace("main", "spare")]}).successful
            peer.wait_for(lambda: "spare" in str(events), "the event", PATIENCE)
            change_state(peer, Transition.TRANSITION_CONFIGURE, Transition.TRANSITION_ACTIVATE)
            seen.append(status(peer, "/image_raw", lambda one, _: "spare" in one.message))
            assert "s3cret" not in f"{seen} {events} {parameter(peer, 'source')} {peer.process.output}"


def test_an_argument_that_ros_cannot_parse_shows_no_password():
    with NodeProcess(arguments=["-p", f"source=rtsp://pilot:s3cret@{HOST}/"], command=blob_node.COMMAND) as process:
        assert process.process.wait(PATIENCE) == 2
        assert "source:=***" in process.output and "s3cret" not in process.output


def video_message(kind, codec, index, data):
    header = make_header((1 + index) * FRAME_NS, f"frame {index}")
    if kind == "FFMPEGPacket":
        message_type = pytest.importorskip(
            "ffmpeg_image_transport_msgs.msg", reason="`make test` builds it"
        ).FFMPEGPacket
        return message_type(header=header, encoding=f"{codec};yuv420p;bgr8;bgr8", data=byte_array(data))
    fields = {"format": codec.replace("hevc", "h265"), "data": byte_array(data)}
    if kind == "CompressedVideo":
        message_type = pytest.importorskip("foxglove_msgs.msg", reason="`make test` builds it").CompressedVideo
        return message_type(timestamp=header.stamp, frame_id=header.frame_id, **fields)
    return CompressedImage(header=header, **fields)


@contextlib.contextmanager
def publishing(peer, message_type, topic):
    publisher = peer.node.create_publisher(message_type, topic, 100)
    peer.wait_for(publisher.get_subscription_count, f"the node to subscribe to {topic}", PATIENCE)
    yield publisher
    peer.destroy(peer.node.destroy_publisher, publisher)


@pytest.fixture(scope="module")
def topic_client():
    with node() as peer:
        yield client_of(peer)


@pytest.mark.parametrize("codec", ["h264", "hevc"])
@pytest.mark.parametrize(
    ("kind", "suffix"), [("FFMPEGPacket", "/ffmpeg"), ("CompressedVideo", "/foxglove"), ("CompressedImage", "")]
)
def test_a_burst_of_packets_is_decoded_and_a_loss_waits_for_the_key_frame(topic_client, kind, suffix, codec):
    packets = encode(codec, map(numbered, range(1, 41)), key_interval=20)
    messages, answered = [video_message(kind, codec, *packet) for packet in packets], []
    with publishing(topic_client.peer, type(messages[0]), f"/image_raw{suffix}") as publisher:
        for burst in (messages[:10], messages[11:]):
            for message in burst:
                publisher.publish(message)
            while messages.index(burst[-1]) not in answered:
                (answer,) = answers(topic_client, 1)
                answered.append(index := number_found(answer.detections) - 1)
                assert answer.timing.header == make_header((1 + index) * FRAME_NS, f"frame {index}")
    assert not set(answered) & set(range(10, 20))


def test_reordered_pictures_keep_their_own_headers_and_losses_are_shown(topic_client):
    packets = encode("h264", map(numbered, range(1, 41)), key_interval=20, extra="bframes=2:b-adapt=0")
    assert [index for index, _ in packets] != sorted(index for index, _ in packets)
    with publishing(topic_client.peer, CompressedImage, "/image_raw/compressed") as publisher:
        for packet in packets[:7] + packets[10:]:
            publisher.publish(video_message("CompressedImage", "h264", *packet))
            time.sleep(0.005)
        number = 0
        while number < 37:
            (answer,) = answers(topic_client, 1)
            number = number_found(answer.detections)
            assert answer.stamp_ns == number * FRAME_NS
        _, values = status(topic_client.peer, "/image_raw", lambda one, _: "packets were lost" in one.message)
    assert int(values["lost"]) >= 10


def test_a_missing_package_and_a_missing_pyav_are_one_line_each(tmp_path, monkeypatch):
    message = video_message("CompressedVideo", "h264", 0, b"\0\0\1")
    for module in ("av", "foxglove_msgs"):
        (tmp_path / f"{module}.py").write_text(f"raise ImportError('No module named {module}')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    with node(frame_timeout=0.1) as peer:
        publisher = peer.node.create_publisher(type(message), "/image_raw", 1)
        status(peer, "/image_raw", lambda one, _: "apt install ros-" in one.message and "foxglove-msgs" in one.message)
        peer.destroy(peer.node.destroy_publisher, publisher)
        answer = CameraClient(peer).detect(video_message("CompressedImage", "h264", 0, b"\0\0\1"))
        assert answer.timing.failure.startswith("video needs PyAV") and "Traceback" not in peer.process.output
