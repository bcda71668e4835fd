"""Creating the node's publishers and subscriptions: namespaces, QoS overrides and clean-up."""

import copy
import posixpath
from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from rclpy.publisher import Publisher
from rclpy.qos import QoSPolicyKind, QoSProfile
from rclpy.qos_overriding_options import QoSOverridingOptions

from vrf_perception.ros.messages import NO_PUBLISHER_EVENTS, NO_SUBSCRIPTION_EVENTS, OUTPUT_QOS


class Topics:
    """The topics of one namespace: a camera's, or the node's own. `close` destroys all that was created here."""

    def __init__(self, node: Node, namespace: str = "") -> None:
        self.node, self._namespace = node, namespace
        self._destructors: dict[Any, Callable[[Any], Any]] = {}

    def now(self) -> float:
        """The node's time in seconds, which may be simulated."""
        return self.node.get_clock().now().nanoseconds / 1e9

    def name(self, topic: str) -> str:
        """A relative name placed in this namespace; an absolute or private one as it is."""
        return topic if topic.startswith("~") else posixpath.join(self._namespace, topic)

    def resolve(self, topic: str) -> str:
        """The full name, after remapping."""
        return self.node.resolve_topic_name(self.name(topic))

    def publisher(self, message_type: type, topic: str, qos: QoSProfile = OUTPUT_QOS) -> Publisher:
        options = self._qos_options(topic, "publisher", qos, NO_PUBLISHER_EVENTS)
        publisher: Publisher = self.node.create_publisher(message_type, self.name(topic), **options)
        self._destructors[publisher] = self.node.destroy_publisher
        return publisher

    def subscription(
        self, message_type: type, topic: str, callback: Callable[[Any], None], qos: QoSProfile, on_lost: Any = None
    ) -> Any:
        """`on_lost` gets the middleware's reports of lost messages, if it makes any."""
        events = copy.copy(NO_SUBSCRIPTION_EVENTS)
        events.message_lost = on_lost
        options = self._qos_options(topic, "subscription", qos, events)
        subscription = self.node.create_subscription(message_type, self.name(topic), callback, **options)
        self._destructors[subscription] = self.node.destroy_subscription
        return subscription

    def destroy(self, entity: Any) -> None:
        self._destructors.pop(entity)(entity)

    def close(self) -> None:
        for entity in list(self._destructors):
            self.destroy(entity)

    def _qos_options(self, topic: str, kind: str, qos: QoSProfile, events: Any) -> dict[str, Any]:
        """Only policies that the user has overridden are declared: a declared one can no longer follow a publisher."""
        prefix, given = f"qos_overrides.{self.resolve(topic)}.{kind}.", self.node._parameter_overrides
        policies = [policy for name, policy in QoSPolicyKind.__members__.items() if prefix + name.lower() in given]
        overriding = QoSOverridingOptions(policies)
        return {"qos_profile": copy.copy(qos), "qos_overriding_options": overriding, "event_callbacks": events}
