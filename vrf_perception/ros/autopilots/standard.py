"""Subscribes to ROS's standard messages, as MAVROS, Aerostack2 and most estimators publish them."""

import functools
import posixpath
from collections.abc import Callable, Sequence
from typing import Any

from vrf_perception.geo import CameraRig, Vehicle
from vrf_perception.messages import telemetry
from vrf_perception.ros.subscriber import Subscriber
from vrf_perception.ros.topics import Topics
from vrf_perception.settings import ROWS

Read = Callable[[Any, Any, float], None]  # takes the vehicle or rig, a message, and when it arrived


class VehicleReader:
    """Feeds `vehicle` from the topics that its settings name.

    Attributes:
        required: those of the `subscribers` without which no frame can be placed.
    """

    def __init__(self, topics: Topics, vehicle: Vehicle) -> None:
        self.vehicle, self._topics, settings = vehicle, topics, vehicle.settings
        self.subscribers: list[Subscriber] = []
        self.required = self._subscribe(settings.pose_topic, telemetry.POSE_TYPES, telemetry.read_pose)
        self.required += self._subscribe(settings.range_topic, ["sensor_msgs/msg/Range"], telemetry.read_range)
        self._fix = self._subscribe(settings.fix_topic, ["sensor_msgs/msg/NavSatFix"], telemetry.read_fix)
        if settings.world_frame or not (settings.pose_topic and (settings.camera_mount or settings.gimbal_topic)):
            for topic, static in (("/tf", False), ("/tf_static", True)):
                read = functools.partial(telemetry.read_transforms, static=static)
                self._subscribe(topic, ["tf2_msgs/msg/TFMessage"], read)

    def explain_no_fix(self) -> str | None:
        """Why there is no latitude and longitude. None for a vehicle that shows no sign of having a receiver."""
        for fix in self._fix:
            if fix.heard:
                return f"{fix.topic} has no valid fix near the time of the frame"
            if self.vehicle.settings.fix_topic != ROWS["fix_topic"].default:
                return fix.explain_silence()
        return None

    def _subscribe(self, topic: str | None, types: Sequence[str], read: Read) -> list[Subscriber]:
        """A list of one subscriber, or of none if there is no topic."""
        made = [_subscriber(self._topics, topic, types, read, self.vehicle)] if topic else []
        self.subscribers += made
        return made


class RigReader:
    """Feeds one camera's `rig` with its CameraInfo and its gimbal's attitude. All `subscribers` are required."""

    def __init__(self, topics: Topics, vehicle: Vehicle, camera: int) -> None:
        settings = vehicle.settings
        folder, image = posixpath.split(topics.resolve(settings.image_topic).removesuffix("/compressed"))
        rectified = "image_rect" in image if settings.rectified is None else settings.rectified
        self.rig = rig = CameraRig(vehicle, camera, rectified)
        # Drivers put CameraInfo beside the image. The setting, or a remapping of `camera_info`, says otherwise.
        unmapped = topics.node.resolve_topic_name(topics.name("camera_info"), only_expand=True)
        usual = posixpath.join(folder, "camera_info") if topics.resolve("camera_info") == unmapped else "camera_info"
        info_topic = settings.camera_info_topic or usual
        self.subscribers = [Subscriber(topics, info_topic, ["sensor_msgs/msg/CameraInfo"], self._on_info)]
        if gimbal := settings.gimbal_topic:
            self.subscribers.append(_subscriber(topics, gimbal, telemetry.GIMBAL_TYPES, telemetry.read_gimbal, rig))

    def _on_info(self, message: Any) -> None:
        self.rig.calibration = message


def _subscriber(topics: Topics, topic: str, types: Sequence[str], read: Read, into: Vehicle | CameraRig) -> Subscriber:
    return Subscriber(topics, topic, types, lambda message: read(into, message, topics.now()))
