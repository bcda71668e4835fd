"""A subscription that suits its publisher's type and durability, whichever of the two starts first."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from vrf_perception.geo import CannotLocate
from vrf_perception.ros.messages import LATCHED_QOS
from vrf_perception.ros.stage import Ports

SENSOR_QOS = QoSProfile(depth=100, reliability=ReliabilityPolicy.BEST_EFFORT)  # hears reliable publishers too


class Listener:
    """Calls `callback` with each message of `topic`, whose type is one of `types`, such as `nav_msgs/msg/Odometry`."""

    def __init__(self, ports: Ports, topic: str, types: Sequence[str], callback: Callable[[Any], None]) -> None:
        self.topic = ports.node.resolve_topic_name(topic)
        self._ports, self._types, self._callback = ports, types, callback
        self._subscribed: set[bool] = set()  # whether latched
        self._heard = False
        self._silence = f"nothing publishes {self.topic}"
        if len(types) == 1:
            self._subscribe(types[0], latched=False)
        self.follow()

    def check(self) -> None:
        """Raises, with the reason, if no message has ever arrived."""
        if not self._heard:
            raise CannotLocate(self._silence)

    def follow(self) -> None:
        """Looks for the publisher. Call it now and then on the executor's thread."""
        if self._heard:
            return
        for info in self._ports.node.get_publishers_info_by_topic(self.topic):
            if info.topic_type not in self._types:
                self._silence = f"{self.topic} carries {info.topic_type}, not {' or '.join(self._types)}"
                continue
            self._silence = f"no message has arrived on {self.topic}"
            qos = info.qos_profile
            kept = qos.durability == DurabilityPolicy.TRANSIENT_LOCAL and qos.reliability == ReliabilityPolicy.RELIABLE
            try:
                for latched in {False, kept} - self._subscribed:
                    self._subscribe(info.topic_type, latched)
            except ImportError as error:
                self._silence = f"{self.topic} carries {info.topic_type}, which is not installed: {error}"
            return

    def _subscribe(self, type_name: str, latched: bool) -> None:
        module, _, name = type_name.rpartition("/")
        message_type = getattr(importlib.import_module(module.replace("/", ".")), name)
        self._ports.subscribe(message_type, self.topic, self._on_message, LATCHED_QOS if latched else SENSOR_QOS)
        self._subscribed.add(latched)

    def _on_message(self, message: Any) -> None:
        self._callback(message)
        self._heard = True  # only now, since the worker may ask at any moment
