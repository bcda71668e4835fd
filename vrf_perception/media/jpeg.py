"""JPEG, decoded only if it is whole.

libjpeg decodes damaged data to a picture whose rest is shifted or grey, and only warns. OpenCV prints that warning, and
simplejpeg raises it. Only the first warning is given, so one about a camera's harmless habit must not hide the others.
"""

import math
import re
import struct

import cv2
import numpy as np

from vrf_perception.errors import DataError
from vrf_perception.installing import how_to_install

JPEG_START = b"\xff\xd8"
EXIF_START = b"Exif\0\0"
MAX_PIXELS = 1 << 30  # OpenCV's limit for the other formats
SPARE_BYTES = 8  # of any value after a scan, from an encoder that writes whole words
SPARE_BYTES_WITH_RESTARTS = 64  # libjpeg adds up the spare bytes of several restart intervals

_MARKER = re.compile(b"\xff[^\x00\xff\xd0-\xd7]")  # neither a stuffed byte, nor fill, nor a restart
_RESTART = re.compile(b"\xff[\xd0-\xd7]")
_SEQUENTIAL = {0xC0, 0xC1, 0xC9}
_FRAME_HEADERS = {*_SEQUENTIAL, 0xC2, 0xC3, 0xCA, 0xCB}
_FIRST_RESTART, _START, _END, _SCAN, _RESTART_INTERVAL, _APP1 = 0xD0, 0xD8, 0xD9, 0xDA, 0xDD, 0xE1
_SEGMENTS = {*_FRAME_HEADERS, 0xC4, 0xCC, _SCAN, 0xDB, _RESTART_INTERVAL, *range(0xE0, 0xF0), 0xFE}
_ALL_COEFFICIENTS = b"\x00\x3f\x00"  # how the header of a sequential scan must end; some cameras write zeros
_DAMAGE = re.compile("Corrupt JPEG data: (.*)|(Inconsistent progression)")  # libjpeg's warnings
_LEFT_OVER = re.compile(r"(\d+) extraneous bytes before marker 0x(\w\w)")


class Jpeg:
    """Reads the markers, and raises `DataError` if they are invalid.

    Attributes:
        size: width and height.
        exif: the EXIF segment; empty if there is none.
    """

    def __init__(self, data: bytes | memoryview) -> None:
        self.size, self.exif = (0, 0), b""
        self._sampling, self._restart_interval, self._scans = b"", 0, list[bytes | memoryview]()
        pieces: list[bytes | memoryview] = [JPEG_START]
        position, kind, is_sequential = len(JPEG_START), 0, False
        while True:
            marker = _MARKER.search(data, position)
            start = marker.start() if marker else len(data)
            if kind == _SCAN:  # bytes that follow any other segment are padding
                self._scans.append(data[position:start])
                pieces.append(self._scans[-1])
            if marker is None and not (kind == _SCAN and is_sequential):  # whose decoder notices an early end
                raise DataError("the JPEG is corrupt or truncated: it has no end marker")
            if marker is None or (kind := data[start + 1]) == _END:
                break
            if kind == _START and not self._scans:  # some webcams write it twice
                position = start + 2
                continue
            if kind not in _SEGMENTS:
                raise DataError("the JPEG is corrupt: it holds an invalid marker")
            position = start + 2 + int.from_bytes(data[start + 2 : start + 4], "big")
            segment = bytes(data[start:position])
            self._note(kind, segment[4:])
            is_sequential |= kind in _SEQUENTIAL
            pieces.append(segment[:-3] + _ALL_COEFFICIENTS if kind == _SCAN and is_sequential else segment)
        self._data = b"".join((*pieces, bytes((0xFF, _END))))

    def decode(self) -> np.ndarray:
        """[H, W, 3] BGR or [H, W] grey, as stored, or a `DataError`."""
        try:
            import simplejpeg
        except ImportError:
            raise DataError(f"JPEG needs simplejpeg, which is not installed: {how_to_install('simplejpeg')}") from None
        (width, height), is_grey = self.size, len(self._sampling) == 1
        if not 0 < width * height <= MAX_PIXELS:
            raise DataError(f"the JPEG is corrupt or too large: it states a size of {width}x{height}")
        pixels = np.empty((height, width) if is_grey else (height, width, 3), np.uint8)
        try:
            simplejpeg.decode_jpeg(self._data, "GRAY" if is_grey else "BGR", buffer=pixels)
        except ValueError as error:  # after a mere warning, `pixels` is complete
            if not (damage := _DAMAGE.match(str(error))):
                return self._decode_rare_form()
            left_over = _LEFT_OVER.match(damage[1] or "")
            if not (left_over and self._is_padding(int(left_over[1]), int(left_over[2], 16))):
                cause = "data is left over" if left_over else damage[1] or "a scan is missing"
                raise DataError(f"the JPEG is corrupt or truncated: {cause}") from None
        return pixels

    def _note(self, kind: int, content: bytes) -> None:
        if kind in _FRAME_HEADERS and not self._sampling and len(content) > 7:
            self.size, self._sampling = struct.unpack_from(">HH", content, 1)[::-1], content[7::3]
        elif kind == _RESTART_INTERVAL:
            self._restart_interval = int.from_bytes(content, "big")
        elif kind == _APP1 and content.startswith(EXIF_START):
            self.exif = self.exif or content

    def _is_padding(self, count: int, marker: int) -> bool:
        """Whether `count` bytes that the decoder did not need before a marker are filler, and not the picture's end."""
        if self._restart_interval and not self._has_all_restarts():
            return False
        spare = SPARE_BYTES_WITH_RESTARTS if self._restart_interval else SPARE_BYTES
        intervals = [bytes(scan) for scan in self._scans]
        if _FIRST_RESTART <= marker < _END:
            intervals = [part for scan in intervals for part in scan.split(bytes((0xFF, marker)))[:-1]]
        for interval in intervals:
            interval = interval.rstrip(b"\xff")
            filler = len(interval) - len(interval.rstrip(interval[-1:] + b"\xff"))
            if abs(count - filler) <= spare:  # with more filler than that, the decoder took some of it for data
                return True
        return False

    def _has_all_restarts(self) -> bool:
        """Each restart marker puts the picture back in its place, whatever came before it."""
        across, down = max(each >> 4 for each in self._sampling), max(each & 15 for each in self._sampling)
        blocks = math.ceil(self.size[0] / (8 * across)) * math.ceil(self.size[1] / (8 * down))  # minimum coded units
        numbers = [marker[1] - _FIRST_RESTART for marker in _RESTART.findall(self._scans[0])]
        in_order = all(number == index % 8 for index, number in enumerate(numbers))
        return in_order and (len(numbers) + 1) * self._restart_interval >= blocks

    def _decode_rare_form(self) -> np.ndarray:
        """simplejpeg lacks lossless and 12-bit JPEG, and unusual subsamplings such as 4:1:0."""
        flags = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
        if (pixels := cv2.imdecode(np.frombuffer(self._data, np.uint8), flags)) is None:
            raise DataError("the JPEG is corrupt: its headers are invalid")
        return pixels
