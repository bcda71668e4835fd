"""The extension point: work that follows one camera's detections, such as tracking or drawing."""

import posixpath
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from rclpy.node import Node
from rclpy.publisher import Publisher
from rclpy.qos import QoSProfile
from std_msgs.msg import Header

from vrf_perception.detections import Detections
from vrf_perception.ros.messages import NO_PUBLISHER_EVENTS, OUTPUT_QOS

OK, WARN, ERROR = range(3)


@dataclass
class Status:
    """One line of /diagnostics."""

    level: int
    message: str
    values: dict[str, Any] = field(default_factory=dict)


@dataclass
class Frame:
    """A frame whose detections have just been published. Boxes are in its own pixels.

    Attributes:
        stamp: seconds; the header's, or the node's time if the camera leaves its stamps at zero.
        bgr: the picture as the camera sent it, not rotated.
        detections: what was published.
        candidates: those, and the weaker boxes down to the lowest `score_floor` of any stage.
        labels: what `class_id` holds for each class: its name or its index.
        tracks: set by a tracking stage for the stages after it.
    """

    header: Header
    stamp: float
    bgr: np.ndarray
    detections: Detections
    candidates: Detections
    threshold: float
    class_names: tuple[str, ...]
    labels: tuple[str, ...]
    tracks: Detections | None = None

    @property
    def shown(self) -> Detections:
        """What is drawn for a viewer: the tracks, or without tracking the detections."""
        return self.detections if self.tracks is None else self.tracks


class Ports:
    """One camera's topics. What is created here is destroyed when the node is cleaned up.

    Attributes:
        values: the node's parameters, as read by their `Setting`; live changes appear here.
        image_topic: the camera's image topic, in full and after remapping.
    """

    def __init__(self, node: Node, values: Mapping[str, Any], namespace: str, index: int) -> None:
        self.node, self.values, self.namespace, self.index = node, values, namespace, index
        self.image_topic: str = node.resolve_topic_name(self.topic(values["image_topic"]))
        self._destructors: list[Callable[[], Any]] = []

    def topic(self, name: str) -> str:
        """A relative name placed in the camera's namespace; an absolute or private one as it is."""
        return name if name.startswith("~") else posixpath.join(self.namespace, name)

    def publisher(self, message_type: type, name: str, qos: QoSProfile = OUTPUT_QOS) -> Publisher:
        publisher: Publisher = self.node.create_publisher(
            message_type, self.topic(name), qos, event_callbacks=NO_PUBLISHER_EVENTS
        )
        self._destructors.append(lambda: self.node.destroy_publisher(publisher))
        return publisher

    def subscribe(self, message_type: type, name: str, callback: Callable[[Any], None], qos: QoSProfile) -> None:
        """The callback runs on the executor's thread, also while a frame is being processed."""
        subscription = self.node.create_subscription(message_type, self.topic(name), callback, qos)
        self._destructors.append(lambda: self.node.destroy_subscription(subscription))

    def close(self) -> None:
        while self._destructors:
            self._destructors.pop()()


class Stage:
    """Built for each camera when the node is configured.

    Attributes:
        name: what diagnostics call it.
        score_floor: the lowest score that it wants in `Frame.candidates`.
    """

    name = "stage"
    score_floor = 1.0

    def process(self, frame: Frame) -> None:
        """Runs on the worker's thread. An exception is reported, and costs only this stage's output."""
        raise NotImplementedError

    def reset(self) -> None:
        """Runs on the worker's thread before a frame that follows a jump back in time, a pause, or new classes."""

    def status(self) -> Status | None:
        """Runs on the executor's thread, once a second."""
        return None
