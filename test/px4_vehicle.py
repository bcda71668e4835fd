"""Publishes a PX4 aircraft that hovers, with whichever px4_msgs is on the path.

Its arguments are a JSON object of fields for VehicleOdometry, and the Unix time at which its clock read zero.
"""

import json
import os
import sys
import time
from pathlib import Path

RELEASES = sorted(Path(sys.prefix).glob("px4_msgs-*"))


def environment(prefix):
    """The variables that put one release of px4_msgs first."""
    paths = {"PYTHONPATH": next(prefix.glob("lib/python*/site-packages")), "LD_LIBRARY_PATH": prefix / "lib"}
    return {name: f"{path}{os.pathsep}{os.environ.get(name, '')}" for name, path in paths.items()}


def main(fields, epoch):
    import rclpy
    from px4_msgs import msg
    from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

    odometry = msg.VehicleOdometry(**{"pose_frame": 1, "position": [2000.0, 1000.0, -100.5]} | fields)
    fix = msg.VehicleGlobalPosition(lat=60.0, lon=10.0, alt=260.5, alt_ellipsoid=300.5)
    if hasattr(fix, "lat_lon_valid"):
        fix.lat_lon_valid = fix.alt_valid = True
    local = msg.VehicleLocalPosition(dist_bottom=50.5, dist_bottom_valid=True, dist_bottom_sensor_bitfield=1)
    gimbal = msg.GimbalDeviceAttitudeStatus(q=[0.5**0.5, 0.0, -(0.5**0.5), 0.0], device_flags=32)  # straight down
    suffix = "_v1" if getattr(local, "MESSAGE_VERSION", 0) else ""
    topics = {"vehicle_odometry": odometry, "vehicle_global_position": fix, "gimbal_device_attitude_status": gimbal}
    topics[f"vehicle_local_position{suffix}"] = local
    rclpy.init()
    node = rclpy.create_node("px4")
    qos = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    publishers = {name: node.create_publisher(type(each), f"/fmu/out/{name}", qos) for name, each in topics.items()}
    while True:
        for name, message in topics.items():
            message.timestamp = round((time.time() - epoch) * 1e6)
            if hasattr(message, "timestamp_sample"):
                message.timestamp_sample = message.timestamp
            publishers[name].publish(message)
        time.sleep(0.03)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), float(sys.argv[2]))
