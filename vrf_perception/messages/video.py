"""H.264 and H.265 messages as packets for a decoder. They may come from rclpy or from a bag."""

import itertools
from typing import Any

from vrf_perception.errors import DataError
from vrf_perception.media.ffmpeg import padded_packet, require_av
from vrf_perception.media.packets import Coded, PacketDecoder, codec_named

VIDEO_TYPES = ("ffmpeg_image_transport_msgs/msg/FFMPEGPacket", "foxglove_msgs/msg/CompressedVideo")
_REMEMBERED_LABELS = 1024  # far more packets than wait for the decoder, or are reordered in it


def is_video(message: Any) -> bool:
    name = type(message).__name__.rpartition("__")[2]  # a bag's types are named as sensor_msgs__msg__Image
    return name != "Image" and (name != "CompressedImage" or codec_named(message.format) is not None)


def format_of(message: Any) -> str:
    return message.format if hasattr(message, "format") else message.encoding


def frame_id_of(message: Any) -> str:
    """Foxglove's CompressedVideo has a header's fields, but no header."""
    return getattr(message, "header", message).frame_id


class VideoPackets:
    """Takes one topic's FFMPEGPacket, CompressedVideo or CompressedImage messages, each with a label for its picture.

    Attributes:
        decoder: that of the latest packet.
    """

    def __init__(self) -> None:
        self.decoder: PacketDecoder | None = None
        self._numbers = itertools.count()
        self._labels: dict[int, Any] = {}  # by packet number

    def coded(self, message: Any, stamp: int, label: Any) -> Coded | None:
        """None for an empty packet, which would end the decoder's stream. It raises if no decoder can take it."""
        codec = codec_named(description := format_of(message))
        if codec is None:
            raise DataError(f"the video's format is {description[:40]!r}: only H.264 and H.265 are decoded")
        if self.decoder is None or self.decoder.codec != codec:
            self.decoder = PacketDecoder(require_av().CodecContext.create(codec, "r"))
        if not len(message.data):
            return None
        packet = padded_packet(message.data)
        packet.pts = number = next(self._numbers)
        self._labels[number] = label
        self._labels.pop(number - _REMEMBERED_LABELS, None)
        return Coded(self.decoder, packet, stamp or None)

    def label_of(self, frame: Any) -> Any:
        """The label of a decoded frame's own packet, or None if it is forgotten."""
        return self._labels.get(frame.pts)
