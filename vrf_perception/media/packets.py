"""Decodes live video packet by packet, and gives only whole pictures."""

import re
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from vrf_perception.errors import DataError
from vrf_perception.media.decoding import CheckedDecoder
from vrf_perception.media.encodings import MAX_PIXELS
from vrf_perception.media.h264 import FrameNumbers
from vrf_perception.threads import supervised

MAX_LAG_SECONDS = 1.0  # of packets that wait for the decoder: longer than a burst after a radio's dropout takes it
MAX_WAITING = 1000  # packets, which bounds the memory while the decoder is stalled
LOST = "video packets were lost or damaged"
TOO_SLOW = "the video arrives faster than this CPU decodes it: lower its size or rate, or decode in hardware"


def codec_named(description: str) -> str | None:
    """FFmpeg's decoder for a message's format, such as `H.265`, `libx264` or `hevc;nv12;bgr8`; None for others."""
    if re.search(r"[hx]\.?264|\bavc", description, re.IGNORECASE):
        return "h264"
    return "hevc" if re.search(r"[hx]\.?265|hevc", description, re.IGNORECASE) else None


class PacketDecoder:
    """Decodes one stream. After a loss it gives nothing until a key frame, or the end of an intra refresh.

    It forgets all reference pictures at a loss. FFmpeg then holds pictures back as it does on joining a stream.

    Args:
        context: a PyAV codec context that is not open yet.

    Attributes:
        loss: why pictures are held back, from a loss until the next whole picture; else empty.
    """

    def __init__(self, context: Any) -> None:
        self.codec, self.loss = context.name, ""
        self._context, self._has_started = context, False
        context.options = {"max_pixels": str(MAX_PIXELS)}
        self._decoder = CheckedDecoder(context)
        parameter_sets = context.extradata or b""
        is_annex_b = not parameter_sets.startswith(b"\1")  # the other form is that of MP4 and RTMP, which lose nothing
        self._numbers = FrameNumbers() if context.name == "h264" and is_annex_b else None
        if self._numbers:
            self._numbers.follows_gap(parameter_sets)

    def decode(self, packet: Any, packet_time: float | None = None) -> list[Any]:
        """The PyAV frames that the packet completes. Each has the `pts` of its own packet.

        `packet_time` is when the camera took or sent it, in any unit.
        """
        if self._numbers and self._numbers.follows_gap(bytes(packet), packet_time):
            self.lose()
        try:
            frames = self._decoder.decode(packet)
        except DataError:
            if self._numbers is None or self._numbers.had_picture:  # parameter sets alone are taken, but with an error
                self.lose()
            return []
        if not all(is_whole for _, is_whole in frames):
            self.lose()
            return []
        if frames:
            self.loss, self._has_started = "", True
        return [frame for frame, _ in frames]

    def lose(self, cause: str = LOST) -> None:
        self._context.flush_buffers()
        if self._has_started or cause != LOST:  # joining a stream between two key frames is no loss
            self.loss = self.loss or cause


class Coded(NamedTuple):
    """A packet on its way to its decoder."""

    decoder: PacketDecoder
    packet: Any  # None stands for one that is lost or damaged
    time: float | None  # see `PacketDecoder.decode`
    stamp: Any = None  # of its arrival, on the caller's clock, if that is known


class DecodingThread:
    """Decodes every packet, so that receiving waits neither for the decoder nor for the user of its pictures.

    If decoding raises, that packet counts as lost, and pictures resume at the next key frame.

    Args:
        on_frame: gets each whole PyAV frame, and the packet that completed it.
        on_lost: gets a number of frames that are lost, and the cause.
    """

    def __init__(self, on_frame: Callable[[Any, Coded], None], on_lost: Callable[[int, str], None]) -> None:
        self._on_frame, self._on_lost = on_frame, on_lost
        self._changed = threading.Condition()
        self._waiting: deque[tuple[float, Coded]] = deque(maxlen=MAX_WAITING)
        self._overflowed = 0  # packets that the queue has dropped since the last was taken
        self._fault = ""  # of the last packet, until the decoder has been told
        self._stopping = False
        self._thread = supervised("video decoder", self._run, self._on_fault)

    def submit(self, coded: Coded) -> None:
        with self._changed:
            self._overflowed += len(self._waiting) == MAX_WAITING
            self._waiting.append((time.monotonic(), coded))
            self._changed.notify()

    def stop(self) -> None:
        """Returns once no more callbacks will be made."""
        with self._changed:
            self._stopping = True
            self._changed.notify()
        self._thread.join()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._stopping)
                if self._stopping:
                    return
                submitted, coded = self._waiting.popleft()
                skipped, self._overflowed = self._overflowed, 0
                if self._waiting and time.monotonic() - submitted > MAX_LAG_SECONDS:
                    skipped, coded = skipped + len(self._waiting), self._waiting.pop()[1]
                    self._waiting.clear()
            self._decode(coded, skipped)

    def _on_fault(self, fault: str) -> None:
        self._fault = fault
        self._on_lost(1, fault)

    def _decode(self, coded: Coded, skipped: int) -> None:
        decoder, fault, self._fault = coded.decoder, self._fault, ""
        if fault:
            decoder.lose(fault)
        if skipped:
            decoder.lose(TOO_SLOW)
            self._on_lost(skipped, TOO_SLOW)
        if coded.packet is None:
            decoder.lose()
        elif frames := decoder.decode(coded.packet, coded.time):
            self._on_frame(frames[-1], coded)
        if decoder.loss:
            self._on_lost(1, decoder.loss)
