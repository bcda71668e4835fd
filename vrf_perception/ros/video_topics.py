"""H.264 and H.265 on a topic: every packet is decoded, and each picture keeps its own packet's header."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from std_msgs.msg import Header

from vrf_perception.errors import ConfigError, DataError
from vrf_perception.media.ffmpeg import padded_packet, require_av
from vrf_perception.media.packets import Coded, DecodingThread, PacketDecoder, codec_named
from vrf_perception.media.video import BgrConverter
from vrf_perception.ros.messages import nanoseconds

VIDEO_TYPES = ("ffmpeg_image_transport_msgs/msg/FFMPEGPacket", "foxglove_msgs/msg/CompressedVideo")
_REMEMBERED_HEADERS = 1024  # far more packets than wait for the decoder, or are reordered in it


class VideoFrame(NamedTuple):
    """A decoded frame, which becomes BGR only if it is used."""

    header: Header
    to_bgr: Callable[[], np.ndarray]


def header_of(message: Any) -> Header:
    """Foxglove's CompressedVideo has a header's fields, but no header."""
    return getattr(message, "header", None) or Header(stamp=message.timestamp, frame_id=message.frame_id)


def is_video(message: Any) -> bool:
    name = type(message).__name__
    return name != "Image" and (name != "CompressedImage" or codec_named(message.format) is not None)


class VideoTopic:
    """Takes FFMPEGPacket, CompressedVideo and CompressedImage messages, and calls `on_frame` from its own thread.

    A message that no decoder can take becomes a frame whose `to_bgr` raises the cause.

    Args:
        on_lost: gets a number of frames that are lost, and the cause.
    """

    def __init__(self, on_frame: Callable[[VideoFrame], None], on_lost: Callable[[int, str], None]) -> None:
        self._on_frame = on_frame
        self._decoder: PacketDecoder | None = None
        self._converter, self._numbers = BgrConverter(), itertools.count()
        self._headers: dict[int, Header] = {}  # by packet number
        self._decoding = DecodingThread(self._on_decoded, on_lost)
        self._awaits_picture = False

    def add(self, message: Any) -> None:
        header = header_of(message)
        try:
            decoder = self._decoder_for(message.format if hasattr(message, "format") else message.encoding)
        except (ConfigError, DataError) as error:
            self._on_frame(VideoFrame(header, functools.partial(_refuse, str(error))))
            return
        if len(message.data):  # an empty packet would tell the decoder that the stream has ended
            packet = padded_packet(message.data)
            packet.pts = number = next(self._numbers)
            self._headers[number] = header
            self._headers.pop(number - _REMEMBERED_HEADERS, None)
            self._awaits_picture = True
            self._decoding.submit(Coded(decoder, packet, nanoseconds(header.stamp) or None))

    def explain_silence(self) -> str:
        """Why packets give no picture; empty if the latest gave one."""
        if self._decoder is None or not self._awaits_picture:
            return ""
        return f"{self._decoder.loss or 'packets have arrived'}, but no key frame has been decoded since"

    def stop(self) -> None:
        self._decoding.stop()

    def _decoder_for(self, description: str) -> PacketDecoder:
        codec = codec_named(description)
        if codec is None:
            raise DataError(f"the video's format is {description[:40]!r}: only H.264 and H.265 are decoded")
        if self._decoder is None or self._decoder.codec != codec:
            self._decoder = PacketDecoder(require_av().CodecContext.create(codec, "r"))
        return self._decoder

    def _on_decoded(self, frame: Any, coded: Coded) -> None:
        self._awaits_picture = False
        if header := self._headers.get(frame.pts):
            self._on_frame(VideoFrame(header, self._converter.deferred(frame)))


def _refuse(cause: str) -> np.ndarray:
    raise DataError(cause)
