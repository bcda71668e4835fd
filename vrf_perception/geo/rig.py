"""A camera on the vehicle: from telemetry to where each frame was taken."""

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from vrf_perception.geo.camera import Camera
from vrf_perception.geo.geodesy import Anchor
from vrf_perception.geo.history import PoseHistory
from vrf_perception.geo.locator import Ground
from vrf_perception.geo.pose import Pose
from vrf_perception.geo.vehicle import Vehicle
from vrf_perception.settings import MOUNT_REFERENCES, choose

OPTICAL = Pose(rotation=np.array([[0.0, 0.0, 1.0], [-1.0, 0.0, 0.0], [0.0, -1.0, 0.0]]))  # in forward, left, up

_FLIP = np.diag([1.0, -1.0, -1.0])  # between forward, right, down and forward, left, up
_ENU_FROM_NED = np.array([[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 0.0, -1.0]])
_YAW_LOCK, _YAW_IN_VEHICLE_FRAME, _YAW_IN_EARTH_FRAME = 16, 32, 64  # MAVLink's GIMBAL_DEVICE_FLAGS


class Viewpoint(NamedTuple):
    """All that is needed to place one frame's objects. `pose` is that of the camera's optical frame in the world."""

    camera: Camera
    pose: Pose
    ground: Ground = Ground()
    anchor: Anchor | None = None


class CameraRig:
    """The mount comes from a gimbal's attitude, from `camera_mount`, or else from TF. It is never guessed.

    Attributes:
        calibration: a `Camera`, or the latest sensor_msgs/CameraInfo.
    """

    def __init__(self, vehicle: Vehicle, camera: int = 0, rectified: bool = False) -> None:
        self.vehicle, self._rectified = vehicle, rectified
        self.calibration: Any = None
        numbers, self._reference = vehicle.settings.mount_of(camera)
        self._mount = Pose.from_angles(numbers[:3], *numbers[3:]) if numbers else None
        self._lock = threading.Lock()
        self._attitudes, self._mavlink = PoseHistory("gimbal attitude"), False

    def add_gimbal_attitude(self, stamp: float, xyzw: Sequence[float], mavlink_flags: int | None = None) -> None:
        """With `mavlink_flags`, the attitude is in MAVLink's axes, and the flags say what it is relative to."""
        with self._lock:
            self._mavlink = mavlink_flags is not None
            if mavlink_flags is not None and (reference := mavlink_gimbal_reference(mavlink_flags)) != self._reference:
                self._reference, self._attitudes = reference, PoseHistory(self._attitudes.name)
            self._attitudes.add_pose(stamp, (0, 0, 0), xyzw)

    def viewpoint(self, stamp: float, frame_id: str = "") -> Viewpoint:
        """Raises `CannotLocate` if an input is missing, stale or unusable."""
        camera, vehicle = self.calibration, self.vehicle
        if not isinstance(camera, Camera):
            camera = Camera.from_camera_info(camera, self._rectified)
        return Viewpoint(camera, self._pose(stamp, frame_id), vehicle.ground(stamp), vehicle.anchor(stamp))

    def _pose(self, stamp: float, frame_id: str) -> Pose:
        body, settings = self.vehicle.pose(stamp), self.vehicle.settings
        if settings.gimbal_topic is None:
            if self._mount is None:
                return body @ self.vehicle.mount(frame_id, stamp)
            return camera_pose(body, self._mount, self._reference)
        with self._lock:
            gimbal, reference = self._attitudes.at(stamp, settings.pose_timeout), self._reference
        mount = self._mount or Pose()
        rotation = from_mavlink_axes(gimbal.rotation, reference) if self._mavlink else gimbal.rotation
        return camera_pose(body, Pose(mount.position, rotation @ mount.rotation, gimbal.covariance), reference)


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
