"""H.264 and H.265 on a topic: every packet is decoded, and each picture keeps its own packet's header."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from std_msgs.msg import Header

from vrf_perception.errors import ConfigError, DataError
from vrf_perception.media.frame import Frame
from vrf_perception.media.packets import Coded, DecodingThread
from vrf_perception.media.video import BgrConverter
from vrf_perception.messages.video import VideoPackets
from vrf_perception.ros.messages import nanoseconds


def header_of(message: Any) -> Header:
    """Foxglove's CompressedVideo has a header's fields, but no header."""
    return getattr(message, "header", None) or Header(stamp=message.timestamp, frame_id=message.frame_id)


class VideoTopic:
    """Takes FFMPEGPacket, CompressedVideo and CompressedImage messages, and calls `on_frame` from its own thread.

    A message that no decoder can take becomes a frame whose `to_bgr` raises the cause.

    Args:
        on_lost: gets a number of frames that are lost, and the cause.
    """

    def __init__(self, on_frame: Callable[[Frame], None], on_lost: Callable[[int, str], None]) -> None:
        self._on_frame = on_frame
        self._packets, self._converter = VideoPackets(), BgrConverter()
        self._decoding = DecodingThread(self._on_decoded, on_lost)
        self._awaits_picture = False

    def add(self, message: Any) -> None:
        header = header_of(message)
        try:
            coded = self._packets.coded(message, nanoseconds(header.stamp), header)
        except (ConfigError, DataError) as error:
            self._on_frame(Frame(0.0, functools.partial(_refuse, str(error)), label=header))
            return
        if coded is not None:
            self._awaits_picture = True
            self._decoding.submit(coded)

    def explain_silence(self) -> str:
        """Why packets give no picture; empty if the latest gave one."""
        if (decoder := self._packets.decoder) is None or not self._awaits_picture:
            return ""
        return f"{decoder.loss or 'packets have arrived'}, but no key frame has been decoded since"

    def stop(self) -> None:
        self._decoding.stop()

    def _on_decoded(self, frame: Any, coded: Coded) -> None:
        self._awaits_picture = False
        if header := self._packets.label_of(frame):
            self._on_frame(self._converter.deferred(frame, nanoseconds(header.stamp) / 1e9, header))


def _refuse(cause: str) -> np.ndarray:
    raise DataError(cause)
