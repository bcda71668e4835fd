"""ROS's standard messages as readings of a `Vehicle` or a `CameraRig`. They may come from rclpy or from a bag.

`arrival` is when a message arrived, in seconds. It stands in for a stamp that was left at zero.
"""

import math
import posixpath
from typing import Any

import numpy as np

from vrf_perception.geo import CameraRig, Vehicle

POSE_TYPES = ("nav_msgs/msg/Odometry", "geometry_msgs/msg/PoseStamped", "geometry_msgs/msg/PoseWithCovarianceStamped")
GIMBAL_TYPES = ("geometry_msgs/msg/QuaternionStamped", "mavros_msgs/msg/GimbalDeviceAttitudeStatus")
RANGE_TYPES = ("sensor_msgs/msg/Range",)
ATTITUDE_TYPES = ("sensor_msgs/msg/Imu",)
INFO_TYPES = ("sensor_msgs/msg/CameraInfo",)
TF_TYPES = ("tf2_msgs/msg/TFMessage",)
TRANSPORTS = ("compressed", "ffmpeg", "foxglove")  # image_transport's topics below an image's, in order of preference


def camera_rig(vehicle: Vehicle, camera: int, image_topic: str) -> tuple[CameraRig, str]:
    """The rig of the camera on that topic, and the topic beside it on which drivers publish CameraInfo."""
    folder, name = posixpath.split(image_topic)
    if name in TRANSPORTS:
        folder, name = posixpath.split(folder)
    rectified = vehicle.settings.rectified
    rig = CameraRig(vehicle, camera, "image_rect" in name if rectified is None else rectified)
    return rig, posixpath.join(folder, "camera_info")


def seconds(message: Any) -> float:
    return message.header.stamp.sec + message.header.stamp.nanosec / 1e9


def read_pose(vehicle: Vehicle, message: Any, arrival: float) -> None:
    """One of `POSE_TYPES`."""
    pose, covariance = message.pose, None
    if hasattr(pose, "covariance"):
        pose, covariance = pose.pose, np.reshape(pose.covariance, (6, 6))
    frames = message.header.frame_id, getattr(message, "child_frame_id", "")
    vehicle.add_pose(seconds(message) or arrival, _xyz(pose.position), _xyzw(pose.orientation), covariance, *frames)


def read_attitude(vehicle: Vehicle, message: Any, arrival: float) -> None:
    """A sensor_msgs/Imu. A first variance of -1 says that it has no orientation."""
    if message.orientation_covariance[0] != -1:
        vehicle.add_attitude(seconds(message) or arrival, _xyzw(message.orientation))


def read_transforms(vehicle: Vehicle, message: Any, arrival: float, static: bool = False) -> None:
    """A tf2_msgs/TFMessage."""
    for link in message.transforms:
        pose = _xyz(link.transform.translation), _xyzw(link.transform.rotation)
        stamp = None if static else seconds(link) or arrival
        vehicle.add_transform(link.header.frame_id, link.child_frame_id, stamp, *pose)


def read_range(vehicle: Vehicle, message: Any, arrival: float) -> None:
    """A sensor_msgs/Range. Sensors report no echo as a limit, zero or an infinity."""
    if max(message.min_range, 0) < message.range < (message.max_range or math.inf):
        vehicle.add_range(seconds(message) or arrival, message.range)


def read_fix(vehicle: Vehicle, message: Any, arrival: float) -> None:
    """A sensor_msgs/NavSatFix."""
    if message.status.status >= 0:
        vehicle.add_fix(seconds(message) or arrival, message.latitude, message.longitude, message.altitude)


def read_camera_info(rig: CameraRig, message: Any, arrival: float) -> None:
    rig.calibration = message


def read_gimbal(rig: CameraRig, message: Any, arrival: float) -> None:
    """One of `GIMBAL_TYPES`."""
    flags = getattr(message, "flags", None)
    rig.add_gimbal_attitude(
        seconds(message) or arrival, _xyzw(message.quaternion if flags is None else message.q), flags
    )


def _xyz(vector: Any) -> tuple[float, ...]:
    return vector.x, vector.y, vector.z


def _xyzw(quaternion: Any) -> tuple[float, ...]:
    return quaternion.x, quaternion.y, quaternion.z, quaternion.w
