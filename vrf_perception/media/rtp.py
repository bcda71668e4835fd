"""H.264 and H.265 in RTP (RFC 6184 and RFC 7798), put together into pictures.

FFmpeg does this only given an SDP. It also takes the next port, and holds each picture until the next one begins.
"""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

HEADER_BYTES = 12
SENDER = slice(8, 12)  # the header's SSRC, which a sender picks at random when it starts
REORDERING = 16  # datagrams that may overtake one before it counts as lost
_SEQUENCE_NUMBERS = 1 << 16
_MAX_LATENESS = 100  # datagrams; RFC 3550 takes a number that is farther behind for a sender's restart
_START_CODE = b"\0\0\0\1"


class _Syntax(NamedTuple):
    """A codec's NAL units. The header's first byte holds the type under `mask`, shifted left by `shift`."""

    header_bytes: int
    mask: int
    shift: int
    aggregate: int
    fragment: int
    slices: range
    openers: tuple[int, ...]  # parameter sets, delimiters and SEI, which come before a picture's slices


_SYNTAX = {
    "h264": _Syntax(1, 0x1F, 0, 24, 28, range(1, 6), (6, 7, 8, 9)),
    "hevc": _Syntax(2, 0x7E, 1, 48, 49, range(32), (32, 33, 34, 35, 39)),
}


class Datagram(NamedTuple):
    data: bytes
    arrival: Any  # on the caller's clock


class Picture(NamedTuple):
    data: bytes | None  # in Annex B form; None stands for a loss
    timestamp: int | None = None  # RTP's
    arrival: Any = None  # of its first datagram


def is_rtp(datagram: bytes) -> bool:
    return len(datagram) > HEADER_BYTES and datagram[0] >> 6 == 2  # the version


def payload(datagram: bytes) -> bytes:
    """What lies between the header of RFC 3550, with its list of sources and its extension, and the padding."""
    start = HEADER_BYTES + 4 * (datagram[0] & 0x0F)
    if datagram[0] & 0x10:
        start += 4 + 4 * int.from_bytes(datagram[start + 2 : start + 4], "big")
    return datagram[start : len(datagram) - (datagram[-1] if datagram[0] & 0x20 else 0)]


def of_type(datagrams: Iterator[Datagram], payload_type: int, timeout: float) -> Iterator[Datagram]:
    """Leaves out RTCP and sound. It ends when the sender restarts, or sends only others for `timeout` seconds."""
    sender, heard_at = None, time.monotonic()
    for datagram in datagrams:
        data = datagram.data
        if is_rtp(data) and data[1] & 0x7F == payload_type:
            if sender not in (None, data[SENDER]):
                return
            sender, heard_at = data[SENDER], time.monotonic()
            yield datagram
        elif time.monotonic() - heard_at > timeout:
            return


def in_order(datagrams: Iterator[Datagram]) -> Iterator[Datagram | None]:
    """By sequence number and without repeats, with None where some are missing."""
    early: dict[int, Datagram] = {}
    expected = None
    for datagram in datagrams:
        number = int.from_bytes(datagram.data[2:4], "big")
        expected = number if expected is None else expected
        if 0 < (expected - number) % _SEQUENCE_NUMBERS <= _MAX_LATENESS:
            continue
        early[number] = datagram
        if len(early) > REORDERING and expected not in early:
            expected = min(((each - expected) % _SEQUENCE_NUMBERS, each) for each in early)[1]
            yield None
        while expected in early:
            yield early.pop(expected)
            expected = (expected + 1) % _SEQUENCE_NUMBERS


def pictures(datagrams: Iterator[Datagram | None], codec: str, timeout: float) -> Iterator[Picture]:
    """Each picture, as soon as RTP's marker ends it. It ends if datagrams make up none for `timeout` seconds.

    Some senders set no marker, or one after each slice. A picture then ends where the next begins.
    """
    syntax = _SYNTAX[codec]
    pieces: list[bytes] = []  # of the picture that has begun; none between two pictures, or after a loss
    begun, has_slice, trusts_markers, was_marked, ended_at = Picture(None), False, True, False, time.monotonic()
    for datagram in datagrams:
        if time.monotonic() - ended_at > timeout:
            return
        if datagram is None:
            pieces, has_slice, was_marked = [], False, False
            yield Picture(None)
            continue
        for starts_unit, piece in _pieces(payload(datagram.data), syntax):
            kind = (piece[0] & syntax.mask) >> syntax.shift if starts_unit else -1
            is_slice = kind in syntax.slices
            if kind in syntax.openers or (is_slice and piece[syntax.header_bytes] & 0x80):  # the first slice's flag
                if has_slice:
                    yield begun._replace(data=b"".join(pieces))
                    pieces, has_slice, ended_at = [], False, time.monotonic()
                if not pieces:
                    begun = Picture(None, int.from_bytes(datagram.data[4:8], "big"), datagram.arrival)
            elif not pieces:
                if is_slice and was_marked:
                    trusts_markers = was_marked = False
                    yield Picture(None)
                continue
            pieces += [_START_CODE, piece] if starts_unit else [piece]
            has_slice, was_marked = has_slice or is_slice, False
        if datagram.data[1] & 0x80 and has_slice and trusts_markers:
            yield begun._replace(data=b"".join(pieces))
            pieces, has_slice, was_marked, ended_at = [], False, True, time.monotonic()


def _pieces(data: bytes, syntax: _Syntax) -> Iterator[tuple[bool, bytes]]:
    """The NAL units in a payload, or the part of one, and whether each piece starts a unit."""
    size = syntax.header_bytes
    if len(data) <= size:
        return
    kind = (data[0] & syntax.mask) >> syntax.shift
    if kind == syntax.aggregate:
        while length := int.from_bytes(data[size : size + 2], "big"):
            unit, size = data[size + 2 : size + 2 + length], size + 2 + length
            if len(unit) > syntax.header_bytes:
                yield True, unit
    elif kind != syntax.fragment:
        yield True, data
    elif not data[size] & 0x80:
        yield False, data[size + 1 :]
    elif len(data) > size + 1:  # the first fragment, whose own header holds the unit's type
        first_byte = (data[0] & ~syntax.mask) | (data[size] << syntax.shift & syntax.mask)
        yield True, bytes([first_byte]) + data[1:size] + data[size + 1 :]
