"""PX4 and ArduPilot through the running node, on cases worked out on paper.

The aircraft is 1000 m east and 2000 m north of the origin and 100.5 m up. A field of view of 77.3° makes the focal
length 100 px, and the blob is 30 px right of the middle of the picture and 10 px above it.
"""

import contextlib
import json
import math
import os
import subprocess
import sys
import time
from pathlib import Path

import px4_vehicle
import pytest
from blob_node import COMMAND, command_with, picture
from geometry_msgs.msg import PoseStamped
from node_probes import PATIENCE, own_lines
from sensor_msgs.msg import NavSatFix

from vrf_msgs.msg import TargetArray
from vrf_perception.ros.client import running_node
from vrf_perception.ros.main import EXIT_BAD_CONFIGURATION
from vrf_perception.ros.messages import make_header
from vrf_perception.ros.tools.process import NodeProcess

CONFIG = Path(__file__).parents[2] / "config"
BLOB = picture((104, 46, 116, 54, (0, 0, 230)))
CAMERA = {"camera_fov": math.degrees(2 * math.atan(0.8)), "pose_timeout": 2}
DOWN = {"camera_mount": [0, 0, 0, 0, 90, 0]}
HALF = 0.5**0.5
COS, SIN = math.cos(math.radians(15)), math.sin(math.radians(15))


@contextlib.contextmanager
def flying(preset, parameters):
    arguments = ["--params-file", str(CONFIG / f"{preset}.yaml")]
    with running_node(CAMERA | parameters, arguments=arguments, command=COMMAND) as camera:
        arrays = []
        camera.listen(TargetArray, "targets", lambda message: arrays.append(message))

        def array_with(condition, before_each_frame=lambda: None):
            def attempt():
                before_each_frame()
                camera.detect(BLOB)
                return next((array for array in arrays[-1:] if array.targets and condition(array.targets[0])), None)

            return camera.peer.wait_for(attempt, "a target", PATIENCE)

        yield camera, array_with
        assert "Traceback" not in camera.peer.process.output


@pytest.mark.skipif(not px4_vehicle.RELEASES, reason="`make test` builds px4_msgs")
@pytest.mark.parametrize(
    ("release", "q", "parameters", "boot_clock", "expected"),
    [
        # Heading east, so the top of the picture is east and its right is south. The range finder says 50.5 m.
        (0, [HALF, 0.0, 0.0, HALF], DOWN, False, (1005, 1985)),
        # Heading north and rolled 30° to the right, so a fixed camera looks 30° left, less atan(0.3) for the blob.
        (-1, [COS, SIN, 0.0, 0.0], DOWN, True, (1000 - 50 * math.tan(math.radians(30) - math.atan(0.3)), 2004.92)),
        # The same roll, with a gimbal that looks straight down.
        (-1, [COS, SIN, 0.0, 0.0], {"gimbal_topic": "fmu/out/gimbal_device_attitude_status"}, False, (1015, 2005)),
    ],
)
def test_px4_gives_pose_range_fix_and_gimbal(monkeypatch, release, q, parameters, boot_clock, expected):
    for name, value in px4_vehicle.environment(px4_vehicle.RELEASES[release]).items():
        monkeypatch.setenv(name, value)
    fields = {"q": q, "position_variance": [9.0, 1.0, 0.25]}
    command = [sys.executable, px4_vehicle.__file__, json.dumps(fields), str(time.time() - 20 if boot_clock else 0)]
    with (
        flying("px4", parameters) as (camera, array_with),
        subprocess.Popen(command, env=os.environ | camera.peer.process.environment) as vehicle,
    ):
        try:
            array = array_with(lambda target: target.has_fix and target.position.z > 40)
        finally:
            vehicle.kill()
    (target,) = array.targets
    assert array.header.frame_id == "map"
    assert (target.position.x, target.position.y, target.position.z) == pytest.approx((*expected, 50), abs=0.02)
    assert target.latitude == pytest.approx(60 + (expected[1] - 2000) / 111412, abs=1e-6)
    assert target.altitude == pytest.approx(250, abs=0.02)
    assert target.position_covariance[4] > target.position_covariance[0] + 4  # PX4's first variance is the northward


def test_a_missing_px4_msgs_is_one_clear_line():
    with NodeProcess(
        {"geolocation": True, "autopilot": "px4"}, command=command_with("sys.modules['px4_msgs'] = None")
    ) as node:
        assert node.process.wait(PATIENCE) == EXIT_BAD_CONFIGURATION
        assert "needs the package px4_msgs" in node.output and len(own_lines(node)) == 1


def test_ardupilots_clock_and_frame_are_put_right():
    with flying("ardupilot", DOWN | {"ground_height": 0}) as (camera, array_with):
        poses = camera.peer.node.create_publisher(PoseStamped, "/ap/pose/filtered", 10)
        fixes = camera.peer.node.create_publisher(NavSatFix, "/ap/navsat", 10)

        def publish(clock_ns, east):
            pose = PoseStamped(header=make_header(time.time_ns() + clock_ns, "base_link"))
            pose.pose.position.x, pose.pose.position.y, pose.pose.position.z = east, 2000.0, 100.5
            pose.pose.orientation.z = pose.pose.orientation.w = HALF
            fix = NavSatFix(header=pose.header, latitude=60.0, longitude=10.0)
            fix.status.status = 0
            fixes.publish(fix)
            camera.detect(BLOB)  # so that the fix is the first to show a jump of the clock
            poses.publish(pose)

        since_boot, wrong_utc = 30 * 10**9 - time.time_ns(), 17 * 10**9
        for clock_ns, east in ((since_boot, 1000.0), (wrong_utc, 500.0)):
            array = array_with(
                lambda target, east=east: target.has_fix and abs(target.position.x - east - 30) < 0.01,
                lambda clock_ns=clock_ns, east=east: publish(clock_ns, east),
            )
            assert array.header.frame_id == "map"
