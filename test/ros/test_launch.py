"""The launch files under the real `ros2 launch`, where it and this package are installed."""

import contextlib
import os
import shutil
import signal
import subprocess
import types

import pytest
from ament_index_python import get_packages_with_prefixes
from node_probes import PATIENCE, parameter

from vrf_perception.ros import transport
from vrf_perception.ros.tools.peer import Peer
from vrf_perception.settings import ROWS

pytest.importorskip("launch_ros")
pytestmark = pytest.mark.skipif(
    not shutil.which("ros2") or "vrf_perception" not in get_packages_with_prefixes(),
    reason="needs `ros2 launch`, and a sourced workspace with this package",
)
PARENT = """
from ament_index_python.packages import get_package_share_path
from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription, LogInfo
from launch.substitutions import LaunchConfiguration

def generate_launch_description():
    detector = get_package_share_path("vrf_perception") / "launch" / "detector.launch.py"
    return LaunchDescription([
        IncludeLaunchDescription(str(detector), launch_arguments={"model": "none", "respawn": "false"}.items()),
        DeclareLaunchArgument("namespace", default_value="mavros"),
        LogInfo(msg=["the next file's namespace is ", LaunchConfiguration("namespace")]),
    ])
"""


@contextlib.contextmanager
def launching(*arguments):
    with transport.private_domain() as domain:
        environment = transport.loopback_environment(domain)
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(["ros2", "launch", *arguments], env=os.environ | environment, **options) as process:
            try:
                yield process, types.SimpleNamespace(environment=environment, check=lambda: None)
            finally:
                process.send_signal(signal.SIGINT)


def launched(*arguments):
    with launching(*arguments) as (process, _):
        return process.communicate(timeout=PATIENCE)[0], process.returncode


def test_any_parameter_reaches_the_node():
    given = ["ground_height:=-30", "mount_reference:=horizon", "params_file:=cpu", "autostart:=false"]
    with launching("vrf_perception", "detector.launch.py", *given) as (_, node), Peer(node) as peer:
        values = [parameter(peer, name) for name in ("ground_height", "mount_reference", "resolution")]
    assert values == [-30, "horizon", 640]


def test_every_parameter_is_listed():
    listing, _ = launched("vrf_perception", "detector.launch.py", "--show-args")
    assert [name for name in ROWS if f"'{name}'" not in listing] == []


@pytest.mark.parametrize("arguments", [["detector.launch.py"], ["replay.launch.py", "bag:=street"]])
def test_a_misspelt_argument_is_refused(arguments):
    output, status = launched("vrf_perception", *arguments, "treshold:=0.9")
    assert status != 0 and "treshold: did you mean threshold?" in output and "process started" not in output


def test_our_defaults_do_not_reach_a_file_that_is_included_after_ours(tmp_path):
    (tmp_path / "stack.launch.py").write_text(PARENT)
    output, _ = launched(str(tmp_path / "stack.launch.py"), "its_own_argument:=1")
    assert "the next file's namespace is mavros" in output and "unknown model 'none'" in output


def test_sources_keep_their_commas_spaces_and_quotes_and_show_no_password():
    pipeline = 'filesrc location="a, b.mp4" ! decodebin ! video/x-raw, format=(string)I420'
    given = ["cameras:=a,b", f"source:=[rtsp://pilot:s3cret@127.0.0.1/x, '{pipeline}']", "autostart:=false"]
    with launching("vrf_perception", "detector.launch.py", *given) as (process, node):
        with Peer(node) as peer:
            shown = parameter(peer, "source")
        process.send_signal(signal.SIGINT)
        output = process.communicate(timeout=PATIENCE)[0]
    assert ROWS["source"].parse(shown) == ("rtsp://***@127.0.0.1/x", pipeline) and "s3cret" not in output

    output, _ = launched("vrf_perception", "detector.launch.py", "cameras:=a,b", "source:=rtsp://a:s3cret@127.0.0.1/x")
    assert "source needs one value for each" in output and "s3cret" not in output
