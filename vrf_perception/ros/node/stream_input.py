"""A camera whose frames come straight from its stream, and never cross DDS."""

from collections.abc import Callable

import cv2
import numpy as np
from sensor_msgs.msg import CompressedImage
from std_msgs.msg import Header

from vrf_perception.media.frame import Frame
from vrf_perception.media.streams import Stream, check_readable
from vrf_perception.ros.messages import compressed_message, make_header
from vrf_perception.ros.topics import Topics
from vrf_perception.settings import Settings
from vrf_perception.settings.sources import redact

JPEG_QUALITY = 90  # high enough that a bag of these frames keeps objects of a few pixels


class StreamInput:
    """A `FrameInput`. `on_lost` gets a number of frames that are lost, and the cause."""

    def __init__(
        self,
        topics: Topics,
        settings: Settings,
        camera: int,
        on_frame: Callable[[Frame], None],
        on_lost: Callable[[int, str], None],
    ) -> None:
        self._source, self._on_frame, self._on_lost = settings.source[camera], on_frame, on_lost
        check_readable(self._source)
        self.topic, self._topics = topics.resolve(settings.image_topic), topics
        self._frame_id = topics.name(settings.source_frame).lstrip("/")
        self._compressed = topics.publisher(CompressedImage, f"{self.topic}/compressed")
        self._stream: Stream | None = None

    def follow(self) -> None:
        if self._stream is None:
            self._topics.node.get_logger().info(f"reading {redact(self._source)}")
            self._stream = Stream(self._source, self._on_stream_frame, self._on_lost, self._topics.now)

    def close(self) -> None:
        if self._stream is not None:
            self._stream.stop()
            self._stream = None

    def offer(self, header: Header, bgr: np.ndarray) -> None:
        if self._compressed.get_subscription_count():
            jpeg = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1]
            description = "bgr8; jpeg compressed bgr8"  # as image_transport writes it
            self._compressed.publish(compressed_message(jpeg, description, header))

    def describe(self) -> str:
        return redact(self._source) + (f" ({self._stream.format})" if self._stream and self._stream.format else "")

    def explain_silence(self) -> str:
        return f"no frames from {redact(self._source)}: {self._stream and self._stream.explain_silence()}"

    def explain_loss(self) -> str:
        return "check the link to the camera"

    def _on_stream_frame(self, frame: Frame) -> None:
        frame.label = make_header(round(frame.stamp * 1e9), self._frame_id)
        self._on_frame(frame)
