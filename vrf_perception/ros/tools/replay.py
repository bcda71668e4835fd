"""Plays a bag's frames to the live node over DDS, and scores what comes back."""

import contextlib
import logging
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
from rclpy.serialization import serialize_message
from sensor_msgs.msg import CompressedImage, Image
from tqdm import tqdm
from vision_msgs.msg import Detection2DArray

from vrf_perception.bags.reading import Bag
from vrf_perception.errors import ConfigError, DataError
from vrf_perception.evaluation.classes import Criteria
from vrf_perception.evaluation.deliveries import Deliveries, Truth
from vrf_perception.evaluation.scoring import Evaluation
from vrf_perception.messages.reading import NANOSECONDS, parse_boxes, restamped, stamp_of
from vrf_perception.messages.video import format_of, frame_id_of
from vrf_perception.ros import transport
from vrf_perception.ros.client import Answer
from vrf_perception.ros.messages import IMAGE_TYPES, compressed_message, image_message, make_header
from vrf_perception.ros.tools.process import NodeError
from vrf_perception.ros.tools.replay_node import RunningNode, open_node
from vrf_perception.settings import within

# The first step back is well beyond what the tracker takes for a late frame. Only a second stamp confirms a jump.
WARM_UP_LEADS_SECONDS = (60.0, 60.1)
LAST_ANSWER_SECONDS = 30.0
PLAYER_DELAY_SECONDS = 3  # for the node to discover `ros2 bag play` before its first frame
PLAYER_READ_AHEAD = 50  # frames; rosbag2's default of 1,000 takes 6 GB of raw 1080p

log = logging.getLogger("vrf_perception")


@dataclass(frozen=True)
class Playback:
    """How a bag is played, and to whom.

    Attributes:
        mode: "lockstep" waits for each answer; "realtime" keeps the bag's pace; "ros2" has `ros2 bag play` keep it.
        rate: a multiple of the bag's pace.
        attach: the namespace of a running node's outputs. With None, a node is started with `parameters`.
        set_threshold: give the node the criteria's threshold even if there is no ground truth.
    """

    mode: str = "lockstep"
    rate: float = 1.0
    image_topic: str | None = None
    attach: str | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)
    set_threshold: bool = False

    def __post_init__(self) -> None:
        if within("rate", self.rate, (0.001, 1000)) != 1 and self.mode == "lockstep":
            raise ConfigError("--rate needs --realtime: in lockstep the node sets the pace")


def replay(bag: Bag, truth: Truth | None, criteria: Criteria, playback: Playback) -> Evaluation:
    topic = bag.image_topic(playback.image_topic)
    if topic is None:
        topics = ", ".join(bag.types) or "none"
        raise DataError(f"{bag.path} has no camera topic, only {topics}; --recorded scores detections that it holds")
    if playback.mode == "ros2" and not shutil.which("ros2"):
        raise ConfigError("`ros2` is not on the path: source ROS 2, or use --realtime, which needs no `ros2 bag`")
    parameters = dict(playback.parameters) | ({"tracking": True} if truth and truth[0].has_identities else {})
    lower = playback.set_threshold or (truth and truth[0].labelled)
    with (
        open_node(parameters, playback.attach) as node,
        node.lowered(criteria.threshold) if lower else contextlib.nullcontext(),
    ):
        player = BagPlayer(bag, topic, node, truth, criteria, live=playback.mode != "lockstep")
        if playback.mode == "lockstep":
            player.play_in_lockstep()
        elif playback.mode == "realtime":
            player.play_in_real_time(playback.rate)
        else:
            player.follow_ros2_bag_play(playback.rate)
        player.finish()
    return player.deliveries.evaluate(playback.mode, node.description, node.threshold)


class BagPlayer:
    """Connects to the node and warms it up. Each way of playing then fills `deliveries`.

    Args:
        live: listen to `live_tracks` too, which makes the node compute them.
    """

    def __init__(
        self, bag: Bag, topic: str, node: RunningNode, truth: Truth | None, criteria: Criteria, live: bool
    ) -> None:
        self._bag, self._topic, self._node, self._camera = bag, topic, node, node.camera
        self._truth_stamps = truth[1] if truth else ()
        self._node_seconds: dict[int, float] = {}
        self._first_failure = ""
        self._is_video, self._live = bag.is_video(topic), live
        self._answerable = self._stamps_with_a_picture() if self._is_video else None
        video_type = CompressedImage if live else Image
        self._camera.connect(video_type if self._is_video else IMAGE_TYPES[bag.types[topic]])
        self.deliveries = Deliveries(bag.name, truth, self._camera.class_names, criteria)
        if node.tracking:
            self._camera.listen(Detection2DArray, "tracks", self._on_tracks, raw=True)
        if live:
            self._camera.listen(Detection2DArray, "live_tracks", self._on_live_tracks, raw=True)
        # A first frame pays for building the engine. These stamps are far ahead, so the tracker then starts afresh.
        data = self._first_frame()
        for lead in WARM_UP_LEADS_SECONDS:
            self._detect(restamped(data, stamp_of(data) + round(lead * NANOSECONDS)))

    def play_in_lockstep(self) -> None:
        for _, stamp, data in self._frames():
            self.deliveries.sent[stamp] = time.monotonic()
            self._take(self._detect(data))

    def play_in_real_time(self, rate: float) -> None:
        start = time.monotonic()
        for seconds, stamp, data in self._frames():
            while answer := self._camera.receive(timeout=start + seconds / rate - time.monotonic()):
                self._take(answer)
            self._node.refuse_other_cameras(own=1)  # discovery may have taken seconds
            if self._has_picture(stamp):
                self.deliveries.sent[stamp] = time.monotonic()
            self._camera.send(data)
        self._await_answer(next(reversed(self.deliveries.sent)))

    def follow_ros2_bag_play(self, rate: float) -> None:
        """Another process sends, so a frame's time is taken as its arrival at the node, and interpolated if dropped."""
        schedule = {stamp: seconds / rate for seconds, stamp, _ in self._bag.frames(self._topic)}
        if any(stamp_of(data) not in schedule for _, _, data in self._bag.messages(self._topic)):
            raise DataError(f"the frames of {self._topic} have no stamps: use --realtime, which stamps them")
        schedule = {stamp: seconds for stamp, seconds in schedule.items() if self._has_picture(stamp)}
        self._camera.disconnect()
        with transport.environment(self._node.peer.environment):
            player = subprocess.Popen(self._player_command(rate), stdin=subprocess.DEVNULL, stdout=sys.__stderr__)
        with player:
            try:
                while player.poll() is None:
                    if answer := self._camera.receive(timeout=0.1):
                        self._take(answer)
            finally:
                player.terminate()
        if player.returncode:
            raise NodeError(f"`ros2 bag play` exited with {player.returncode}")
        self._await_answer(next(reversed(schedule)))
        received = self.deliveries.received
        if arrivals := {stamp: received[stamp] - self._node_seconds[stamp] for stamp in schedule if stamp in received}:
            due = np.array([schedule[stamp] for stamp in arrivals])
            offsets = np.interp(list(schedule.values()), due, np.array(list(arrivals.values())) - due)
            self.deliveries.sent = dict(zip(schedule, (offsets + list(schedule.values())).tolist(), strict=True))

    def finish(self) -> None:
        """Waits for the last tracks, and refuses a replay that has nothing to score."""
        deliveries = self.deliveries
        if not deliveries.received:
            raise NodeError(f"the node answered no frame of {self._topic}: {self._first_failure or 'none reached it'}")
        if self._truth_stamps and deliveries.sent.keys().isdisjoint(self._truth_stamps):
            raise DataError(f"no ground truth has the stamp of a frame of {self._topic}")
        if deliveries.failed:
            log.warning("The node could not read %d frames; the first: %s", len(deliveries.failed), self._first_failure)
        if self._node.tracking:
            last = next(reversed(deliveries.received))
            self._node.wait_for(lambda: last in deliveries.tracks, "the last tracks", LAST_ANSWER_SECONDS)

    def _detect(self, data: bytes) -> Answer:
        """Passes over answers to frames from before the replay."""

        def own_answer() -> Answer | None:
            self._node.refuse_other_cameras(own=1)
            answer = self._camera.receive(timeout=1)
            return answer if answer and answer.stamp_ns == stamp_of(data) else None

        self._camera.send(data)
        return self._node.wait_for(own_answer, "the answer to a frame")

    def _frames(self) -> Iterable[tuple[float, int, bytes]]:
        frames = self._video_frames() if self._is_video else self._bag.frames(self._topic)
        return tqdm(frames, "playing", self._bag.count(self._topic), leave=False, unit="frame", disable=None)

    def _video_frames(self) -> Iterator[tuple[float, int, bytes]]:
        """Live, the packets in a type that every node has. In lockstep, their pictures, since each needs an answer."""
        if not self._live:
            for (seconds, stamp), frame_id, to_bgr in self._bag.decoded_frames(self._topic):
                yield seconds, stamp, serialize_message(image_message(to_bgr(), make_header(stamp, frame_id)))
            return
        for seconds, stamp, data in self._bag.frames(self._topic):
            packet = self._bag.decode(data, self._bag.types[self._topic])
            yield seconds, stamp, _compressed(stamp, frame_id_of(packet), format_of(packet), packet.data)

    def _first_frame(self) -> bytes:
        """Serialized, and decodable without any other."""
        if self._is_video and self._live:
            (_, stamp), frame_id, to_bgr = next(self._bag.decoded_frames(self._topic))
            return _compressed(stamp, frame_id, "jpeg", cv2.imencode(".jpg", to_bgr())[1])
        return next(self._video_frames() if self._is_video else self._bag.frames(self._topic))[2]

    def _stamps_with_a_picture(self) -> set[int]:
        stamps = {picture.label[1] for picture in self._bag.decoded_frames(self._topic)}
        if not stamps:
            raise DataError(f"{self._bag.path} has no whole picture on {self._topic}; video needs a key frame")
        if others := self._bag.count(self._topic) - len(stamps):
            log.warning("%d packets of %s give no whole picture, and are not counted as frames", others, self._topic)
        return stamps

    def _has_picture(self, stamp: int) -> bool:
        return self._answerable is None or stamp in self._answerable

    def _player_command(self, rate: float) -> list[str]:
        command = ["ros2", "bag", "play", str(self._bag.path.resolve()), "--disable-keyboard-controls"]
        command += ["--rate", str(rate), "--delay", str(PLAYER_DELAY_SECONDS), "--wait-for-all-acked", "5000"]
        command += ["--read-ahead-queue-size", str(PLAYER_READ_AHEAD)]
        return [*command, "--topics", self._topic, "--remap", f"{self._topic}:={self._camera.image_topic}"]

    def _await_answer(self, last: int) -> None:
        """The node always takes the newest frame, so it answers the last one unless that was lost on the way."""
        while last not in self._node_seconds and (answer := self._camera.receive(LAST_ANSWER_SECONDS)):
            self._take(answer)

    def _take(self, answer: Answer) -> None:
        self._node_seconds[answer.stamp_ns] = answer.timing.latency_ms / 1000
        if answer.detections is None:
            self.deliveries.failed.add(answer.stamp_ns)
            self._first_failure = self._first_failure or answer.timing.failure
        else:
            self.deliveries.add_answer(answer.stamp_ns, answer.received, answer.detections)

    def _on_live_tracks(self, data: bytes) -> None:
        received = time.monotonic()
        self.deliveries.add_live(stamp_of(data), received, parse_boxes(data).detections(self._camera.class_names))

    def _on_tracks(self, data: bytes) -> None:
        self.deliveries.add_tracks(stamp_of(data), parse_boxes(data).detections(self._camera.class_names))


def _compressed(stamp: int, frame_id: str, description: str, data: np.ndarray) -> bytes:
    return serialize_message(compressed_message(data, description, make_header(stamp, frame_id)))
