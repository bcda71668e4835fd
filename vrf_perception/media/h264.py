"""Notices a lost H.264 picture, which FFmpeg's decoder replaces with the one before it in silence.

Each reference picture raises `frame_num` in the slice header by one. The names are those of ITU-T H.264, section 7.3.
"""

import contextlib
import re
from typing import NamedTuple

_START_CODE = re.compile(b"\0\0\1")
_SLICE, _IDR_SLICE, _SPS, _PPS = 1, 5, 7, 8
_PROFILES_WITH_CHROMA_FORMAT = {44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244}
_SLICE_HEADER_BYTES = 32  # enough to reach field_pic_flag
_PARAMETER_SET_BYTES = 1024  # enough for all scaling lists


class _Bits:
    """Reads the start of a NAL unit's payload. Reading past it raises `ValueError`."""

    def __init__(self, payload: bytes) -> None:
        plain = payload.replace(b"\0\0\3", b"\0\0")  # without emulation prevention
        self._value, self._left = int.from_bytes(plain, "big"), 8 * len(plain)

    def read(self, count: int) -> int:
        self._left -= count
        value = self._value >> self._left
        self._value -= value << self._left
        return value

    def golomb(self) -> int:
        """An unsigned exponential-Golomb code, ue(v)."""
        zeros = self._left - self._value.bit_length()
        return self.read(2 * zeros + 1) - 1


class _Sequence(NamedTuple):
    frame_num_bits: int
    has_colour_planes: bool
    has_fields: bool


class FrameNumbers:
    """Follows one stream in Annex B form, a packet at a time.

    Attributes:
        had_picture: whether the latest packet held a slice, and not only parameter sets.
    """

    def __init__(self) -> None:
        self.had_picture = False
        self._sequences: dict[int, _Sequence] = {}
        self._sequence_ids: dict[int, int] = {}  # of each picture parameter set
        self._reference: int | None = None  # PrevRefFrameNum
        self._first_time = self._latest_time = 0.0
        self._steps = -1
        self._since_key = self._key_interval = 0  # in pictures

    def follows_gap(self, packet: bytes, time: float | None = None) -> bool:
        """Whether a reference picture is missing before this packet. `time` is the packet's, in any unit."""
        self.had_picture = False
        for start_code in _START_CODE.finditer(packet, 0, len(packet) - 1):
            at = start_code.end()
            kind, is_reference = packet[at] & 0x1F, bool(packet[at] & 0x60)
            with contextlib.suppress(ValueError, KeyError):  # the decoder refuses what cannot be read here
                if kind in (_SLICE, _IDR_SLICE):
                    self.had_picture = True
                    header = _Bits(packet[at + 1 : at + _SLICE_HEADER_BYTES])
                    return self._slice_follows_gap(header, is_reference, kind == _IDR_SLICE, time)
                if kind in (_SPS, _PPS):
                    self._read_parameter_set(kind, _Bits(packet[at + 1 : at + _PARAMETER_SET_BYTES]))
            if self.had_picture:
                break
        return False

    def _slice_follows_gap(self, bits: _Bits, is_reference: bool, is_key: bool, time: float | None) -> bool:
        _first_macroblock, _slice_type, pps_id = bits.golomb(), bits.golomb(), bits.golomb()
        sequence = self._sequences[self._sequence_ids[pps_id]]
        bits.read(2 * sequence.has_colour_planes)
        number, period = bits.read(sequence.frame_num_bits), 2**sequence.frame_num_bits
        is_field = sequence.has_fields and bits.read(1)
        previous, self._reference = self._reference, number if is_reference else (number - 1) % period
        steps = 1.0 if time is None else self._mean_steps_until(time)
        self._since_key += 1
        if is_key:
            self._since_key, self._key_interval = 0, self._since_key
        if is_key or previous is None or (is_field and number == previous):  # the fields of a frame share a number
            return False
        # Numbers hide the loss of a whole cycle of them, and of a key frame that was due as they wrapped to 0.
        key_is_missing = number == 1 and self._since_key == self._key_interval and steps > 1.5
        return number != (previous + 1) % period or steps > period or key_is_missing

    def _mean_steps_until(self, time: float) -> float:
        """The time since the previous picture, in mean frame intervals."""
        elapsed, span, steps = time - self._latest_time, self._latest_time - self._first_time, self._steps
        if steps < 0 or time < self._first_time:
            self._first_time, self._steps = time, -1
        self._latest_time, self._steps = time, self._steps + 1
        return elapsed * steps / span if steps > 2 and span > 0 else 1.0

    def _read_parameter_set(self, kind: int, bits: _Bits) -> None:
        if kind == _PPS:
            pps_id = bits.golomb()
            self._sequence_ids[pps_id % 256] = bits.golomb()
            return
        profile, _constraints_and_level, sps_id = bits.read(8), bits.read(16), bits.golomb()
        has_colour_planes = False
        if profile in _PROFILES_WITH_CHROMA_FORMAT:
            is_444 = bits.golomb() == 3
            has_colour_planes = is_444 and bool(bits.read(1))
            _luma_depth, _chroma_depth, _transform_bypass = bits.golomb(), bits.golomb(), bits.read(1)
            for index in range((12 if is_444 else 8) * bits.read(1)):
                if bits.read(1):
                    _skip_scaling_list(bits, 16 if index < 6 else 64)
        frame_num_bits = min(bits.golomb() + 4, 16)
        picture_order_type = bits.golomb()
        if picture_order_type == 0:
            bits.golomb()
        elif picture_order_type == 1:
            _always_zero, _non_reference_offset, _field_offset = bits.read(1), bits.golomb(), bits.golomb()
            for _ in range(bits.golomb()):
                bits.golomb()
        _references, _gaps_allowed, _width, _height = bits.golomb(), bits.read(1), bits.golomb(), bits.golomb()
        self._sequences[sps_id % 32] = _Sequence(frame_num_bits, has_colour_planes, has_fields=not bits.read(1))


def _skip_scaling_list(bits: _Bits, size: int) -> None:
    """Each entry is a signed difference from the one before. An entry of 0 ends the list."""
    scale = 8
    for _ in range(size):
        code = bits.golomb()
        scale = (scale + ((code + 1) // 2 if code % 2 else -(code // 2))) % 256
        if not scale:
            return
