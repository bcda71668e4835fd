"""A camera on the vehicle: from telemetry to where each frame was taken."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from vrf_perception.geo.camera import Camera
from vrf_perception.geo.delay import Delay
from vrf_perception.geo.geodesy import Anchor
from vrf_perception.geo.ground import Ground
from vrf_perception.geo.history import PoseHistory
from vrf_perception.geo.pose import CannotLocate, Pose, turn_about_z
from vrf_perception.geo.vehicle import Vehicle
from vrf_perception.media.pyramid import Pyramid
from vrf_perception.settings import MOUNT_REFERENCES, choose, per_camera
from vrf_perception.stamps import JUMP_SECONDS, StampLag, Step

OPTICAL = Pose(rotation=np.array([[0.0, 0.0, 1.0], [-1.0, 0.0, 0.0], [0.0, -1.0, 0.0]]))  # in forward, left, up

ARRIVAL_STD = 0.1  # s from exposure to arrival, for a frame without a stamp: a usual driver's delay
RATE_SECONDS = 0.02  # over which the camera's motion is measured, to turn an error in time into one in its pose
MAX_RISE = 0.35  # sine of the angle above the body's horizon to which a drone's camera may look
MAX_ROLL = 0.7  # sine of the angle by which an upright picture's rows may be tilted from the body's horizon

_FLIP = np.diag([1.0, -1.0, -1.0])  # between forward, right, down and forward, left, up
_ENU_FROM_NED = np.array([[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 0.0, -1.0]])
_YAW_LOCK, _YAW_IN_VEHICLE_FRAME, _YAW_IN_EARTH_FRAME = 16, 32, 64  # MAVLink's GIMBAL_DEVICE_FLAGS


class Viewpoint(NamedTuple):
    """All that is needed to place one frame's objects. `pose` is that of the camera's optical frame in the world.

    Attributes:
        stamp: when the frame was taken, if that differs from its own stamp.
        on_time: false while that time is in doubt. Positions are then not used to measure motion.
        drift: [6, 6] the covariance of the rate at which the pose's error changes, while the camera's delay is unknown.
    """

    camera: Camera
    pose: Pose
    ground: Ground = Ground()
    anchor: Anchor | None = None
    world_frame: str = "map"
    stamp: float | None = None
    on_time: bool = True
    drift: np.ndarray | None = None


class CameraRig:
    """The mount comes from a gimbal's attitude, from `camera_mount`, or else from TF. It is never guessed.

    Attributes:
        calibration: a `Camera`, the latest sensor_msgs/CameraInfo, or a horizontal field of view in degrees.
        latency: the seconds from the latest frame's stamp to its arrival.
        delay: the correction to `stamp_offset` that the pictures show.
    """

    def __init__(self, vehicle: Vehicle, camera: int = 0, rectified: bool = False) -> None:
        self.vehicle, self._camera, self._rectified = vehicle, camera, rectified
        self._lag = StampLag()
        self._latest = (0.0, 0)  # the stamp and the pose's `resets` of the newest frame
        settings, self.latency = vehicle.settings, math.inf
        path = per_camera(settings.camera_calibration, camera)
        self.calibration: Any = Camera.from_file(path, rectified) if path else per_camera(settings.camera_fov, camera)
        numbers, self._reference = vehicle.settings.mount_of(camera)
        self._mount = Pose.from_angles(numbers[:3], *numbers[3:]) if numbers else None
        self._read: tuple[tuple[Any, ...], Camera] | None = None  # the latest CameraInfo's numbers, and their camera
        self._attitudes, self._mavlink = PoseHistory("gimbal attitude"), False
        self._given_offset = per_camera(settings.stamp_offset, camera)
        self.delay = self._new_delay()

    @property
    def stamp_offset(self) -> float:
        """The seconds that are added to each stamp: the setting, corrected by the pictures."""
        return (self._given_offset or 0.0) + self.delay.offset

    def add_gimbal_attitude(self, stamp: float, xyzw: Sequence[float], mavlink_flags: int | None = None) -> None:
        """With `mavlink_flags`, the attitude is in MAVLink's axes, and the flags say what it is relative to."""
        with self.vehicle.lock:
            self._mavlink = mavlink_flags is not None
            if mavlink_flags is not None and (reference := mavlink_gimbal_reference(mavlink_flags)) != self._reference:
                self._reference, self._attitudes = reference, PoseHistory(self._attitudes.name)
            self._attitudes.add_pose(stamp, (0, 0, 0), xyzw)

    def viewpoint(
        self, stamp: float, frame_id: str = "", arrival: float | None = None, bgr: np.ndarray | Pyramid | None = None
    ) -> Viewpoint:
        """Call it once for each frame, in order. Raises `CannotLocate` if an input is missing, stale or unusable.

        Args:
            arrival: when the frame arrived, on the poses' clock. It stands in for a stamp that was left at zero.
            bgr: the frame, whose motion shows how late the stamps are. A camera that is known only by its field of view
                needs it for its size.
        """
        camera, vehicle, picture = self.calibration, self.vehicle, None if bgr is None else Pyramid.of(bgr)
        if camera is None:
            raise CannotLocate("no CameraInfo has arrived")
        with vehicle.lock:
            stated, stamp_std = self._exposure_time(stamp, arrival)
        if isinstance(camera, float):
            assert picture is not None, "a field of view needs the frame's size"
            camera = Camera.from_fov(camera, *picture.size)
        elif not isinstance(camera, Camera):
            camera = self._camera_of(camera)
        timed = picture if stamp_std == (0 if stamp else ARRIVAL_STD) else None
        self.delay.observe(stated, lambda stamp: self._pose(stamp, frame_id), timed, camera)
        with vehicle.lock:
            stamp = stated + self.delay.offset
            pose = self._pose(stamp, frame_id)
            if stamp_std and stamp < self._latest[0] and pose.resets != self._latest[1]:
                raise CannotLocate("the frame's stamp steps back to before a jump of the pose")
            self._latest = max(self._latest, (stamp, pose.resets)) if stamp_std else (stamp, pose.resets)
            if stamp_std:
                earlier = self._pose(stamp - RATE_SECONDS, frame_id)
                turn = Rotation.from_matrix(pose.rotation @ earlier.rotation.T).as_rotvec()
                error = np.append(pose.position - earlier.position, turn) * stamp_std / RATE_SECONDS
                pose = pose.widened(np.outer(error, error))
            pose, drift = self.delay.with_errors(pose, stated)
            ground, anchor, on_time = vehicle.ground(stamp), vehicle.anchor(stamp), stamp_std <= ARRIVAL_STD
            return Viewpoint(camera, pose, ground, anchor, vehicle.world_frame, stamp, on_time, drift)

    def _camera_of(self, info: Any) -> Camera:
        """Drivers send the same calibration with every frame, so it is read and checked only when it changes."""
        sizes = info.width, info.height, info.binning_x, info.binning_y, info.distortion_model
        region = info.roi.x_offset, info.roi.y_offset, info.roi.width, info.roi.height
        numbers = *sizes, *region, np.concatenate([info.k, info.d, info.r, info.p], None).tobytes()
        if self._read is None or self._read[0] != numbers:
            self._read = numbers, Camera.from_camera_info(info, self._rectified)
        return self._read[1]

    def _new_delay(self) -> Delay:
        settings = self.vehicle.settings
        stream = self._given_offset is None and bool(per_camera(settings.source, self._camera))
        return Delay(stream, follows_heading=self._reference == "horizon" and settings.gimbal_topic is None)

    def _exposure_time(self, stamp: float, arrival: float | None) -> tuple[float, float]:
        """When the frame was taken by its stamp and `stamp_offset`, and the standard deviation of that."""
        if (given := per_camera(self.vehicle.settings.stamp_offset, self._camera)) != self._given_offset:
            self._given_offset, changes = given, self.delay.changes
            self.delay = self._new_delay()
            self.delay.changes = changes + 1
        offset = given or 0.0
        self.latency = math.inf if arrival is None else arrival - (stamp or arrival)
        if arrival and not stamp:
            self._lag.skip()
            return arrival + offset, ARRIVAL_STD
        step, lag = self._lag.advance(stamp, arrival)
        stamp += offset
        if step is Step.FROZEN:
            raise CannotLocate("the camera's stamp does not advance, so the time of the frame is unknown")
        if step is Step.RESTART or (lag > JUMP_SECONDS and self._has_pose(stamp + lag / 2)):
            raise CannotLocate(f"the camera's stamps jumped back by {lag:.1f} s, and the poses' have not followed")
        if lag > JUMP_SECONDS and not self._has_pose(stamp + JUMP_SECONDS / 2):
            self._lag.accept()  # time started again for the poses too, as when a bag loops
            return stamp, 0.0
        return stamp, lag

    def _has_pose(self, stamp: float) -> bool:
        try:
            self.vehicle.pose(stamp)
        except CannotLocate:
            return False
        return True

    def _mount_from_tf(self, frame_id: str, stamp: float) -> Pose:
        """Drivers often stamp images with `camera_link`, whose axes are a body's. Its direction gives that away."""
        mount = self.vehicle.mount(frame_id, stamp)
        right, down, forward = mount.rotation[2]  # how much each optical axis would point up
        if self.vehicle.settings.rotation_of(self._camera) % 180:
            plausible = abs(down) < MAX_ROLL and forward < -MAX_RISE
        else:
            plausible = abs(right) < MAX_ROLL and forward < MAX_RISE
        if not plausible and "optical" not in frame_id:
            cure = "stamp images with the camera's optical frame, or set camera_mount"
            raise CannotLocate(
                f"{frame_id!r} is not an optical frame, with z along the view and x to the right: {cure}"
            )
        return mount

    def _pose(self, stamp: float, frame_id: str) -> Pose:
        body, settings = self.vehicle.pose(stamp), self.vehicle.settings
        if settings.gimbal_topic is None:
            if self._mount is None:
                return body @ self._mount_from_tf(frame_id, stamp)
            return camera_pose(body, self._mount, self._reference)
        with self.vehicle.lock:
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
        return body @ _optical(mount)
    heading = math.atan2(body.rotation[1, 0], body.rotation[0, 0]) if reference == "horizon" else 0.0
    level = replace(body @ Pose(mount.position), rotation=turn_about_z(heading))
    return level @ _optical(replace(mount, position=np.zeros(3), resets=0))


def _optical(mount: Pose) -> Pose:
    return Pose(mount.position, mount.rotation @ OPTICAL.rotation, mount.covariance, mount.resets)


def mavlink_gimbal_reference(flags: int) -> str:
    """What the attitude of a GIMBAL_DEVICE_ATTITUDE_STATUS is relative to. It is never the body."""
    from_north = flags & _YAW_IN_EARTH_FRAME or (flags & _YAW_LOCK and not flags & _YAW_IN_VEHICLE_FRAME)
    return "world" if from_north else "horizon"


def from_mavlink_axes(rotation: np.ndarray, reference: str) -> np.ndarray:
    """A forward, right, down attitude (from north, east, down for `world`) in the axes that `camera_pose` takes."""
    return (_ENU_FROM_NED if reference == "world" else _FLIP) @ rotation @ _FLIP
