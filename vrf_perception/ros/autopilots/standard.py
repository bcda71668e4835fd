"""Subscribes to the topics of a vehicle and its cameras."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from vrf_perception.geo import CameraRig, Vehicle
from vrf_perception.messages import telemetry
from vrf_perception.messages.autopilots import Autopilot
from vrf_perception.ros.subscriber import Subscriber
from vrf_perception.ros.topics import Topics
from vrf_perception.settings import ROWS

Read = Callable[[Any, Any, float], None]  # takes the vehicle or a rig, a message, and when the message arrived


class VehicleReader:
    """Feeds `vehicle` from the topics that its settings name. `autopilot` says how each is read.

    Attributes:
        subscribers: all of them, the cameras' too.
    """

    def __init__(self, topics: Topics, vehicle: Vehicle, autopilot: Autopilot) -> None:
        self.vehicle, self._topics, self._autopilot, settings = vehicle, topics, autopilot, vehicle.settings
        self.subscribers: list[Subscriber] = []
        self._required = self._subscribe(settings.pose_topic, autopilot.pose_types, autopilot.read_pose)
        self._required += self._subscribe(settings.range_topic, ["sensor_msgs/msg/Range"], telemetry.read_range)
        self._subscribe(settings.attitude_topic, ["sensor_msgs/msg/Imu"], telemetry.read_attitude)
        self._fix = self._subscribe(settings.fix_topic, autopilot.fix_types, autopilot.read_fix)
        if settings.world_frame or not (settings.pose_topic and (settings.camera_mount or settings.gimbal_topic)):
            for topic, static in (("/tf", False), ("/tf_static", True)):
                read = functools.partial(telemetry.read_transforms, static=static)
                self._subscribe(topic, ["tf2_msgs/msg/TFMessage"], read)

    def add_camera(self, topics: Topics, camera: int) -> tuple[CameraRig, list[Subscriber]]:
        """The camera's rig, and the subscribers that must have been heard before a frame of it can be placed."""
        settings, autopilot = self.vehicle.settings, self._autopilot
        rig, beside_image = telemetry.camera_rig(self.vehicle, camera, topics.resolve(settings.image_topic))
        # The setting, or a remapping of `camera_info`, overrides the topic beside the image.
        unmapped = topics.node.resolve_topic_name(topics.name("camera_info"), only_expand=True)
        usual = beside_image if topics.resolve("camera_info") == unmapped else "camera_info"
        info_topic = (settings.camera_info_topic or usual) if rig.calibration is None else None
        own = self._subscribe(info_topic, ["sensor_msgs/msg/CameraInfo"], telemetry.read_camera_info, rig, topics)
        own += self._subscribe(settings.gimbal_topic, autopilot.gimbal_types, autopilot.read_gimbal, rig, topics)
        autopilot.rigs.append(rig)
        return rig, own + self._required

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
