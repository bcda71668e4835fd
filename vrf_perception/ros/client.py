"""Plays one camera of a detector node, for the demo, replays, benchmarks and tests."""

import contextlib
import posixpath
import queue
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import Image
from vision_msgs.msg import Detection2DArray, LabelInfo

from vrf_msgs.msg import FrameTiming
from vrf_perception.detections import Detections
from vrf_perception.messages.reading import parse_boxes, stamp_of
from vrf_perception.ros.messages import LATCHED_QOS, NO_PUBLISHER_EVENTS, image_message, make_header, nanoseconds
from vrf_perception.ros.tools.peer import TIMEOUT, Peer
from vrf_perception.ros.tools.process import NodeError, NodeProcess

_KEEP_UP_QOS = QoSProfile(depth=200)


@dataclass(frozen=True)
class Answer:
    """What the node made of one frame.

    Attributes:
        detections: None if the frame failed; `timing.failure` says why.
        timing: the node's vrf_msgs/FrameTiming, whose header is the frame's.
        received: `time.monotonic()` when the detections arrived here.
    """

    detections: Detections | None
    timing: FrameTiming
    received: float

    @property
    def stamp_ns(self) -> int:
        return nanoseconds(self.timing.header.stamp)


class CameraClient:
    """`detect` works in lockstep and loses no frame. `send` and `receive` run free, on one thread each if need be.

    Args:
        namespace: where the node publishes this camera's detections.
        image_topic: relative to the namespace, or absolute.
        answers: False leaves all listening to the caller, and `receive` then gives nothing.
    """

    def __init__(self, peer: Peer, namespace: str = "", image_topic: str = "image_raw", answers: bool = True) -> None:
        self.peer, self._namespace = peer, namespace
        self.image_topic = self.topic(image_topic)
        self.class_names: tuple[str, ...] = ()
        self._publisher: Any = None
        self._labels: Any = None
        self._connected = False
        self._arrays: deque[tuple[bytes, float]] = deque()
        self._timings: deque[FrameTiming] = deque()
        # Not a SimpleQueue: in Python 3.10 its get() can block for ever when the timeout is about to end.
        self._answers: queue.Queue[tuple[bytes | None, FrameTiming, float]] = queue.Queue()
        if answers:
            self.listen(Detection2DArray, "detections", self._on_array, raw=True)
            self.listen(FrameTiming, "timing", self._on_timing)

    def topic(self, name: str) -> str:
        return posixpath.join(self._namespace, name)

    def listen(self, message_type: type, name: str, callback: Callable[[Any], None], raw: bool = False) -> Any:
        """Subscribes to another output of the node, which misses nothing of the frames sent from now on."""
        self._connected = False
        return self.peer.node.create_subscription(message_type, self.topic(name), callback, _KEEP_UP_QOS, raw=raw)

    def connect(self, message_type: type = Image, reliable: bool = True, timeout: float = TIMEOUT) -> None:
        """Starts or restarts the camera, and waits until the node and this client hear each other."""
        self.disconnect()
        reliability = ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT
        arguments = message_type, self.image_topic, QoSProfile(depth=1, reliability=reliability)
        self._publisher = self.peer.node.create_publisher(*arguments, event_callbacks=NO_PUBLISHER_EVENTS)
        self.await_labels(timeout)
        self.peer.wait_for(self._is_followed, f"a detector node to subscribe to {self.image_topic}", timeout)

    def disconnect(self) -> None:
        if self._publisher is not None:
            self.peer.destroy(self.peer.node.destroy_publisher, self._publisher)
            self._publisher = None

    def send(self, frame: Any, stamp_ns: int | None = None, frame_id: str = "camera") -> None:
        """Publishes a BGR array with the given stamp (by default, now), a message, or after `connect` its bytes."""
        is_array = isinstance(frame, np.ndarray)
        message_type = Image if is_array else type(frame)
        if self._publisher is None or (self._publisher.msg_type is not message_type and message_type is not bytes):
            self.connect(message_type)
        elif not self._connected:
            self.await_labels()
        if is_array:
            frame = image_message(frame, make_header(time.time_ns() if stamp_ns is None else stamp_ns, frame_id))
        self._publisher.publish(frame)

    def receive(self, timeout: float = TIMEOUT) -> Answer | None:
        """The next answer, or None if there is none in time."""
        deadline = time.monotonic() + timeout
        while True:
            with contextlib.suppress(queue.Empty):
                data, timing, received = self._answers.get(timeout=min(max(deadline - time.monotonic(), 0), 0.1))
                detections = None if data is None else parse_boxes(data).detections(self.class_names)
                return Answer(detections, timing, received)
            self.peer.check()
            if time.monotonic() >= deadline:
                return None

    def detect(self, frame: Any, stamp_ns: int | None = None, frame_id: str = "camera") -> Answer:
        """Sends a frame and waits for its answer."""
        self.send(frame, stamp_ns, frame_id)
        answer = self.receive()
        if answer is None:
            raise NodeError(f"the node did not answer a frame of {self.image_topic} in {TIMEOUT:g} s")
        return answer

    def await_labels(self, timeout: float = TIMEOUT) -> None:
        """Subscriptions are discovered in order, so labels on a new one prove that the node knows all the others."""
        if self._labels is not None:
            self.peer.destroy(self.peer.node.destroy_subscription, self._labels)
        heard = []

        def on_labels(message: LabelInfo) -> None:
            self.class_names = tuple(entry.class_name for entry in message.class_map)
            heard.append(True)

        self._labels = self.peer.node.create_subscription(LabelInfo, self.topic("label_info"), on_labels, LATCHED_QOS)
        self.peer.wait_for(lambda: heard, f"a detector node to publish {self._labels.topic_name}", timeout)
        self._connected = True

    def _is_followed(self) -> bool:
        """Whether the node has settled on this camera's type and reliability. Other subscribers do not count."""
        node, publisher = self.peer.node, self._publisher
        labellers = node.get_publishers_info_by_topic(self._labels.topic_name)
        detectors = {(info.node_namespace, info.node_name) for info in labellers}
        return publisher.get_subscription_count() > 0 and any(
            (info.node_namespace, info.node_name) in detectors
            and info.topic_type.endswith(f"/{publisher.msg_type.__name__}")
            and info.qos_profile.reliability == publisher.qos_profile.reliability
            for info in node.get_subscriptions_info_by_topic(publisher.topic_name)
        )

    def _on_array(self, data: bytes) -> None:
        self._arrays.append((data, time.monotonic()))
        self._pair()

    def _on_timing(self, timing: FrameTiming) -> None:
        self._timings.append(timing)
        self._pair()

    def _pair(self) -> None:
        """Both topics are in frame order. Joining a node that is already at work can leave one half of a pair."""
        while self._timings:
            timing = self._timings[0]
            if timing.failure:
                self._answers.put((None, self._timings.popleft(), time.monotonic()))
            elif not self._arrays:
                return
            elif (stamp_ns := stamp_of(self._arrays[0][0])) == nanoseconds(timing.header.stamp):
                data, received = self._arrays.popleft()
                self._answers.put((data, self._timings.popleft(), received))
            else:
                (self._arrays if stamp_ns < nanoseconds(timing.header.stamp) else self._timings).popleft()


@contextlib.contextmanager
def running_node(parameters: Mapping[str, Any] | None = None, **options: Any) -> Iterator[CameraClient]:
    """Starts a one-camera node as `NodeProcess` does, and gives a client for it."""
    with NodeProcess(parameters, **options) as process, Peer(process) as peer:
        yield CameraClient(peer)
