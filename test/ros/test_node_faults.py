"""Bad settings, failing inference, and stopping."""

import re
import signal
import subprocess
import sys
from pathlib import Path

import blob_node
import psutil
import pytest
from blob_node import FATAL_FAULT, FAULT, picture
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from node_probes import PATIENCE, own_lines, status

from vrf_perception.ros.client import CameraClient, running_node
from vrf_perception.ros.main import EXIT_BAD_CONFIGURATION, EXIT_FAULT
from vrf_perception.ros.tools.peer import Peer
from vrf_perception.ros.tools.process import NodeError, NodeProcess

BOX = (10, 20, 50, 40, (0, 0, 255))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("model:=yolo", "unknown model 'yolo'"),
        ("resolution:=9", "resolution must be from 64 to 4096"),
        ("threshold:=high", "threshold must be a number"),
        ("image_topic:=my-camera", "image_topic must be a ROS name"),
        ("cameras:=[a,/a]", "one camera twice"),
        ("cameras:=a,b image_topic:=/image", "must be relative"),
    ],
)
def test_bad_configuration_is_one_clear_line_and_a_non_zero_exit(arguments, words):
    arguments = [word for argument in arguments.split() for word in ("-p", argument)]
    with NodeProcess(arguments=arguments, command=blob_node.COMMAND) as node:
        assert node.process.wait(PATIENCE) == EXIT_BAD_CONFIGURATION
        assert words in node.output and len(own_lines(node)) == 1


def test_a_missing_ros_package_is_one_line_that_points_to_the_doctor():
    program = "import sys; sys.modules['vision_msgs.msg'] = None; import vrf_perception.ros.__main__"
    with NodeProcess(command=[sys.executable, "-c", program]) as node:
        assert node.process.wait(PATIENCE) == EXIT_BAD_CONFIGURATION
        assert "vision_msgs" in node.output and "vrf doctor" in node.output and len(own_lines(node)) == 1


def test_a_client_reports_why_its_node_exited():
    with (
        pytest.raises(NodeError, match="exited with 2: this detector cannot be built"),
        running_node({"weights": "1e3"}, command=blob_node.COMMAND) as camera,
    ):
        camera.detect(picture())


def test_an_inference_fault_is_not_published_and_the_detector_is_rebuilt():
    with running_node(command=blob_node.COMMAND) as camera:
        camera.peer.set_parameters({"threshold": 0.1})
        for _ in range(4):
            answer = camera.detect(picture(BOX, order=FAULT))
            assert answer.detections is None and "out of memory" in answer.timing.failure
            assert len(camera.detect(picture((*BOX[:4], (0, 0, 51)))).detections) == 1  # the threshold has survived
        assert status(camera.peer, "model")[1]["rebuilds"] == "4"


@pytest.mark.parametrize("orders", [[FATAL_FAULT], [FAULT] * 3], ids=["cannot rebuild", "rebuilding does not help"])
def test_a_detector_that_stays_broken_ends_the_process_so_that_it_is_respawned(orders):
    with running_node(command=blob_node.COMMAND) as camera:
        for order in orders[:-1]:
            camera.detect(picture(order=order))
        camera.send(picture(order=orders[-1]))
        node = camera.peer.process
        assert node.process.wait(PATIENCE) == EXIT_FAULT
        assert "the detector cannot go on" in node.output and "Traceback" not in node.output


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_in_mid_frame_exits_with_0_and_leaves_no_traceback_or_shared_memory(number):
    with running_node(command=blob_node.COMMAND) as camera:
        camera.detect(picture(BOX))
        camera.send(picture(BOX, order=blob_node.SLOW))
        node = camera.peer.process
        files = psutil.Process(node.process.pid).open_files()
        segments = [Path(file.path) for file in files if re.fullmatch(r"/dev/shm/fast\w+_[0-9a-f]{16}_el", file.path)]
        node.process.send_signal(number)  # twice: from the terminal, and from launch
        assert node.stop(number) == 0
        assert "Traceback" not in node.output and "ERROR" not in node.output
        assert not any(segment.exists() for segment in segments)


def test_a_node_does_not_outlive_the_program_that_started_it():
    program = (
        "import sys; from vrf_perception.ros.tools.process import NodeProcess\n"
        "node = NodeProcess(command=sys.argv[1:]); print(node.process.pid, flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, *blob_node.COMMAND], **pipes) as parent:
        node = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    assert psutil.wait_procs([node], PATIENCE)[1] == [] or node.status() == psutil.STATUS_ZOMBIE


def test_inference_that_never_returns_ends_the_process_and_until_then_the_node_can_be_deactivated():
    shorter = "from vrf_perception.live import recovery; recovery.MIN_HANG_SECONDS = 4"
    shorter += "; from vrf_perception.ros import main; main.GRACE_SECONDS = 0.5"
    with running_node({"frame_timeout": 0.1}, command=blob_node.command_with(shorter)) as camera:
        camera.detect(picture(BOX))
        camera.send(picture(order=blob_node.HANG))
        node = camera.peer.process
        camera.peer.wait_for(lambda: "hanging" in node.output, "the hang")
        request = ChangeState.Request(transition=Transition(id=Transition.TRANSITION_DEACTIVATE))
        assert camera.peer.call(ChangeState, "/detector/change_state", request).success
        assert node.process.wait(PATIENCE) == EXIT_FAULT and "the detector has hung" in node.output


@pytest.mark.parametrize("slow", ["rebuild", "new size"])
def test_a_build_that_takes_longer_than_any_frame_may_is_no_hang(slow):
    """A frame may take 1 s. A rebuild, which is as slow as the first build, or a new size takes 2 s."""
    setup = "import time; from vrf_perception.live import recovery; recovery.MIN_HANG_SECONDS = 1; "
    if slow == "rebuild":
        setup += "recovery.FIRST_FRAME_FACTOR = 1; build = blob_node.BlobDetector.__init__; "
        setup += "blob_node.BlobDetector.__init__ = lambda *a, **k: time.sleep(2) or build(*a, **k)"
    else:
        setup += "recovery.FIRST_FRAME_FACTOR = 60; blob_node.SLOW_SECONDS = 2"
    with running_node({"frame_timeout": 0.1}, command=blob_node.command_with(setup)) as camera:
        camera.detect(picture(BOX))
        camera.detect(picture(order=FAULT) if slow == "rebuild" else picture(size=(80, 60), order=blob_node.SLOW))
        assert len(camera.detect(picture(BOX, size=(90, 60))).detections) == 1
        assert "has hung" not in camera.peer.process.output


def test_a_hang_that_holds_the_gil_ends_the_process_too():
    hang = "blob_node.BlobDetector.batch = lambda *_: __import__('ctypes').PyDLL(None).sleep(600)"
    shorter = "from vrf_perception.ros import main; main.FROZEN_SECONDS = 3"
    with running_node(command=blob_node.command_with(f"{hang}; {shorter}")) as camera:
        camera.send(picture(BOX))
        assert camera.peer.process.process.wait(PATIENCE) == EXIT_FAULT


def test_one_cameras_failing_frames_pause_that_camera_and_do_not_keep_rebuilding_the_shared_detector():
    with NodeProcess({"cameras": "good,bad"}, command=blob_node.COMMAND) as process, Peer(process) as peer:
        good, bad = CameraClient(peer, "good"), CameraClient(peer, "bad")
        bad.connect()
        failures = []
        for _ in range(4):
            assert len(good.detect(picture(BOX)).detections) == 1
            failures += [bad.detect(picture(order=FAULT)).timing.failure for _ in range(4)]
        assert all("out of memory" in each for each in failures) and any("paused" in each for each in failures)
        assert status(peer, "model")[1]["rebuilds"] == "1"
        assert status(peer, "/bad/image_raw")[0].level != b"\x00"
        assert peer.wait_for(lambda: bad.detect(picture(BOX)).detections, "the camera to be tried again", PATIENCE)
