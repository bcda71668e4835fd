"""From the vehicle's pose to the camera's."""

import numpy as np

from vrf_perception.geo.pose import Pose
from vrf_perception.settings import MOUNT_REFERENCES, choose

OPTICAL = Pose(rotation=np.array([[0.0, 0.0, 1.0], [-1.0, 0.0, 0.0], [0.0, -1.0, 0.0]]))  # in forward, left, up

_FLIP = np.diag([1.0, -1.0, -1.0])  # between forward, right, down and forward, left, up
_ENU_FROM_NED = np.array([[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 0.0, -1.0]])
_YAW_LOCK, _YAW_IN_VEHICLE_FRAME, _YAW_IN_EARTH_FRAME = 16, 32, 64  # MAVLink's GIMBAL_DEVICE_FLAGS


def camera_pose(body: Pose, mount: Pose, reference: str = "body") -> Pose:
    """The optical frame in the world.

    Args:
        mount: the camera's place on the body and its attitude, both as forward, left, up. Pitch 90° looks straight down
            with the vehicle's nose at the top of the picture.
        reference: what that attitude is relative to. `body` is a fixed camera. `horizon` is a stabilised gimbal that
            follows the vehicle's heading but not its tilt. `world` is one that holds its own heading, with yaw 0 east.
    """
    reference = choose("mount_reference", reference, MOUNT_REFERENCES)
    if reference == "body":
        return body @ mount @ OPTICAL
    heading = np.arctan2(body.rotation[1, 0], body.rotation[0, 0]) if reference == "horizon" else 0.0
    pivot = body @ Pose(mount.position)
    level = Pose(pivot.position, Pose.from_angles((0, 0, 0), yaw=np.degrees(heading)).rotation, pivot.covariance)
    return level @ Pose(rotation=mount.rotation, covariance=mount.covariance) @ OPTICAL


def mavlink_gimbal_reference(flags: int) -> str:
    """What the attitude of a GIMBAL_DEVICE_ATTITUDE_STATUS is relative to. It is never the body."""
    from_north = flags & _YAW_IN_EARTH_FRAME or (flags & _YAW_LOCK and not flags & _YAW_IN_VEHICLE_FRAME)
    return "world" if from_north else "horizon"


def from_mavlink_axes(rotation: np.ndarray, reference: str) -> np.ndarray:
    """A forward, right, down attitude (from north, east, down for `world`) in the axes that `camera_pose` takes."""
    return (_ENU_FROM_NED if reference == "world" else _FLIP) @ rotation @ _FLIP
