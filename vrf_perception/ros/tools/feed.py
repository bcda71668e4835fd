"""Feeds a node as a camera and an autopilot do, without waiting for it, and notes what it publishes and when."""

import contextlib
import functools
import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from nav_msgs.msg import Odometry
from sensor_msgs.msg import CameraInfo
from vision_msgs.msg import Detection2DArray

from vrf_msgs.msg import MapObjectArray, TargetArray
from vrf_perception.messages.reading import NANOSECONDS, length_of, restamped, stamp_of
from vrf_perception.ros.client import CameraClient
from vrf_perception.ros.messages import NO_PUBLISHER_EVENTS, OUTPUT_QOS
from vrf_perception.ros.tools.peer import Peer
from vrf_perception.ros.tools.process import NodeProcess
from vrf_perception.ros.tools.recording import Recording

# What a node must be told to place the objects of a `Loop`.
LOOP_PARAMETERS = {"geolocation": True, "pose_topic": "odom", "camera_mount": [0.0, 0.0, 0.0, 0.0, 90.0, 0.0]}
OUTPUTS = {"detections": Detection2DArray, "tracks": Detection2DArray, "targets": TargetArray}
WARM_UP_RATE = 10.0  # frames a second
LAST_ANSWER_SECONDS = 3.0  # for the outputs of a run's last frame, which an overloaded node may never give


class Output(NamedTuple):
    """One message of the node. Times are those of `time.monotonic`."""

    sent: float  # its frame
    received: float
    objects: int


class Run(NamedTuple):
    """What came of sending frames at a steady rate.

    Attributes:
        ended: when the last frame was sent.
        outputs: by topic, in the order of the node's work.
        listed: the length of the node's latest list of objects.
    """

    rate: float
    ended: float
    outputs: Mapping[str, list[Output]]
    listed: int


class Feed:
    """Plays a `Recording` round and round. Each run goes on where the one before stopped.

    Args:
        outputs: the types of the topics that answer a frame, in the order of the node's work.
    """

    def __init__(self, client: CameraClient, outputs: Mapping[str, type] = OUTPUTS) -> None:
        self.client = client
        self._sent: dict[int, float] = {}  # by stamp
        self._heard: dict[str, dict[int, Output]] = {topic: {} for topic in outputs}
        self._listed = 0
        for topic, message_type in outputs.items():
            client.listen(message_type, topic, functools.partial(self._on_output, topic), raw=True)
        client.listen(MapObjectArray, "objects", self._on_objects, raw=True)
        self._calibrations = self._publisher(CameraInfo, "camera_info")
        self._poses = self._publisher(Odometry, "odom")

    def start(self, recording: Recording) -> None:
        """Restarts the camera, and returns once a frame has given every output."""
        self._recording, self._frames = recording, 0
        self.client.connect(recording.frame_type)
        self.client.peer.wait_for(lambda: all(self.run(WARM_UP_RATE, 3).outputs.values()), "the node's first targets")

    def run(self, rate: float, frames: int) -> Run:
        self._sent = {}
        self._heard = {topic: {} for topic in self._heard}
        start, start_ns = time.monotonic(), time.time_ns()
        for index in range(frames):
            time.sleep(max(start + index / rate - time.monotonic(), 0))
            stamp = start_ns + round(index / rate * NANOSECONDS)
            self._send(stamp)
        ended = self._sent[stamp]
        self.client.peer.wait_for(
            lambda: (
                all(stamp in heard for heard in self._heard.values()) or time.monotonic() > ended + LAST_ANSWER_SECONDS
            ),
            "the last frame's outputs",
        )
        self.client.peer.check()
        return Run(rate, ended, {topic: list(heard.values()) for topic, heard in self._heard.items()}, self._listed)

    def _send(self, stamp: int) -> None:
        recording = self._recording
        index = self._frames % len(recording.frames)
        self._frames += 1
        self._poses.publish(restamped(recording.poses[index], stamp))
        self._calibrations.publish(restamped(recording.calibration, stamp))
        frame = restamped(recording.frames[index], stamp)
        self._sent[stamp] = time.monotonic()
        self.client.send(frame)

    def _publisher(self, message_type: type, name: str) -> Any:
        topic = self.client.topic(name)
        return self.client.peer.node.create_publisher(
            message_type, topic, OUTPUT_QOS, event_callbacks=NO_PUBLISHER_EVENTS
        )

    def _on_output(self, topic: str, data: bytes) -> None:
        stamp = stamp_of(data)
        if sent := self._sent.get(stamp):  # else it answers an earlier run
            self._heard[topic][stamp] = Output(sent, time.monotonic(), length_of(data))

    def _on_objects(self, data: bytes) -> None:
        self._listed = length_of(data)


@contextlib.contextmanager
def fed_node(parameters: Mapping[str, Any], **options: Any) -> Iterator[Feed]:
    """Starts a node as `NodeProcess` does, with tracks, targets and objects, and gives a feed for it."""
    with NodeProcess({**parameters, **LOOP_PARAMETERS}, **options) as process, Peer(process) as peer:
        yield Feed(CameraClient(peer, answers=False))
