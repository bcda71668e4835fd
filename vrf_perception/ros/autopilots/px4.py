"""Subscribes to PX4's topics over uXRCE-DDS."""

import importlib
import re

from vrf_perception.errors import ConfigError
from vrf_perception.geo import Vehicle
from vrf_perception.messages.autopilots import Feed, Px4
from vrf_perception.ros.autopilots.standard import VehicleReader
from vrf_perception.ros.subscriber import Subscriber
from vrf_perception.ros.topics import Topics


class Px4Reader(VehicleReader):
    def __init__(self, topics: Topics, vehicle: Vehicle, px4: Px4) -> None:
        try:
            self._messages = importlib.import_module("px4_msgs.msg")
        except ImportError:
            cure = "build the release of github.com/PX4/px4_msgs that matches the firmware, and source it"
            raise ConfigError(f"autopilot px4 needs the package px4_msgs: {cure}") from None
        super().__init__(topics, vehicle, px4)

    def _subscriber(self, topics: Topics, feed: Feed) -> Subscriber:
        """From 1.16, the topic of a message whose layout has changed ends in its version."""
        package, _, name = feed.types[0].split("/")
        version = getattr(getattr(self._messages, name), "MESSAGE_VERSION", 0) if package == "px4_msgs" else 0
        if version and not re.search(r"_v\d+$", feed.topic):
            feed = feed._replace(topic=f"{feed.topic}_v{version}")
        return super()._subscriber(topics, feed)
