"""A subscription that follows whichever camera publishes: its message type, its reliability, its restarts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CompressedImage, Image

from vrf_perception.ros.messages import only_lost_messages
from vrf_perception.ros.transport import cure_for_loss

IMAGE_TYPES = {"sensor_msgs/msg/Image": Image, "sensor_msgs/msg/CompressedImage": CompressedImage}


@dataclass(frozen=True)
class Offer:
    """How a publisher sends its frames."""

    topic: str
    message_type: type
    reliable: bool

    def __str__(self) -> str:
        return f"{self.topic} ({self.message_type.__name__}, {'reliable' if self.reliable else 'best effort'})"


class Intake:
    """Calls `on_frame` with each frame of `topic` or, while that has no publisher, of `topic`/compressed.

    `on_lost` is called with the number of best-effort frames that the middleware has found to be missing.
    """

    def __init__(self, node: Node, topic: str, on_frame: Callable[[Any], None], on_lost: Callable[[int], None]) -> None:
        self._node, self._topic, self._on_frame = node, topic, on_frame
        self._on_lost = lambda event: on_lost(event.total_count_change)
        self._publishers: dict[bytes, Offer] = {}  # oldest first
        self._subscription: Any = None
        # Until there is a publisher: one that matches this would be followed in just this way, so it loses no frame.
        self.offer = Offer(topic, Image, reliable=True)

    def follow(self) -> None:
        """Subscribes as the newest publisher needs, since one that crashed stays listed for many seconds."""
        listed = self._listed(self._topic) or self._listed(f"{self._topic}/compressed")
        known = {gid: offer for gid, offer in self._publishers.items() if gid in listed}
        # Of those that appear together a best-effort one goes last, because that subscription hears both kinds.
        self._publishers = known | dict(sorted(listed.items(), key=lambda item: not item[1].reliable))
        wanted = next(reversed(self._publishers.values()), Offer(self._topic, Image, reliable=True))
        if self._subscription is None or wanted != self.offer:
            self._subscribe(wanted)

    def explain_silence(self) -> str:
        """Why no frame may be arriving."""
        if self._publishers:
            return (
                f"no frames from the publisher of {self.offer}: it has stalled, or its frames are lost in transport;"
                f" for that, {cure_for_loss()}"
            )
        if others := self._node.get_publishers_info_by_topic(self._topic):
            return f"{self._topic} carries {others[0].topic_type}, not an Image or a CompressedImage"
        existing = [
            topic
            for topic, types in self._node.get_topic_names_and_types()
            if IMAGE_TYPES.keys() & types and not topic.endswith("/debug_image") and self._listed(topic)
        ]
        return f"no publisher on {self._topic}; image topics that exist: {', '.join(sorted(existing)) or 'none'}"

    def close(self) -> None:
        if self._subscription is not None:
            self._node.destroy_subscription(self._subscription)
            self._subscription = None

    def _listed(self, topic: str) -> dict[bytes, Offer]:
        return {
            bytes(info.endpoint_gid): Offer(
                topic, IMAGE_TYPES[info.topic_type], info.qos_profile.reliability == ReliabilityPolicy.RELIABLE
            )
            for info in self._node.get_publishers_info_by_topic(topic)
            if info.topic_type in IMAGE_TYPES
        }

    def _subscribe(self, offer: Offer) -> None:
        self.close()
        # Reliable where it is offered: best effort loses a whole frame with any one of its fragments.
        reliability = ReliabilityPolicy.RELIABLE if offer.reliable else ReliabilityPolicy.BEST_EFFORT
        arguments = offer.message_type, offer.topic, self._on_frame, QoSProfile(depth=1, reliability=reliability)
        try:
            events = only_lost_messages(None if offer.reliable else self._on_lost)
            self._subscription = self._node.create_subscription(*arguments, event_callbacks=events)
        except RuntimeError:  # not every middleware reports lost messages
            self._subscription = self._node.create_subscription(*arguments, event_callbacks=only_lost_messages(None))
        if offer != self.offer:
            self._node.get_logger().info(f"listening to {offer}")
        self.offer = offer
