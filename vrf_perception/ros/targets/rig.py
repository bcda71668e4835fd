"""One camera's calibration and how it is held."""

import posixpath
import threading
from typing import Any

from vrf_perception.geo import Camera, CannotLocate, Pose, camera_pose
from vrf_perception.geo.history import PoseHistory
from vrf_perception.geo.mount import from_mavlink_axes, mavlink_gimbal_reference
from vrf_perception.ros.stage import Frame, Ports
from vrf_perception.ros.targets.listener import Listener
from vrf_perception.ros.targets.parameters import mount_of
from vrf_perception.ros.targets.vehicle import Vehicle, seconds, xyzw

GIMBAL_TYPES = ("geometry_msgs/msg/QuaternionStamped", "mavros_msgs/msg/GimbalDeviceAttitudeStatus")


class Rig:
    """The mount comes from a gimbal topic, from `camera_mount`, or failing both from TF. It is never guessed."""

    def __init__(self, ports: Ports, vehicle: Vehicle) -> None:
        self._values, self._vehicle = ports.values, vehicle
        numbers, self._reference = mount_of(ports.values, ports.index)
        self._mount = Pose.from_angles(numbers[:3], *numbers[3:]) if numbers else None

        folder, image = posixpath.split(ports.image_topic.removesuffix("/compressed"))
        self._rectified = "image_rect" in image if ports.values["rectified"] is None else ports.values["rectified"]
        self._info: Any = None
        topic = _camera_info_topic(ports, folder)
        self._info_input = Listener(ports, topic, ("sensor_msgs/msg/CameraInfo",), self._on_info)

        self._lock = threading.Lock()
        self._attitudes, self._mavlink = PoseHistory("gimbal attitude"), False
        gimbal = ports.values["gimbal_topic"]
        self._gimbal_input = Listener(ports, ports.topic(gimbal), GIMBAL_TYPES, self._on_gimbal) if gimbal else None

    def follow(self) -> None:
        """Looks for the publishers of the inputs that have been silent so far."""
        for source in (self._vehicle, self._info_input, self._gimbal_input):
            if source is not None:
                source.follow()

    def camera(self, frame: Frame) -> Camera:
        self._info_input.check()
        camera = Camera.from_camera_info(self._info, self._rectified)
        height, width = frame.bgr.shape[:2]
        if (camera.width, camera.height) != (width, height):
            raise CannotLocate(
                f"the calibration is for {camera.width}x{camera.height}, but frames are {width}x{height}"
            )
        return camera

    def pose(self, frame: Frame) -> Pose:
        """The optical frame in the world."""
        body = self._vehicle.pose(frame.stamp)
        if self._gimbal_input is None:
            if self._mount is None:
                return body @ self._vehicle.mount(frame.header.frame_id, frame.stamp)
            return camera_pose(body, self._mount, self._reference)
        self._gimbal_input.check()
        with self._lock:
            gimbal, reference = self._attitudes.at(frame.stamp, self._values["pose_timeout"]), self._reference
        mount = self._mount or Pose()
        rotation = from_mavlink_axes(gimbal.rotation, reference) if self._mavlink else gimbal.rotation
        return camera_pose(body, Pose(mount.position, rotation @ mount.rotation, gimbal.covariance), reference)

    def _on_info(self, message: Any) -> None:
        self._info = message

    def _on_gimbal(self, message: Any) -> None:
        with self._lock:
            self._mavlink = hasattr(message, "flags")
            if self._mavlink and (reference := mavlink_gimbal_reference(message.flags)) != self._reference:
                self._reference, self._attitudes = reference, PoseHistory(self._attitudes.name)
            attitude = message.q if self._mavlink else message.quaternion
            self._attitudes.add_pose(seconds(message), (0, 0, 0), xyzw(attitude))


def _camera_info_topic(ports: Ports, image_folder: str) -> str:
    """The parameter, else a remapping of `camera_info`, else the image's sibling, where camera drivers put it."""
    name = ports.topic(ports.values["camera_info_topic"] or "camera_info")
    remapped = ports.node.resolve_topic_name(name) != ports.node.resolve_topic_name(name, only_expand=True)
    return name if ports.values["camera_info_topic"] or remapped else posixpath.join(image_folder, "camera_info")
