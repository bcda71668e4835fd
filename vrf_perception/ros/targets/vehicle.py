"""What the autopilot says: where the vehicle is, how high, and where on Earth."""

import contextlib
import math
import threading
from typing import Any

import numpy as np
from rclpy.qos import DurabilityPolicy, QoSProfile
from tf2_msgs.msg import TFMessage

from vrf_perception.geo import CannotLocate, Ground, Pose
from vrf_perception.geo.frames import FrameTree
from vrf_perception.geo.history import History, PoseHistory
from vrf_perception.ros.messages import nanoseconds
from vrf_perception.ros.stage import Ports
from vrf_perception.ros.targets.listener import SENSOR_QOS, Listener

POSE_TYPES = ("nav_msgs/msg/Odometry", "geometry_msgs/msg/PoseStamped", "geometry_msgs/msg/PoseWithCovarianceStamped")
STATIC_QOS = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
FIX_TIMEOUT = 2.0
RANGE_TIMEOUT = 1.0
RANGE_READINGS = 5  # their median passes over a car or a bad echo
LEAST_UPRIGHT = math.cos(math.radians(45))  # beyond this tilt a range says little about the ground below


class Vehicle:
    """Shared by a node's cameras. Readings arrive on the executor's thread and are asked for on the worker's."""

    def __init__(self, ports: Ports) -> None:
        self._values = values = ports.values
        self._lock = threading.RLock()
        self._namespace = ports.node.get_namespace().strip("/")
        self._frames, self._poses = FrameTree(), PoseHistory("pose")
        self._ranges: History[float] = History("valid range")
        self._fixes: History[tuple[float, float, float]] = History("fix")
        self.world_frame, self._child_frame = values["world_frame"], ""

        def listen(parameter: str, types: tuple[str, ...], callback: Any) -> Listener | None:
            return Listener(ports, values[parameter], types, callback) if values[parameter] else None

        self._pose_input = listen("pose_topic", POSE_TYPES, self._on_pose)
        self._range_input = listen("range_topic", ("sensor_msgs/msg/Range",), self._on_range)
        listen("fix_topic", ("sensor_msgs/msg/NavSatFix",), self._on_fix)
        if not (values["pose_topic"] and (values["camera_mount"] or values["gimbal_topic"])):
            ports.subscribe(TFMessage, "/tf", lambda message: self._on_transforms(message, False), SENSOR_QOS)
            ports.subscribe(TFMessage, "/tf_static", lambda message: self._on_transforms(message, True), STATIC_QOS)

    def follow(self) -> None:
        if self._pose_input is not None:
            self._pose_input.follow()

    def pose(self, stamp: float) -> Pose:
        """The body in the world. The parameters stand in for each variance that the source leaves at zero."""
        values = self._values
        assumed = np.square(
            [values["position_std"]] * 3 + [math.radians(values[f"{axis}_std"]) for axis in ("tilt", "tilt", "heading")]
        )
        with self._lock:
            if self._pose_input is None:
                pose = self._frames.lookup(self.world_frame, self._body_frame(), stamp, values["pose_timeout"])
            else:
                self._pose_input.check()
                pose = self._poses.at(stamp, values["pose_timeout"])
                ((_, (_, _, stated)),) = self._poses.near(stamp, values["pose_timeout"])
                assumed = assumed if stated is None else assumed * (stated.diagonal() == 0)
        return Pose(pose.position, pose.rotation, pose.covariance + np.diag(assumed))

    def mount(self, frame_id: str, stamp: float) -> Pose:
        """The camera's optical frame on the body, from TF."""
        with self._lock:
            body_frame = self._body_frame()
            if frame_id.lstrip("/") == "base_link":
                raise CannotLocate("the image's frame_id is base_link, not an optical frame: set camera_mount")
            try:
                return self._frames.lookup(body_frame, frame_id, stamp, self._values["pose_timeout"])
            except CannotLocate as problem:
                raise CannotLocate(
                    f"the camera's mount is unknown ({problem}): publish it, or set camera_mount"
                ) from None

    def ground(self, stamp: float) -> Ground:
        if self._range_input is None:
            return Ground(self._values["ground_height"], self._values["ground_std"])
        self._range_input.check()
        heights = []
        with self._lock:
            for taken, distance in self._ranges.near(stamp, RANGE_TIMEOUT, RANGE_READINGS):
                with contextlib.suppress(CannotLocate):
                    body = self.pose(taken)
                    if body.rotation[2, 2] > LEAST_UPRIGHT:
                        heights.append(body.position[2] - distance * body.rotation[2, 2])
        if not heights:
            raise CannotLocate("no recent range was taken with the vehicle's pose known and near level")
        return Ground(float(np.median(heights)), self._values["ground_std"], measured=True)

    def anchor(self, stamp: float) -> tuple[np.ndarray, tuple[float, float, float]] | None:
        """A point of the world frame with its latitude, longitude and altitude, if there is a recent fix."""
        with self._lock, contextlib.suppress(CannotLocate):
            for taken, fix in self._fixes.near(stamp, FIX_TIMEOUT, 3):
                with contextlib.suppress(CannotLocate):
                    return self.pose(taken).position, fix
        return None

    def _body_frame(self) -> str:
        """Stacks that fly several vehicles put each one's frames in its namespace."""
        own = f"{self._namespace}/base_link"
        return self._values["body_frame"] or self._child_frame or (own if own in self._frames else "base_link")

    def _on_pose(self, message: Any) -> None:
        pose, covariance = message.pose, None
        if hasattr(pose, "covariance"):
            pose, covariance = pose.pose, np.reshape(pose.covariance, (6, 6))
            known = np.isfinite(covariance).all(1) & (covariance.diagonal() > 0)  # -1 and NaN mean unknown
            covariance = np.where(np.outer(known, known), covariance, 0)
        world_frame = message.header.frame_id or self._values["world_frame"]
        with self._lock:
            if world_frame != self.world_frame:
                self.world_frame, self._poses = world_frame, PoseHistory("pose")
            self._child_frame = getattr(message, "child_frame_id", "")
            self._poses.add_pose(seconds(message), _xyz(pose.position), xyzw(pose.orientation), covariance)

    def _on_transforms(self, message: TFMessage, static: bool) -> None:
        with self._lock:
            for link in message.transforms:
                position, rotation = _xyz(link.transform.translation), xyzw(link.transform.rotation)
                stamp = None if static else seconds(link)
                self._frames.add(link.header.frame_id, link.child_frame_id, stamp, position, rotation)

    def _on_range(self, message: Any) -> None:
        """Sensors report no echo as a limit, zero or an infinity."""
        if max(message.min_range, 0) < message.range < (message.max_range or math.inf):
            with self._lock:
                self._ranges.add(seconds(message), message.range)

    def _on_fix(self, message: Any) -> None:
        latitude, longitude = message.latitude, message.longitude
        if message.status.status >= 0 and abs(latitude) <= 90 and abs(longitude) <= 360 and (latitude or longitude):
            with self._lock:
                self._fixes.add(seconds(message), (latitude, longitude, message.altitude))


def seconds(message: Any) -> float:
    return nanoseconds(message.header.stamp) / 1e9


def xyzw(quaternion: Any) -> tuple[float, ...]:
    return quaternion.x, quaternion.y, quaternion.z, quaternion.w


def _xyz(vector: Any) -> tuple[float, ...]:
    return vector.x, vector.y, vector.z
