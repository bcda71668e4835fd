"""What a sender's UDP datagrams carry, and the stream of bytes that they make up."""

import itertools
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

from vrf_perception.errors import DataError
from vrf_perception.media import rtp

_RTP_MPEG_TS = 33  # a payload type
_RTP_DYNAMIC = range(96, 128)  # the payload types that H.264 and H.265 use
_TS_PACKET_BYTES = 188
_MAX_DATAGRAMS_TO_RECOGNISE = 2000  # two seconds at 10 Mbit/s
_REMEMBERED_DATAGRAMS = 20_000  # more than FFmpeg reads ahead of the packet that it gives


class DatagramFile:
    """Datagrams as a file for FFmpeg, which remembers when each arrived.

    The file ends once FFmpeg has found no video packet in it for `timeout` seconds.
    """

    def __init__(self, datagrams: Iterator[rtp.Datagram], timeout: float) -> None:
        self._datagrams, self._timeout = datagrams, timeout
        self._packet_at = time.monotonic()
        self._unread, self._received_bytes = b"", 0
        self._arrivals: deque[tuple[int, Any]] = deque(maxlen=_REMEMBERED_DATAGRAMS)  # where each ends, and its stamp

    def read(self, size: int) -> bytes:
        if not self._unread and time.monotonic() - self._packet_at < self._timeout:
            self._unread, arrival = next((one for one in self._datagrams if one.data), (b"", None))
            self._received_bytes += len(self._unread)
            self._arrivals.append((self._received_bytes, arrival))
        data, self._unread = self._unread[:size], self._unread[size:]
        return data

    def arrival_of(self, packet: Any) -> Any:
        """When a packet's first byte arrived. Ask for packets in their order."""
        self._packet_at = time.monotonic()
        while len(self._arrivals) > 1 and (packet.pos is None or self._arrivals[0][0] <= packet.pos):
            self._arrivals.popleft()
        return self._arrivals[0][1]


def recognise(datagrams: Iterator[rtp.Datagram]) -> tuple[str, int | None, Iterator[rtp.Datagram]]:
    """FFmpeg's name for what they carry, their RTP payload type if they are RTP, and all the datagrams again."""
    sample, again = itertools.tee(datagrams)
    return *_format_of(one.data for one in itertools.islice(sample, _MAX_DATAGRAMS_TO_RECOGNISE)), again


def _format_of(datagrams: Iterator[bytes]) -> tuple[str, int | None]:
    previous = b""
    for datagram in datagrams:
        # Two in a row are needed, since a piece of a bare stream may begin with any byte.
        pair, previous = (previous, datagram), datagram
        if all(one[::_TS_PACKET_BYTES].strip(b"G") == b"" and len(one) >= _TS_PACKET_BYTES for one in pair):
            return "mpegts", None
        if all(map(rtp.is_rtp, pair)) and pair[0][rtp.SENDER] == datagram[rtp.SENDER]:
            payload_type = datagram[1] & 0x7F
            if payload_type == _RTP_MPEG_TS:
                return "mpegts", payload_type
            if payload_type in _RTP_DYNAMIC and (codec := _codec_of_unit(rtp.payload(datagram))):
                return codec, payload_type
        elif datagram.startswith((b"\0\0\1", b"\0\0\0\1")) and (codec := _codec_of_unit(datagram.lstrip(b"\0")[1:])):
            return codec, None
    raise DataError("its datagrams are neither MPEG-TS nor H.264 nor H.265, bare or in RTP")


def _codec_of_unit(unit: bytes) -> str | None:
    """The codec of a NAL unit or an RTP fragment, if its header is one that only that codec commonly sends."""
    if len(unit) < 2 or unit[0] & 0x80:
        return None
    if unit[0] >> 1 in (1, 19, 20, 21, 32, 35, 48, 49) and not unit[0] & 1 and unit[1] == 1:
        return "hevc"  # a slice, VPS, delimiter, aggregate or fragment, of the base layer
    return "h264" if unit[0] & 0x1F in (1, 5, 7, 9, 24, 28) else None  # a slice, SPS, delimiter, aggregate or fragment
