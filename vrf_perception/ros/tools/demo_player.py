"""Plays frames to a node, in lockstep or in real time, and gathers everything that it publishes for each."""

import itertools
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from geometry_msgs.msg import Point, Pose, Quaternion
from nav_msgs.msg import Odometry
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import CameraInfo
from vision_msgs.msg import Detection2DArray

from vrf_msgs.msg import Target, TargetArray
from vrf_perception.detections import Detections
from vrf_perception.errors import DataError
from vrf_perception.messages.reading import parse_boxes, stamp_of
from vrf_perception.ros.client import CameraClient
from vrf_perception.ros.messages import OUTPUT_QOS, image_message, make_header, nanoseconds
from vrf_perception.simulation import Flight, FlightFrame
from vrf_perception.simulation.loop import Loop

PATIENCE = 30.0  # seconds for the outputs that follow a frame's detections
PASS_GAP = 60.0  # seconds between the stamps of two passes over a flight, so that no track or pose spans both


@dataclass(frozen=True)
class Published:
    """What the node published for one frame. The latency runs from sending the frame to receiving its detections."""

    detections: Detections
    tracks: Detections
    latency_ms: float


@dataclass(frozen=True)
class RealTimeView:
    """What a subscriber had for one frame while the camera ran at its own pace.

    Attributes:
        newest: the last detections that had arrived when the frame was sent.
        live: the frame's `live_tracks`, if any came.
        in_time: whether they came before the next frame was due.
    """

    newest: Detections
    live: Detections | None
    in_time: bool


class FramePlayer:
    """Needs a node with `tracking` on."""

    def __init__(self, client: CameraClient) -> None:
        self.client = client
        self.start_ns = time.time_ns()
        self._tracks: dict[int, bytes] = {}
        client.listen(Detection2DArray, "tracks", lambda data: self._tracks.update({stamp_of(data): data}), raw=True)

    def stamp_ns(self, seconds: float) -> int:
        return self.start_ns + round(seconds * 1e9)

    def play(self, bgr: np.ndarray, seconds: float) -> Published:
        stamp_ns = self.stamp_ns(seconds)
        message = image_message(bgr, make_header(stamp_ns, "camera_optical"))
        sent = time.monotonic()
        answer = self.client.detect(message)
        if answer.detections is None:
            raise DataError(f"the node refused the frame at {seconds:.2f} s: {answer.timing.failure}")
        tracks = parse_boxes(self._take(self._tracks, stamp_ns, "tracks")).detections(self.client.class_names)
        return Published(answer.detections, tracks, 1000 * (answer.received - sent))

    def _take(self, received: dict[int, Any], stamp_ns: int, topic: str) -> Any:
        return self.client.peer.wait_for(lambda: received.pop(stamp_ns, None), f"a frame's {topic}", PATIENCE)


def flight_parameters(flight: Flight) -> dict[str, Any]:
    """What a node must be told to place the flight's cars."""
    mount = [*flight.body_from_camera[:3, 3].tolist(), 0.0, 90 - flight.tilt, 0.0]
    return {"geolocation": True, "pose_topic": "odom", "camera_mount": mount}


def camera_info(flight: Flight | Loop) -> CameraInfo:
    return CameraInfo(width=flight.width, height=flight.height, k=flight.camera_matrix.ravel())


def odometry(world_from_body: np.ndarray, stamp_ns: int) -> Odometry:
    message = Odometry(header=make_header(stamp_ns, "map"), child_frame_id="base_link")
    position = dict(zip("xyz", world_from_body[:3, 3].tolist(), strict=True))
    attitude = dict(zip("xyzw", Rotation.from_matrix(world_from_body[:3, :3]).as_quat().tolist(), strict=True))
    message.pose.pose = Pose(position=Point(**position), orientation=Quaternion(**attitude))
    return message


class FlightPlayer(FramePlayer):
    """Also plays the flight's calibration and poses, to a node that was given `flight_parameters`."""

    def __init__(self, client: CameraClient, flight: Flight) -> None:
        super().__init__(client)
        self.flight = flight
        self._targets: dict[int, TargetArray] = {}
        client.listen(
            TargetArray, "targets", lambda array: self._targets.update({nanoseconds(array.header.stamp): array})
        )
        self._info = client.peer.node.create_publisher(CameraInfo, client.topic("camera_info"), OUTPUT_QOS)
        self._poses = client.peer.node.create_publisher(Odometry, client.topic("odom"), OUTPUT_QOS)

    def __iter__(self) -> Iterator[tuple[FlightFrame, Published, list[Target]]]:
        step = 1 / self.flight.fps
        self._warm_up()
        self._poses.publish(self.pose_message(0))
        for frame in self.flight:
            self._poses.publish(self.pose_message(frame.stamp + step))  # a frame ahead, so that it is there in time
            result = self.play(frame.bgr, frame.stamp)
            yield frame, result, self._take(self._targets, self.stamp_ns(frame.stamp), "targets").targets

    def play_in_real_time(self) -> list[RealTimeView]:
        """One pass at the flight's own pace, in which the node skips the frames that it has no time for."""
        client, step, heard = self.client, 1 / self.flight.fps, {}

        def on_live_tracks(data: bytes) -> None:
            heard[stamp_of(data)] = time.monotonic(), parse_boxes(data).detections(client.class_names)

        subscription = client.listen(Detection2DArray, "live_tracks", on_live_tracks, raw=True)
        self._warm_up()
        for moment in (-step, 0):
            self._poses.publish(self.pose_message(moment))
        newest = self.play(self.flight[0].bgr, -step).detections  # so that the first frames have boxes too
        start, sent = time.monotonic() + step, []
        for frame in self.flight:
            message = image_message(frame.bgr, make_header(stamp_ns := self.stamp_ns(frame.stamp), "camera_optical"))
            self._poses.publish(self.pose_message(frame.stamp + step))
            while answer := client.receive(start + frame.stamp - time.monotonic()):
                newest = newest if answer.detections is None else answer.detections
            sent.append((stamp_ns, time.monotonic(), newest))
            client.send(message)
        while (answer := client.receive(PATIENCE)) and answer.stamp_ns != stamp_ns:
            pass
        client.peer.destroy(client.peer.node.destroy_subscription, subscription)
        self.start_ns = self.stamp_ns(frame.stamp + PASS_GAP)
        views = []
        for stamp_ns, sent_at, newest in sent:
            received, live = heard.get(stamp_ns, (math.inf, None))
            views.append(RealTimeView(newest, live, received < sent_at + step))
        return views

    def pose_message(self, seconds: float) -> Odometry:
        return odometry(self.flight.body_pose(seconds), self.stamp_ns(seconds))

    def _warm_up(self) -> None:
        """Repeats a blank frame from before the flight until the node places it, and so hears every topic."""
        moments = (-20 + 1e-3 * count for count in itertools.count())
        bgr = np.full((self.flight.height, self.flight.width, 3), 128, np.uint8)

        def placed() -> bool:
            self._info.publish(camera_info(self.flight))
            self._poses.publish(self.pose_message(moment := next(moments)))
            self.play(bgr, moment)
            return bool(self._targets)

        self.play(bgr, next(moments))
        self.client.peer.wait_for(placed, "the node to place a frame on the ground", PATIENCE)
