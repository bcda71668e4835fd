"""The package as a ROS user builds it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from node_probes import latched
from packaging.requirements import Requirement
from vision_msgs.msg import VisionInfo

from vrf_perception import installing
from vrf_perception.ros.client import running_node
from vrf_perception.simulation import sample_frame

ROOT = Path(__file__).parents[2]
STATION = {
    "package.xml": """<package format="3"><name>a_station</name><version>1.0.0</version><description>Test</description>
        <maintainer email="test@example.invalid">Test</maintainer><license>Apache-2.0</license>
        <buildtool_depend>ament_cmake</buildtool_depend><depend>vrf_msgs</depend>
        <export><build_type>ament_cmake</build_type></export></package>""",
    "CMakeLists.txt": """cmake_minimum_required(VERSION 3.16)
        project(a_station)
        find_package(ament_cmake REQUIRED)
        find_package(vrf_msgs REQUIRED)
        add_library(station OBJECT station.cpp)
        target_link_libraries(station ${vrf_msgs_TARGETS})
        ament_package()""",
    "station.cpp": "#include <vrf_msgs/msg/target_array.hpp>\nvrf_msgs::msg::TargetArray targets;\n",
}
UBUNTU_22_04 = {  # the dependencies that rosdep installs: their key, and apt's version
    "numpy": ("python3-numpy", "1.21.5"),
    "opencv-python-headless": ("python3-opencv", "4.5.4"),
    "scipy": ("python3-scipy", "1.8.0"),
    "jinja2": ("python3-jinja2", "3.0.3"),
    "pillow": ("python3-pil", "9.0.1"),
    "rasterio": ("python3-rasterio", "1.2.10"),
    "tqdm": ("python3-tqdm", "4.57.0"),
    "pyyaml": ("python3-yaml", "5.4.1"),
}
ON_REQUEST = ("onnxruntime",)  # back ends that few need, and whose error message gives the command
needs_colcon = pytest.mark.skipif(not shutil.which("colcon"), reason="colcon is not installed")


def colcon(workspace, *arguments):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
    done = subprocess.run(["colcon", *arguments], cwd=workspace, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr + done.stdout[-2000:]
    return done.stdout


def sourced(workspace, *command):
    return ["bash", "-c", 'source "$0" && exec "$@"', str(workspace / "install" / "setup.bash"), *map(str, command)]


@needs_colcon
def test_a_plain_colcon_build_gives_the_messages_the_weights_and_a_node_that_runs(tmp_path, one_thread):
    (tmp_path / "src").mkdir()
    (tmp_path / "src" / "vrf_perception").symlink_to(ROOT)
    colcon(tmp_path, "build")
    prefix = tmp_path / "install" / "vrf_perception"
    for path in ("vrf_msgs/msg/FrameTiming.msg", "vrf_perception/launch/detector.launch.py", "vrf_perception/config"):
        assert (prefix / "share" / path).exists()

    small = {"model": "mfa_yolo_n", "resolution": 320, "backend": "eager", "precision": "fp32"}
    with running_node(small, command=sourced(tmp_path, prefix / "lib" / "vrf_perception" / "detector_node")) as camera:
        assert len(camera.detect(sample_frame(640, 360)).detections) > 0
        assert latched(camera.peer, VisionInfo, "vision_info").database_location.startswith(str(prefix))


@needs_colcon
def test_a_ground_station_builds_the_messages_alone_and_a_package_depends_on_them(tmp_path):
    (tmp_path / "src" / "a_station").mkdir(parents=True)
    for name, text in STATION.items():
        (tmp_path / "src" / "a_station" / name).write_text(text)
    (tmp_path / "src" / "vrf_msgs").symlink_to(ROOT / "vrf_msgs")
    colcon(tmp_path, "build")
    assert {path.name for path in (tmp_path / "install").iterdir() if path.is_dir()} == {"a_station", "vrf_msgs"}
    program = """if True:
        import sys
        sys.modules["torch"] = sys.modules["vrf_perception"] = None  # importing either now fails
        from rclpy.serialization import deserialize_message, serialize_message
        from vrf_msgs import msg
        sent = msg.TargetArray(targets=[msg.Target(score=0.5)])
        assert deserialize_message(serialize_message(sent), msg.TargetArray) == sent
        print(msg.__file__)"""
    imported = subprocess.check_output(sourced(tmp_path, sys.executable, "-c", program), cwd=tmp_path, text=True)
    assert imported.startswith(str(tmp_path / "install" / "vrf_msgs"))

    (tmp_path / "src" / "vrf_perception").symlink_to(ROOT)  # as on the drone
    needed = colcon(tmp_path, "list", "--names-only", "--topological-order", "--packages-up-to", "vrf_perception")
    assert needed.split() == ["vrf_msgs", "vrf_perception"]


def test_the_docs_give_the_pip_lines_that_the_doctor_gives():
    page = (ROOT / "docs" / "installing.md").read_text().splitlines()
    assert installing.WORKSPACE_COMMAND in page and installing.SCORING_COMMAND in page


@pytest.mark.parametrize(("kernel", "installs_torch"), [("6.8.0-51-generic", True), ("5.15.148-tegra", False)])
def test_rosdep_and_the_pip_lines_cover_every_dependency_and_replace_none_of_the_systems(kernel, installs_torch):
    tomllib = pytest.importorskip("tomllib")  # Python 3.11
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    needed = [*project["dependencies"], *(line for extra in extras.keys() - {"dev"} for line in extras[extra])]
    lines = (ROOT / "scripts" / "requirements.txt").read_text().splitlines()
    from_pip = {one.name: one for one in map(Requirement, filter(lambda line: line[:1].isalpha(), lines))}
    torch = from_pip.pop("torch")
    assert not torch.specifier and torch.marker.evaluate({"platform_release": kernel}) == installs_torch

    manifest = (ROOT / "package.xml").read_text()
    for need in map(Requirement, needed):
        if need.name in UBUNTU_22_04:
            key, version = UBUNTU_22_04[need.name]
            assert f">{key}<" in manifest and version in need.specifier and need.name not in from_pip, need
        elif need.name in from_pip:
            assert from_pip[need.name].specifier == need.specifier, need
        else:
            assert need.name in ("torch", *installing.SCORING_COMMAND.split(), *ON_REQUEST), need
    assert all(f">{package}<" in manifest for package in ("ros2bag", "rosbag2_storage_mcap"))  # to play our bags
