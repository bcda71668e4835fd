"""The package as a ROS user builds it."""

import ast
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from node_probes import latched
from vision_msgs.msg import VisionInfo

from vrf_perception.ros.client import running_node
from vrf_perception.ros.main import EXIT_BAD_CONFIGURATION
from vrf_perception.ros.parameters import BY_NAME
from vrf_perception.simulation import sample_frame

ROOT = Path(__file__).parents[2]


@pytest.mark.skipif(not shutil.which("colcon"), reason="colcon is not installed")
def test_a_plain_colcon_build_gives_the_messages_the_weights_and_a_node_that_runs(tmp_path, one_thread):
    (tmp_path / "src").mkdir()
    (tmp_path / "src" / "vrf_perception").symlink_to(ROOT)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
    build = subprocess.run(["colcon", "build"], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert build.returncode == 0, build.stderr + build.stdout[-2000:]
    prefix = tmp_path / "install" / "vrf_perception"
    for path in ("vrf_msgs/msg/FrameTiming.msg", "vrf_perception/launch/detector.launch.py", "vrf_perception/config"):
        assert (prefix / "share" / path).exists()

    sourced = ["bash", "-c", 'source "$0" && exec "$@"', str(tmp_path / "install" / "setup.bash")]
    small = {"model": "mfa_yolo_n", "resolution": 320, "backend": "eager", "precision": "fp32"}
    with running_node(small, command=[*sourced, str(prefix / "lib" / "vrf_perception" / "detector_node")]) as camera:
        assert len(camera.detect(sample_frame(640, 360)).detections) > 0
        assert latched(camera.peer, VisionInfo, "vision_info").database_location.startswith(str(prefix))


def test_the_launch_file_agrees_with_the_node():
    """Read as text, since launch is not on PyPI."""
    statements = ast.parse((ROOT / "launch" / "detector.launch.py").read_text()).body
    constants = {s.targets[0].id: ast.literal_eval(s.value) for s in statements if isinstance(s, ast.Assign)}
    assert constants["PARAMETERS"].keys() - BY_NAME.keys() == {"use_sim_time"}
    assert constants["EXIT_BAD_CONFIGURATION"] == EXIT_BAD_CONFIGURATION
