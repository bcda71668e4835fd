"""The installed executable with the real detector."""

import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from node_probes import PATIENCE, image, latched, own_lines
from raw_frames import RAW_ENCODINGS, image_fields
from sensor_msgs.msg import CompressedImage
from vision_msgs.msg import Detection2DArray, VisionInfo

from vrf_perception import Detector
from vrf_perception.networks.checkpoint import find_checkpoint
from vrf_perception.ros.client import running_node
from vrf_perception.ros.main import EXIT_BAD_CONFIGURATION
from vrf_perception.ros.messages import byte_array, make_header
from vrf_perception.ros.tools.process import NodeProcess
from vrf_perception.simulation import sample_frame

pytestmark = pytest.mark.usefixtures("one_thread")

EXECUTABLE = [shutil.which("detector_node")]
SETTINGS = {"model": "MFA-YOLO-n", "resolution": 330, "precision": "FP32", "backend": "eager", "device": "cpu"}


@pytest.fixture(scope="module")
def camera():
    typed = [word for name, value in SETTINGS.items() for word in ("-p", f"{name}:={value}")]
    with running_node({"hypothesis_threshold": 0}, arguments=typed, command=EXECUTABLE) as camera:
        yield camera
        assert camera.peer.process.stop() == 0
        assert "Traceback" not in camera.peer.process.output


@pytest.fixture(scope="module")
def detector():
    return Detector(**SETTINGS)


def assert_same(found, expected):
    assert len(found) == len(expected) > 0
    np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=0.01)
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-4)


def test_1080p_from_another_process_gives_the_librarys_boxes_with_the_frames_header(camera, detector):
    arrays, frame = [], sample_frame(1920, 1080)
    camera.listen(Detection2DArray, "detections", lambda message: arrays.append(message))
    assert_same(camera.detect(frame, 1_700_000_000_000_000_007, "nadir").detections, detector(frame))
    array = camera.peer.wait_for(lambda: arrays, "the detections")[0]
    assert array.header == array.detections[0].header == make_header(1_700_000_000_000_000_007, "nadir")
    assert array.detections[0].results[0].hypothesis.class_id == detector.class_names[detector(frame).class_id[0]]


@pytest.mark.parametrize("encoding", [*RAW_ENCODINGS, "jpeg", "png"])
def test_each_encoding_gives_the_boxes_of_opencvs_picture(camera, detector, encoding):
    bgr = sample_frame(640, 360)
    if encoding in ("jpeg", "png"):
        data = cv2.imencode(f".{encoding}", bgr)[1]
        message, expected = (
            CompressedImage(format=encoding, data=byte_array(data)),
            cv2.imdecode(data, cv2.IMREAD_COLOR),
        )
    else:
        fields, expected = image_fields(bgr, encoding, padding=24, big_endian=True)
        message = image(fields)
    assert_same(camera.detect(message).detections, detector(expected))


@pytest.mark.parametrize("size", [(1, 1), (2, 3000), (8192, 1)])
def test_a_frame_of_absurd_shape_is_no_fault(camera, size):
    assert len(camera.detect(np.zeros((size[1], size[0], 3), np.uint8)).detections) == 0


def test_an_inverted_camera_gives_the_upright_boxes_in_its_own_pixels(camera, detector):
    frame = sample_frame(640, 360)
    assert camera.peer.set_parameters({"rotation": 180}).successful
    found = camera.detect(frame[::-1, ::-1]).detections
    assert camera.peer.set_parameters({"rotation": 0}).successful
    np.testing.assert_allclose([640, 360, 640, 360] - found.xyxy[:, [2, 3, 0, 1]], detector(frame).xyxy, atol=0.01)


def test_a_mismatched_checkpoint_is_refused_live_and_another_model_swaps_in(camera, detector):
    frame, other = sample_frame(640, 360), {"model": "VRF-DETR", "resolution": 320.0, "tiles": 2}
    refusal = camera.peer.set_parameters({"weights": str(find_checkpoint("vrf_detr", None)[1])})
    assert not refusal.successful and "holds vrf_detr, not mfa_yolo_n" in refusal.reason
    assert_same(camera.detect(frame).detections, detector(frame))

    assert camera.peer.set_parameters(other).successful
    assert "vrf_detr at 320" in latched(camera.peer, VisionInfo, "vision_info").method
    assert_same(camera.detect(frame).detections, Detector(**SETTINGS | other)(frame))
    assert camera.peer.set_parameters(SETTINGS | {"tiles": 1}).successful


def test_a_corrupt_checkpoint_is_one_clear_line_and_a_non_zero_exit(tmp_path):
    weights = tmp_path / "cut short.safetensors"
    weights.write_bytes(find_checkpoint("mfa_yolo_n", None)[1].read_bytes()[:100_000])
    with NodeProcess({"weights": weights}, command=EXECUTABLE) as node:
        assert node.process.wait(PATIENCE) == EXIT_BAD_CONFIGURATION
        assert str(weights) in node.output and len(own_lines(node)) == 1


def test_a_short_soak_answers_every_frame_in_level_memory():
    script = Path(__file__).parents[2] / "scripts" / "soak.py"
    options = [
        "--frames",
        "240",
        "--frames-per-camera",
        "30",
        "--restarts",
        "1",
        "--resolution",
        "64",
        "--backend",
        "eager",
    ]
    soak = subprocess.run([sys.executable, script, *options, "--precision", "fp32"], capture_output=True, text=True)
    assert soak.returncode == 0, soak.stdout + soak.stderr
