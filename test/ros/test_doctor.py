import sys

import pytest
import torch

from vrf_perception import installing
from vrf_perception.cli import main
from vrf_perception.ros import transport
from vrf_perception.ros.tools.doctor import check_cyclone, check_fast_dds, check_inference, check_libraries, check_ros
from vrf_perception.ros.transport import losses, shared_memory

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
    assert all(word in printed for word in ("torch", "CUDA", "mfa_yolo_n at 128", "vision_msgs", "DDS profile"))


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


def test_a_torch_that_sees_the_card_but_has_no_kernels_for_it_does_not_pass(monkeypatch):
    def launch(*arguments, **options):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr("vrf_perception.inference.devices.on_device", launch)
    cuda = next(finding for finding in check_inference({}) if finding.subject == "CUDA")
    assert cuda.verdict != "ok" and "no kernel image" in cuda.fix and "install" in cuda.fix


@pytest.mark.parametrize(("size", "verdict"), [("134217728", "ok"), ("524288", "warn"), ("<", "FAIL")])
def test_the_profile_in_use_is_read(monkeypatch, tmp_path, size, verdict):
    profile = tmp_path / "profile.xml"
    profile.write_text(transport.profile_path().read_text().replace(str(shared_memory.SEGMENT_BYTES), size))
    monkeypatch.setenv(transport.profile_variable(), str(profile))
    assert next(check_fast_dds()).verdict == verdict


def test_a_small_shared_memory_is_named_even_with_the_profile(monkeypatch):
    monkeypatch.setenv(transport.profile_variable(), str(transport.profile_path()))
    monkeypatch.setattr(shared_memory, "free_bytes", lambda: 64 * 2**20)
    profile, memory = check_fast_dds()
    assert (profile.verdict, memory.verdict) == ("ok", "warn")
    assert "64 MiB" in memory.detail and "--shm-size" in memory.fix


@pytest.mark.parametrize(("limit", "verdict"), [(212992, "warn"), (None, "warn"), (2**25, "ok")])
def test_cyclone_is_told_of_the_kernels_limit_and_not_of_fast_dds(monkeypatch, limit, verdict):
    monkeypatch.setattr(losses, "kernel_limit", lambda: limit)
    (finding,) = check_cyclone()
    assert finding.verdict == verdict and ("rmem_max" in finding.fix) == (verdict == "warn")


@pytest.fixture
def pip_install(monkeypatch, tmp_path):
    """Makes this the system Python of a ROS from apt, and gives a function that shadows its packages as pip would."""
    monkeypatch.setenv("ROS_DISTRO", "humble")
    monkeypatch.setattr(sys, "prefix", sys.base_prefix)

    def install(**versions):
        for name, version in versions.items():
            (folder := tmp_path / f"{name}-{version}.dist-info").mkdir()
            (folder / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        monkeypatch.syspath_prepend(tmp_path)

    return install


def test_an_opencv_broken_by_pips_numpy_is_cured_by_removing_that_numpy(monkeypatch, tmp_path, pip_install):
    (tmp_path / "cv2.py").write_text("raise ImportError('numpy.core.multiarray failed to import')")
    pip_install(numpy="9.0")
    monkeypatch.delitem(sys.modules, "cv2", raising=False)
    fix = failures(check_libraries())["cv2"]
    assert "pip uninstall numpy" in fix and installing.WORKSPACE_COMMAND in fix and "apt" not in fix


@pytest.mark.parametrize(
    ("setuptools", "packaging", "broken"),
    [("59.6.0", "21.3", False), ("79.0.1", "21.3", True), ("79.0.1", "24.2", False), ("82.0.0", "26.0", True)],
)
def test_a_setuptools_that_breaks_colcon_is_named(pip_install, setuptools, packaging, broken):
    pip_install(setuptools=setuptools, packaging=packaging, colcon_core="0.21.3")
    fixes = [finding.fix for finding in check_libraries() if finding.subject == "colcon"]
    assert [installing.WORKSPACE_COMMAND in fix for fix in fixes] == [True] * broken


def test_no_cure_on_the_systems_python_lets_pip_replace_numpy(monkeypatch, pip_install):
    for module in ("cv2", "safetensors", "av", "hotcoco"):
        monkeypatch.setitem(sys.modules, module, None)
    fixes = {finding.subject: finding.fix for finding in check_libraries()}
    assert fixes["cv2"] == "sudo apt install python3-opencv" and "--no-deps" in fixes["hotcoco"]
    assert "numpy==" in fixes["av"] and "numpy==" in fixes["safetensors"]


def test_a_command_that_lacks_a_module_gives_the_same_cure(monkeypatch, capsys, tmp_path, pip_install):
    monkeypatch.setitem(sys.modules, "av", None)
    (tmp_path / "flight.mp4").write_bytes(b"video")
    assert main(["detect", str(tmp_path / "flight.mp4"), *SMALL]) == 1
    assert installing.WORKSPACE_COMMAND in capsys.readouterr().err
