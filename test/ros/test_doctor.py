import sys

import pytest
import torch

from vrf_perception.cli import main
from vrf_perception.ros import transport
from vrf_perception.ros.tools.doctor import check_inference, check_profile, check_ros

pytestmark = pytest.mark.usefixtures("one_thread")

SMALL = ["--model", "mfa_yolo_n", "--resolution", "128", "--backend", "eager", "--precision", "fp32"]


@pytest.fixture(autouse=True)
def no_profile(monkeypatch):
    for variable in transport.PROFILE_VARIABLES:
        monkeypatch.delenv(variable, raising=False)


def failures(findings):
    return {finding.subject: finding.fix for finding in findings if finding.verdict == "FAIL"}


def test_a_working_installation_passes_and_hears_of_the_dds_profile(capsys):
    assert main(["doctor", *SMALL]) == 0
    printed = capsys.readouterr().out
    assert all(word in printed for word in ("torch", "CUDA", "mfa_yolo_n at 128", "vision_msgs", "fastdds.xml"))


def test_a_setting_that_cannot_work_fails(capsys):
    assert main(["doctor", *SMALL, "--device", "cuda:99"]) == 1
    assert "cuda:99" in capsys.readouterr().out


def test_missing_packages_each_get_their_fix(monkeypatch):
    monkeypatch.setenv("ROS_DISTRO", "humble")
    monkeypatch.setitem(sys.modules, "vision_msgs.msg", None)
    assert failures(check_ros()) == {"vision_msgs": "apt install ros-humble-vision-msgs"}
    monkeypatch.setitem(sys.modules, "rclpy", None)
    assert "setup.bash" in failures(check_ros())["rclpy"]
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "Jetson" in failures(check_inference({}))["torch"]


def test_a_jetson_whose_torch_sees_no_gpu_is_told_to_install_nvidias(monkeypatch):
    monkeypatch.setattr("vrf_perception.inference.devices.on_jetson", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    cuda = next(finding for finding in check_inference({}) if finding.subject == "CUDA")
    assert cuda.verdict == "FAIL" and "NVIDIA's build" in cuda.fix


@pytest.mark.parametrize(("size", "verdict"), [("134217728", "ok"), ("524288", "warn"), ("<", "FAIL")])
def test_the_profile_in_use_is_read(monkeypatch, tmp_path, size, verdict):
    profile = tmp_path / "profile.xml"
    profile.write_text(transport.profile_path().read_text().replace(str(transport.SEGMENT_BYTES), size))
    monkeypatch.setenv(transport.profile_variable(), str(profile))
    assert next(check_profile()).verdict == verdict
