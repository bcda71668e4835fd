"""Subscribes to PX4's topics over uXRCE-DDS."""

import importlib
import posixpath
import re
from collections.abc import Sequence
from typing import Any

from vrf_perception.errors import ConfigError
from vrf_perception.geo import Vehicle
from vrf_perception.messages.autopilots import Px4
from vrf_perception.ros.autopilots.standard import Read, VehicleReader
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
        if (pose_topic := vehicle.settings.pose_topic) and not vehicle.settings.range_topic:
            local = posixpath.join(posixpath.dirname(pose_topic), px4.range_name)
            self._subscribe(local, px4.range_types, px4.read_range)

    def _subscribe(
        self, topic: str | None, types: Sequence[str], read: Read, *rig: Any, **options: Any
    ) -> list[Subscriber]:
        """From 1.16, the topic of a message whose layout has changed ends in its version."""
        package, _, name = types[0].split("/")
        version = getattr(getattr(self._messages, name), "MESSAGE_VERSION", 0) if package == "px4_msgs" else 0
        if topic and version and not re.search(r"_v\d+$", topic):
            topic = f"{topic}_v{version}"
        return super()._subscribe(topic, types, read, *rig, **options)
