"""PX4's own messages over uXRCE-DDS, of px4_msgs 1.14 to 1.18. Their axes are north, east, down."""

import importlib
import math
import posixpath
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from vrf_perception.errors import ConfigError
from vrf_perception.geo import CameraRig, Vehicle
from vrf_perception.geo.history import pose_problem
from vrf_perception.geo.rig import from_mavlink_axes
from vrf_perception.ros.autopilots.standard import Read, VehicleReader
from vrf_perception.ros.subscriber import Subscriber
from vrf_perception.ros.topics import Topics
from vrf_perception.stamps import ClockOffset

POSE_FRAME_NED = 1  # the only frame whose heading is from true north
OTHER_CLOCK_SECONDS = 3600.0  # stamps that are farther than this from the node's time count from another epoch
GIMBAL_TYPE = "px4_msgs/msg/GimbalDeviceAttitudeStatus"


class Px4Reader(VehicleReader):
    pose_types = ("px4_msgs/msg/VehicleOdometry",)
    fix_types = ("px4_msgs/msg/VehicleGlobalPosition",)
    gimbal_types = (*VehicleReader.gimbal_types, GIMBAL_TYPE)

    def __init__(self, topics: Topics, vehicle: Vehicle) -> None:
        try:
            self._messages = importlib.import_module("px4_msgs.msg")
        except ImportError:
            cure = "build the release of github.com/PX4/px4_msgs that matches the firmware, and source it"
            raise ConfigError(f"autopilot px4 needs the package px4_msgs: {cure}") from None
        self._clock = ClockOffset()
        self._rigs: list[CameraRig] = []
        self._resets: int | None = None
        self._cos_tilt, self._north_is_true = 1.0, True
        super().__init__(topics, vehicle)
        if (pose_topic := vehicle.settings.pose_topic) and not vehicle.settings.range_topic:
            local = posixpath.join(posixpath.dirname(pose_topic), "vehicle_local_position")
            self._subscribe(local, ["px4_msgs/msg/VehicleLocalPosition"], self.read_range)

    def add_camera(self, topics: Topics, camera: int) -> tuple[CameraRig, list[Subscriber]]:
        rig, required = super().add_camera(topics, camera)
        self._rigs.append(rig)
        return rig, required

    def read_pose(self, vehicle: Vehicle, message: Any, arrival: float) -> None:
        self._clock.observe(_seconds(message), arrival)
        north, east, down = map(float, message.position)
        position, xyzw, covariance, reset = (east, north, -down), _xyzw(message.q), None, False
        if not pose_problem(position, xyzw):
            rotation = from_mavlink_axes(Rotation.from_quat(xyzw).as_matrix(), "world")
            xyzw, self._cos_tilt = Rotation.from_matrix(rotation).as_quat().tolist(), rotation[2, 2]
            covariance = np.zeros((6, 6))
            covariance[:3, :3] = np.diag(np.asarray(message.position_variance)[[1, 0, 2]])
            covariance[3:, 3:] = rotation * message.orientation_variance @ rotation.T  # stated in the body's axes
            reset, self._resets = self._resets not in (None, message.reset_counter), message.reset_counter
        self._north_is_true = message.pose_frame == POSE_FRAME_NED
        frame = "map" if self._north_is_true else "odom"
        vehicle.add_pose(self._stamp(message, arrival), position, xyzw, covariance, frame, reset=reset)

    def read_fix(self, vehicle: Vehicle, message: Any, arrival: float) -> None:
        """Before 1.16 there are no flags, since the message is sent only while it is valid."""
        if self._north_is_true and getattr(message, "lat_lon_valid", True):
            altitude = message.alt_ellipsoid if getattr(message, "alt_valid", True) else math.nan
            vehicle.add_fix(self._stamp(message, arrival), message.lat, message.lon, altitude)

    def read_range(self, vehicle: Vehicle, message: Any, arrival: float) -> None:
        """`dist_bottom` is vertical. Where it has a variance, it stays valid after the sensor has lost the ground."""
        measured = message.dist_bottom_sensor_bitfield or not getattr(message, "dist_bottom_var", 0)
        if message.dist_bottom_valid and measured and 0 < message.dist_bottom < math.inf and self._cos_tilt > 0:
            vehicle.add_range(self._stamp(message, arrival), message.dist_bottom / self._cos_tilt)

    def read_gimbal(self, rig: CameraRig, message: Any, arrival: float) -> None:
        if hasattr(message, "device_flags"):
            rig.add_gimbal_attitude(self._stamp(message, arrival), _xyzw(message.q), message.device_flags)
        else:
            super().read_gimbal(rig, message, arrival)

    def _stamp(self, message: Any, arrival: float) -> float:
        """PX4 follows the agent's clock unless UXRCE_DDS_SYNCT is off. A bag's frames and poses share an old clock."""
        stamp, frames_are_live = _seconds(message), any(abs(rig.latency) < OTHER_CLOCK_SECONDS for rig in self._rigs)
        if frames_are_live and abs(arrival - stamp) > OTHER_CLOCK_SECONDS:
            return self._clock.convert(stamp, arrival)
        return stamp or arrival

    def _subscribe(
        self, topic: str | None, types: Sequence[str], read: Read, *rig: Any, **options: Any
    ) -> list[Subscriber]:
        """From 1.16, the topic of a message whose layout has changed ends in its version."""
        package, _, name = types[0].split("/")
        version = getattr(getattr(self._messages, name), "MESSAGE_VERSION", 0) if package == "px4_msgs" else 0
        if topic and version and not re.search(r"_v\d+$", topic):
            topic = f"{topic}_v{version}"
        return super()._subscribe(topic, types, read, *rig, **options)


def _seconds(message: Any) -> float:
    return (getattr(message, "timestamp_sample", 0) or message.timestamp) / 1e6


def _xyzw(wxyz: Sequence[float]) -> list[float]:
    return [float(each) for each in (*wxyz[1:], wxyz[0])]
