"""Subscriptions that adapt to their publishers' message type and QoS, whichever end starts first."""

import functools
import importlib
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from vrf_perception.media.encodings import FrameDecoder
from vrf_perception.media.frame import Frame
from vrf_perception.messages.telemetry import TRANSPORTS, seconds
from vrf_perception.messages.video import VIDEO_TYPES, is_video
from vrf_perception.ros.messages import IMAGE_TYPES, nanoseconds
from vrf_perception.ros.topics import Topics
from vrf_perception.ros.transport import SilentLosses, cure_for_loss
from vrf_perception.ros.video_topics import VideoTopic, header_of

SENSOR_QUEUE = 100  # messages; a second of the fastest pose stream, in case the executor is held up
SUFFIXES = ("", *(f"/{transport}" for transport in TRANSPORTS))


class Offer(NamedTuple):
    """How a publisher sends its messages. `type_name` is as in `sensor_msgs/msg/Image`."""

    topic: str
    type_name: str
    reliable: bool = False
    latched: bool = False

    def __str__(self) -> str:
        return f"{self.topic} ({self.type_name.rpartition('/')[2]}, {'reliable' if self.reliable else 'best effort'})"


class Subscriber:
    """Calls `callback` with each message of a sensor's topic, whose type is one of `types`.

    Attributes:
        heard: whether any message has arrived.
        offers: how it is subscribed now.
    """

    def __init__(self, topics: Topics, topic: str, types: Sequence[str], callback: Callable[[Any], None]) -> None:
        self._topics, self.types, self._callback = topics, types, callback
        self.topic, self.heard = topics.resolve(topic), False
        self.offers: dict[Offer, Any] = {}
        self._publishers: dict[bytes, Offer] = {}  # oldest first
        self._missing_package = ""

    def follow(self) -> None:
        """Looks at the publishers, and subscribes to suit them. Call it regularly, on the executor's thread."""
        listed = self._listed()
        self._publishers = {gid: offer for gid, offer in self._publishers.items() if gid in listed} | listed
        offers = list(self._publishers.values()) or self._without_publishers()
        # A node can take only one type from a topic. The newest publisher decides, as a crashed one stays listed.
        wanted = {offer for offer in offers if offer[:2] == offers[-1][:2]}
        for offer in self.offers.keys() - wanted:
            self._topics.destroy(self.offers.pop(offer))
        self._missing_package = ""
        for offer in wanted - self.offers.keys():
            package, _, name = offer.type_name.split("/")
            try:
                message_type = getattr(importlib.import_module(f"{package}.msg"), name)
            except ImportError as error:
                self._missing_package = f"{offer.topic} carries {offer.type_name}, which is not installed: {error}"
                if offer.type_name in VIDEO_TYPES:
                    distro = os.environ.get("ROS_DISTRO", "$ROS_DISTRO")
                    self._missing_package += f"; sudo apt install ros-{distro}-{package.replace('_', '-')}"
            else:
                self.offers[offer] = self._subscribe(offer, message_type)

    def close(self) -> None:
        while self.offers:
            self._topics.destroy(self.offers.popitem()[1])

    def explain_silence(self) -> str:
        """Why no message may be arriving."""
        if self._publishers:
            return self._missing_package or f"no message has arrived on {self.topic}"
        if others := self._topics.node.get_publishers_info_by_topic(self.topic):
            return f"{self.topic} carries {others[0].topic_type}, not {' or '.join(self.types)}"
        return f"nothing publishes {self.topic}"

    def _listed(self, suffix: str = "") -> dict[bytes, Offer]:
        offers, topic = {}, self.topic + suffix
        for info in self._topics.node.get_publishers_info_by_topic(topic):
            if info.topic_type in self.types:
                reliable = info.qos_profile.reliability == ReliabilityPolicy.RELIABLE
                latched = reliable and info.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL
                offers[bytes(info.endpoint_gid)] = self._suit(Offer(topic, info.topic_type, reliable, latched))
        return offers

    def _suit(self, offer: Offer) -> Offer:
        """Best effort hears every publisher. Only a latched message needs a reliable subscription."""
        return offer._replace(reliable=offer.latched)

    def _without_publishers(self) -> list[Offer]:
        return [Offer(self.topic, self.types[0])] if len(self.types) == 1 else list(self.offers)

    def _subscribe(self, offer: Offer, message_type: type) -> Any:
        def on_message(message: Any) -> None:
            self._callback(message)
            self.heard = True  # only now, since another thread may look at any moment

        return self._topics.subscription(message_type, offer.topic, on_message, _qos(offer, SENSOR_QUEUE))


class ImageSubscriber(Subscriber):
    """Calls `callback` with each frame of `topic` or, while that has no publisher, of one with a suffix.

    A frame's `label` is its header.

    `on_lost` is called with the number of best-effort frames that have gone missing, and `on_appear` when a topic
    without a publisher gets one. `on_video_lost` gets a number of H.264 or H.265 frames that have no whole picture, and
    the cause.
    """

    def __init__(
        self,
        topics: Topics,
        topic: str,
        callback: Callable[[Frame], None],
        on_lost: Callable[[int], None],
        on_appear: Callable[[], None],
        on_video_lost: Callable[[int, str], None],
    ) -> None:
        super().__init__(topics, topic, [*IMAGE_TYPES, *VIDEO_TYPES], callback)
        self._images, self._on_video_lost = FrameDecoder(), on_video_lost
        self._decoding = threading.Lock()
        self._video: VideoTopic | None = None
        self._recent: deque[tuple[bool, int]] = deque(maxlen=8)  # the reliability and stamp of the last few frames
        self._on_lost = lambda event: on_lost(event.total_count_change)
        self._count_lost, self._on_appear, self._silent_losses = on_lost, on_appear, SilentLosses()

    def follow(self) -> None:
        had_publisher = bool(self._publishers)
        super().follow()
        if self._publishers and not had_publisher:
            self._on_appear()
        if (lost := self._silent_losses.poll()) and not all(offer.reliable for offer in self.offers):
            self._count_lost(lost)

    def close(self) -> None:
        super().close()
        self._end_video()

    def offer(self, header: Any, bgr: np.ndarray) -> None:
        """These frames are on a topic already."""

    def explain_loss(self) -> str:
        return cure_for_loss(self._publishers) or "its buffers are large enough, so the CPU or the link is overloaded"

    def explain_silence(self) -> str:
        node = self._topics.node
        if self._missing_package:
            return self._missing_package
        if self._publishers and self._video and (cause := self._video.explain_silence()):
            return f"no pictures from {next(iter(self.offers))}: {cause}"
        if self._publishers:
            cure = cure_for_loss(self._publishers)
            causes = "it has stalled" + (f", or its frames are lost in transport; for that, {cure}" if cure else "")
            return f"no frames from the publisher of {next(iter(self.offers))}: {causes}"
        if node.count_publishers(self.topic):
            return super().explain_silence()
        images = [topic for topic, types in node.get_topic_names_and_types() if set(self.types) & set(types)]
        existing = [topic for topic in images if node.count_publishers(topic) and not topic.endswith("/debug_image")]
        return f"no publisher on {self.topic}; image topics that exist: {', '.join(sorted(existing)) or 'none'}"

    def _listed(self, suffix: str = "") -> dict[bytes, Offer]:
        return next(filter(None, map(super()._listed, SUFFIXES)), {})

    def _suit(self, offer: Offer) -> Offer:
        """Reliable where it is offered, since best effort loses a whole frame with any one of its fragments."""
        return offer._replace(latched=False)

    def _without_publishers(self) -> list[Offer]:
        """Waits as the most common camera needs, so that such a camera's first frame is not missed."""
        return [Offer(self.topic, self.types[0], reliable=True)]

    def _subscribe(self, offer: Offer, message_type: type) -> Any:
        depth = 1 if offer.type_name == self.types[0] else SENSOR_QUEUE  # only an Image cannot be a video's packet
        arguments = message_type, offer.topic, functools.partial(self._on_frame, offer.reliable), _qos(offer, depth)
        if self._publishers:
            self._topics.node.get_logger().info(f"listening to {offer}")
        try:
            return self._topics.subscription(*arguments, None if offer.reliable else self._on_lost)
        except RuntimeError:  # not every middleware reports lost messages
            return self._topics.subscription(*arguments)

    def describe(self) -> str:
        return ", ".join(map(str, self.offers))

    def _on_frame(self, reliable: bool, message: Any) -> None:
        """With publishers of both reliabilities there are two subscriptions, and a reliable frame arrives on both."""
        if len(self.offers) > 1:
            stamp = nanoseconds(header_of(message).stamp)
            if (not reliable, stamp) in self._recent:
                self._recent.remove((not reliable, stamp))
                return
            self._recent.append((reliable, stamp))
        if is_video(message):
            self._video = self._video or VideoTopic(self._callback, self._on_video_lost)
            self._video.add(message)
        else:
            self._end_video()
            self._callback(Frame(seconds(message), functools.partial(self._decode, message), label=message.header))

    def _decode(self, message: Any) -> np.ndarray:
        with self._decoding:
            return self._images.decode(message)

    def _end_video(self) -> None:
        if self._video is not None:
            self._video.stop()
            self._video = None


def _qos(offer: Offer, depth: int) -> QoSProfile:
    reliability = ReliabilityPolicy.RELIABLE if offer.reliable else ReliabilityPolicy.BEST_EFFORT
    durability = DurabilityPolicy.TRANSIENT_LOCAL if offer.latched else DurabilityPolicy.VOLATILE
    return QoSProfile(depth=depth, reliability=reliability, durability=durability)
