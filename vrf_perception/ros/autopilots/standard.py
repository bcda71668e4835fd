"""Reads ROS's standard messages, as MAVROS, Aerostack2 and most estimators publish them."""

import math
import posixpath
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from vrf_perception.geo import CameraRig, Vehicle
from vrf_perception.ros.messages import seconds, xyz, xyzw
from vrf_perception.ros.subscriber import Subscriber
from vrf_perception.ros.topics import Topics

POSE_TYPES = ("nav_msgs/msg/Odometry", "geometry_msgs/msg/PoseStamped", "geometry_msgs/msg/PoseWithCovarianceStamped")
TF_TYPES = ("tf2_msgs/msg/TFMessage",)
GIMBAL_TYPES = ("geometry_msgs/msg/QuaternionStamped", "mavros_msgs/msg/GimbalDeviceAttitudeStatus")


class VehicleReader:
    """Feeds `vehicle` from the topics that its settings name.

    Attributes:
        required: those of the `subscribers` without which no frame can be placed.
    """

    def __init__(self, topics: Topics, vehicle: Vehicle) -> None:
        self.vehicle, settings = vehicle, vehicle.settings

        def subscribe(topic: str | None, types: Sequence[str], callback: Callable[[Any], None]) -> list[Subscriber]:
            return [Subscriber(topics, topic, types, callback)] if topic else []

        self.required = subscribe(settings.pose_topic, POSE_TYPES, self._on_pose)
        self.required += subscribe(settings.range_topic, ["sensor_msgs/msg/Range"], self._on_range)
        self.subscribers = self.required + subscribe(settings.fix_topic, ["sensor_msgs/msg/NavSatFix"], self._on_fix)
        if not (settings.pose_topic and (settings.camera_mount or settings.gimbal_topic)):
            self.subscribers += subscribe("/tf", TF_TYPES, self._on_transforms)
            self.subscribers += subscribe("/tf_static", TF_TYPES, lambda message: self._on_transforms(message, True))

    def _on_pose(self, message: Any) -> None:
        pose, covariance = message.pose, None
        if hasattr(pose, "covariance"):
            pose, covariance = pose.pose, np.reshape(pose.covariance, (6, 6))
        frames = message.header.frame_id, getattr(message, "child_frame_id", "")
        self.vehicle.add_pose(seconds(message), xyz(pose.position), xyzw(pose.orientation), covariance, *frames)

    def _on_transforms(self, message: Any, static: bool = False) -> None:
        for link in message.transforms:
            pose = xyz(link.transform.translation), xyzw(link.transform.rotation)
            stamp = None if static else seconds(link)
            self.vehicle.add_transform(link.header.frame_id, link.child_frame_id, stamp, *pose)

    def _on_range(self, message: Any) -> None:
        """Sensors report no echo as a limit, zero or an infinity."""
        if max(message.min_range, 0) < message.range < (message.max_range or math.inf):
            self.vehicle.add_range(seconds(message), message.range)

    def _on_fix(self, message: Any) -> None:
        if message.status.status >= 0:
            self.vehicle.add_fix(seconds(message), message.latitude, message.longitude, message.altitude)


class RigReader:
    """Feeds one camera's `rig` with its CameraInfo and its gimbal's attitude. All `subscribers` are required."""

    def __init__(self, topics: Topics, vehicle: Vehicle, camera: int) -> None:
        settings = vehicle.settings
        folder, image = posixpath.split(topics.resolve(settings.image_topic).removesuffix("/compressed"))
        rectified = "image_rect" in image if settings.rectified is None else settings.rectified
        self.rig = CameraRig(vehicle, camera, rectified)
        # Drivers put CameraInfo beside the image. The setting, or a remapping of `camera_info`, says otherwise.
        unmapped = topics.node.resolve_topic_name(topics.name("camera_info"), only_expand=True)
        usual = posixpath.join(folder, "camera_info") if topics.resolve("camera_info") == unmapped else "camera_info"
        info_topic = settings.camera_info_topic or usual
        self.subscribers = [Subscriber(topics, info_topic, ["sensor_msgs/msg/CameraInfo"], self._on_info)]
        if settings.gimbal_topic:
            self.subscribers.append(Subscriber(topics, settings.gimbal_topic, GIMBAL_TYPES, self._on_gimbal))

    def _on_info(self, message: Any) -> None:
        self.rig.calibration = message

    def _on_gimbal(self, message: Any) -> None:
        flags = getattr(message, "flags", None)
        self.rig.add_gimbal_attitude(seconds(message), xyzw(message.quaternion if flags is None else message.q), flags)
