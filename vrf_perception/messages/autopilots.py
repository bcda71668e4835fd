"""What each autopilot's messages mean for a `Vehicle` and its `CameraRig`s. They may come from rclpy or from a bag."""

import functools
import math
import posixpath
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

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


class Feed(NamedTuple):
    """One topic of telemetry.

    Attributes:
        read: takes a message, and when it arrived.
        is_required: whether no frame can be placed until the topic has been heard.
    """

    topic: str
    types: Sequence[str]
    read: Callable[[Any, float], None]
    is_required: bool


def _feed(topic: str | None, types: Sequence[str], read: Callable[..., None], into: Any, required: bool) -> list[Feed]:
    """A list of one feed, or of none if there is no topic."""
    return [Feed(topic, types, functools.partial(read, into), required)] if topic else []


class Autopilot:
    """ROS's standard messages, as MAVROS, Aerostack2 and most estimators publish them.

    Attributes:
        rigs: the cameras that `camera_feeds` has been asked for.
    """

    pose_types: Sequence[str] = telemetry.POSE_TYPES
    fix_types: Sequence[str] = ("sensor_msgs/msg/NavSatFix",)
    gimbal_types: Sequence[str] = telemetry.GIMBAL_TYPES

    def __init__(self) -> None:
        self.rigs: list[CameraRig] = []

    def vehicle_feeds(self, vehicle: Vehicle) -> list[Feed]:
        """What the vehicle is fed from, by its settings. The node subscribes to these, and a survey reads them."""
        settings = vehicle.settings
        feeds = _feed(settings.pose_topic, self.pose_types, self.read_pose, vehicle, True)
        feeds += _feed(settings.range_topic, telemetry.RANGE_TYPES, telemetry.read_range, vehicle, True)
        feeds += _feed(settings.attitude_topic, telemetry.ATTITUDE_TYPES, telemetry.read_attitude, vehicle, False)
        feeds += _feed(settings.fix_topic, self.fix_types, self.read_fix, vehicle, False)
        if settings.world_frame or not (settings.pose_topic and (settings.camera_mount or settings.gimbal_topic)):
            for topic, static in (("/tf", False), ("/tf_static", True)):
                read = functools.partial(telemetry.read_transforms, static=static)
                feeds += _feed(topic, telemetry.TF_TYPES, read, vehicle, False)
        return feeds

    def camera_feeds(self, rig: CameraRig, info_topic: str | None) -> list[Feed]:
        """The same for one camera. `info_topic` is left alone if the rig has a calibration already."""
        self.rigs.append(rig)
        info_topic = info_topic if rig.calibration is None else None
        feeds = _feed(info_topic, telemetry.INFO_TYPES, telemetry.read_camera_info, rig, True)
        return feeds + _feed(rig.vehicle.settings.gimbal_topic, self.gimbal_types, self.read_gimbal, rig, True)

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

    def __init__(self) -> None:
        super().__init__()
        self._clock = ClockOffset()
        self._resets: int | None = None
        self._cos_tilt, self._north_is_true = 1.0, True

    def vehicle_feeds(self, vehicle: Vehicle) -> list[Feed]:
        feeds, settings = super().vehicle_feeds(vehicle), vehicle.settings
        if settings.pose_topic and not settings.range_topic:
            beside_pose = posixpath.join(posixpath.dirname(settings.pose_topic), "vehicle_local_position")
            feeds += _feed(beside_pose, self.range_types, self.read_range, vehicle, False)
        return feeds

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
