"""What each autopilot's messages mean for a `Vehicle` and its `CameraRig`s. They may come from rclpy or from a bag."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from vrf_perception.geo import CameraRig, Vehicle
from vrf_perception.geo.history import pose_problem
from vrf_perception.geo.rig import from_mavlink_axes
from vrf_perception.messages import telemetry
from vrf_perception.messages.reading import NANOSECONDS
from vrf_perception.stamps import ClockOffset

POSE_FRAME_NED = 1  # PX4's only frame whose heading is from true north
OTHER_CLOCK_SECONDS = 3600.0  # stamps that are farther than this from the node's time count from another epoch


class Autopilot:
    """ROS's standard messages, as MAVROS, Aerostack2 and most estimators publish them.

    Attributes:
        rigs: the vehicle's cameras, which their owner adds.
    """

    pose_types: Sequence[str] = telemetry.POSE_TYPES
    fix_types: Sequence[str] = ("sensor_msgs/msg/NavSatFix",)
    gimbal_types: Sequence[str] = telemetry.GIMBAL_TYPES

    def __init__(self) -> None:
        self.rigs: list[CameraRig] = []

    def read_pose(self, vehicle: Vehicle, message: Any, arrival: float) -> None:
        telemetry.read_pose(vehicle, message, arrival)

    def read_fix(self, vehicle: Vehicle, message: Any, arrival: float) -> None:
        telemetry.read_fix(vehicle, message, arrival)

    def read_gimbal(self, rig: CameraRig, message: Any, arrival: float) -> None:
        telemetry.read_gimbal(rig, message, arrival)


class ArduPilot(Autopilot):
    """AP_DDS. Stamps count from the autopilot's boot until its receiver has the time, and are UTC after that."""

    def __init__(self) -> None:
        super().__init__()
        self._clock = ClockOffset()

    def read_pose(self, vehicle: Vehicle, message: Any, arrival: float) -> None:
        self._clock.observe(telemetry.seconds(message), arrival)
        super().read_pose(vehicle, self._on_node_clock(message, arrival), arrival)

    def read_fix(self, vehicle: Vehicle, message: Any, arrival: float) -> None:
        super().read_fix(vehicle, self._on_node_clock(message, arrival), arrival)

    def _on_node_clock(self, message: Any, arrival: float) -> Any:
        stamp = self._clock.convert(telemetry.seconds(message), arrival)
        message.header.stamp.sec, message.header.stamp.nanosec = divmod(round(stamp * NANOSECONDS), NANOSECONDS)
        return message


class Px4(Autopilot):
    """PX4's own messages over uXRCE-DDS, of px4_msgs 1.14 to 1.18. Their axes are north, east, down."""

    pose_types = ("px4_msgs/msg/VehicleOdometry",)
    fix_types = ("px4_msgs/msg/VehicleGlobalPosition",)
    gimbal_types = (*Autopilot.gimbal_types, "px4_msgs/msg/GimbalDeviceAttitudeStatus")
    range_types = ("px4_msgs/msg/VehicleLocalPosition",)
    range_name = "vehicle_local_position"  # of the topic beside the pose's

    def __init__(self) -> None:
        super().__init__()
        self._clock = ClockOffset()
        self._resets: int | None = None
        self._cos_tilt, self._north_is_true = 1.0, True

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
        stamp, frames_are_live = _seconds(message), any(abs(rig.latency) < OTHER_CLOCK_SECONDS for rig in self.rigs)
        if frames_are_live and abs(arrival - stamp) > OTHER_CLOCK_SECONDS:
            return self._clock.convert(stamp, arrival)
        return stamp or arrival


AUTOPILOTS = {"ros": Autopilot, "px4": Px4, "ardupilot": ArduPilot}  # by the setting `autopilot`


def _seconds(message: Any) -> float:
    return (getattr(message, "timestamp_sample", 0) or message.timestamp) / 1e6


def _xyzw(wxyz: Sequence[float]) -> list[float]:
    return [float(each) for each in (*wxyz[1:], wxyz[0])]
