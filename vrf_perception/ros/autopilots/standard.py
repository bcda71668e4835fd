"""ROS's standard messages, as MAVROS, Aerostack2 and most estimators publish them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from vrf_perception.geo import CameraRig, Vehicle
from vrf_perception.messages import telemetry
from vrf_perception.ros.subscriber import Subscriber
from vrf_perception.ros.topics import Topics
from vrf_perception.settings import ROWS

Read = Callable[[Any, Any, float], None]  # takes the vehicle or a rig, a message, and when the message arrived


class VehicleReader:
    """Feeds `vehicle` from the topics that its settings name. Other autopilots override how each is read.

    Attributes:
        subscribers: all of them, the cameras' too.
    """

    pose_types: Sequence[str] = telemetry.POSE_TYPES
    fix_types: Sequence[str] = ("sensor_msgs/msg/NavSatFix",)
    gimbal_types: Sequence[str] = telemetry.GIMBAL_TYPES

    def __init__(self, topics: Topics, vehicle: Vehicle) -> None:
        self.vehicle, self._topics, settings = vehicle, topics, vehicle.settings
        self.subscribers: list[Subscriber] = []
        self._required = self._subscribe(settings.pose_topic, self.pose_types, self.read_pose)
        self._required += self._subscribe(settings.range_topic, ["sensor_msgs/msg/Range"], telemetry.read_range)
        self._subscribe(settings.attitude_topic, ["sensor_msgs/msg/Imu"], telemetry.read_attitude)
        self._fix = self._subscribe(settings.fix_topic, self.fix_types, self.read_fix)
        if settings.world_frame or not (settings.pose_topic and (settings.camera_mount or settings.gimbal_topic)):
            for topic, static in (("/tf", False), ("/tf_static", True)):
                read = functools.partial(telemetry.read_transforms, static=static)
                self._subscribe(topic, ["tf2_msgs/msg/TFMessage"], read)

    def add_camera(self, topics: Topics, camera: int) -> tuple[CameraRig, list[Subscriber]]:
        """The camera's rig, and the subscribers that must have been heard before a frame of it can be placed."""
        settings = self.vehicle.settings
        rig, beside_image = telemetry.camera_rig(self.vehicle, camera, topics.resolve(settings.image_topic))
        # The setting, or a remapping of `camera_info`, overrides the topic beside the image.
        unmapped = topics.node.resolve_topic_name(topics.name("camera_info"), only_expand=True)
        usual = beside_image if topics.resolve("camera_info") == unmapped else "camera_info"
        info_topic = (settings.camera_info_topic or usual) if rig.calibration is None else None
        own = self._subscribe(info_topic, ["sensor_msgs/msg/CameraInfo"], telemetry.read_camera_info, rig, topics)
        own += self._subscribe(settings.gimbal_topic, self.gimbal_types, self.read_gimbal, rig, topics)
        return rig, own + self._required

    def read_pose(self, vehicle: Vehicle, message: Any, arrival: float) -> None:
        telemetry.read_pose(vehicle, message, arrival)

    def read_fix(self, vehicle: Vehicle, message: Any, arrival: float) -> None:
        telemetry.read_fix(vehicle, message, arrival)

    def read_gimbal(self, rig: CameraRig, message: Any, arrival: float) -> None:
        telemetry.read_gimbal(rig, message, arrival)

    def explain_no_fix(self) -> str | None:
        """Why there is no latitude and longitude. None for a vehicle that shows no sign of having a receiver."""
        for fix in self._fix:
            if fix.heard:
                return f"{fix.topic} has no valid fix near the time of the frame"
            if self.vehicle.settings.fix_topic != ROWS["fix_topic"].default:
                return fix.explain_silence()
        return None

    def _subscribe(
        self,
        topic: str | None,
        types: Sequence[str],
        read: Read,
        rig: CameraRig | None = None,
        topics: Topics | None = None,
    ) -> list[Subscriber]:
        """A list of one subscriber, or of none if there is no topic. It feeds the `rig` if given, else the vehicle."""

        def on_message(message: Any) -> None:
            read(rig or self.vehicle, message, self._topics.now())

        made = [Subscriber(topics or self._topics, topic, types, on_message)] if topic else []
        self.subscribers += made
        return made
