"""Position errors on the rendered flight, sent in real time as late H.264 and PX4 messages with a reset in mid-flight.

    scripts/in-env python benchmarks/stream_flight.py [--tilt 45] [--model mfa_yolo_n --resolution 640]

The node gets a field of view, and neither CameraInfo nor the delay. It needs px4_msgs, which `make test` builds.
"""

import argparse
import importlib.util
import itertools
import math
import os
import socket
import sys
import time
from pathlib import Path

import numpy as np
import pymap3d
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from scipy.spatial.transform import Rotation
from vision_msgs.msg import Detection2DArray

from vrf_msgs.msg import TargetArray
from vrf_perception.cli.options import add_detector_options, detector_options
from vrf_perception.messages.reading import parse_boxes, stamp_of
from vrf_perception.ros.client import running_node
from vrf_perception.ros.messages import nanoseconds
from vrf_perception.ros.tools.demo_player import flight_parameters
from vrf_perception.simulation.flight import FIELD_OF_VIEW, Flight
from vrf_perception.simulation.scoring import FlightScore

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "test"))
import px4_vehicle  # noqa: E402
from cameras import HOST, encode, free_port  # noqa: E402

DELAY = 0.5  # s from a frame's exposure until it is sent
POSES_A_FRAME = 5
HOME = (47.0, 8.0, 400.0)  # latitude, longitude and altitude of the world's origin
SHIFT = np.array([6.0, -4.0, 0.0])  # metres east, north and up by which the reset moves the local frame
NED_FROM_ENU, FLU_FROM_FRD = np.array([[0, 1, 0], [1, 0, 0], [0, 0, -1]]), np.diag([1, -1, -1])
PX4_QOS = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class Aircraft:
    """Sends the video and the autopilot's messages."""

    def __init__(self, node, flight, packets, port):
        from px4_msgs.msg import VehicleGlobalPosition, VehicleOdometry

        self.flight, self.reset_at = flight, len(flight) / flight.fps / 2
        self._packets, self._port = packets, port
        self._odometry = node.create_publisher(VehicleOdometry, "/fmu/out/vehicle_odometry", PX4_QOS)
        self._position = node.create_publisher(VehicleGlobalPosition, "/fmu/out/vehicle_global_position", PX4_QOS)

    def fly(self, is_node_ready):
        """Hovers at the start until the node is ready, and then flies. Returns the Unix time at which it set off."""
        step, late = 1 / self.flight.fps / POSES_A_FRAME, round(DELAY * self.flight.fps)
        epoch, first = time.time(), None
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            for tick in itertools.count():
                time.sleep(max(0, epoch + tick * step - time.time()))
                if first is None and tick % POSES_A_FRAME == 0 and is_node_ready():
                    first = tick
                flown = 0 if first is None else tick - first
                self._send_pose(flown * step, epoch + tick * step)
                if tick % POSES_A_FRAME == 0:
                    if (index := max(0, flown // POSES_A_FRAME - late)) == len(self._packets):
                        return epoch + first * step
                    for start in range(0, len(data := self._packets[index][1]), 1316):
                        sender.sendto(data[start : start + 1316], (HOST, self._port))

    def _send_pose(self, seconds, now):
        pose, resets = self.flight.body_pose(seconds), int(seconds >= self.reset_at)
        stamps = dict.fromkeys(("timestamp", "timestamp_sample"), round(now * 1e6))
        attitude = Rotation.from_matrix(NED_FROM_ENU @ pose[:3, :3] @ FLU_FROM_FRD).as_quat()
        odometry = {
            "position": (NED_FROM_ENU @ (pose[:3, 3] + resets * SHIFT)).tolist(),
            "q": np.roll(attitude, 1).tolist(),
        }
        self._odometry.publish(self._odometry.msg_type(pose_frame=1, reset_counter=resets, **odometry, **stamps))
        latitude, longitude, altitude = map(float, pymap3d.enu2geodetic(*pose[:3, 3], *HOME))
        fix = self._position.msg_type(lat=latitude, lon=longitude, alt_ellipsoid=altitude, **stamps)
        if hasattr(fix, "lat_lon_valid"):
            fix.lat_lon_valid = fix.alt_valid = True
        self._position.publish(fix)


def measure(flight, detector, stamp_offset):
    packets, port = encode("h264", (frame.bgr for frame in flight)), free_port()
    parameters = {"source": f"udp://{HOST}:{port}", "camera_fov": math.degrees(FIELD_OF_VIEW)}
    parameters["camera_mount"] = flight_parameters(flight)["camera_mount"]
    parameters["stamp_offset"] = stamp_offset
    tracks, targets = {}, {}
    with running_node(detector | parameters, arguments=["--params-file", str(ROOT / "config/px4.yaml")]) as client:
        client.listen(Detection2DArray, "tracks", lambda data: tracks.update({stamp_of(data): data}), raw=True)
        client.listen(TargetArray, "targets", lambda array: targets.update({nanoseconds(array.header.stamp): array}))
        client.await_labels()
        aircraft = Aircraft(client.peer.node, flight, packets, port)
        started = aircraft.fly(lambda: client.peer.check() or len(targets) >= 3)
        answers = list(iter(lambda: client.receive(2), None))

    score, answered, unplaced = FlightScore(), 0, 0
    for answer in answers:
        index = round((answer.stamp_ns / 1e9 - DELAY - started) * flight.fps)
        if not 0 < index < len(flight):
            continue
        answered, unplaced = answered + 1, unplaced + (answer.stamp_ns not in targets)
        placed = targets[answer.stamp_ns].targets if answer.stamp_ns in targets else []
        for target in placed:  # scored by latitude and longitude, which the reset must not move
            east, north, _ = pymap3d.geodetic2enu(target.latitude, target.longitude, HOME[2], *HOME)
            target.position.x, target.position.y = float(east), float(north)
        found = parse_boxes(tracks[answer.stamp_ns]).detections(client.class_names)
        score.add(flight[index], answer.detections, found, placed)
    frames = f"{answered} of {len(flight)} answered, {unplaced} of those without positions"
    for name, text in [("frames", frames), *score.lines(), ("worst position", f"{max(score.errors):.2f} m")]:
        print(f"  {name:20}{text}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--frames", type=int, default=200)
    parser.add_argument("--tilt", type=float, default=0, help="degrees from straight down")
    parser.add_argument("--stamp-offset", default="auto", help="-0.5 tells the node the delay")
    add_detector_options(parser)
    args = parser.parse_args()
    if not importlib.util.find_spec("px4_msgs") and px4_vehicle.RELEASES:
        environment = os.environ | px4_vehicle.environment(px4_vehicle.RELEASES[-1])
        os.execve(sys.executable, [sys.executable, *sys.argv], environment)
    measure(Flight(args.frames, altitude=60, tilt=args.tilt), detector_options(args), args.stamp_offset)


if __name__ == "__main__":
    main()
