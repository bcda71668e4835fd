"""The pixel encodings of sensor_msgs, decoded to 8-bit BGR for the node and for bags alike."""

import re
import struct
from dataclasses import dataclass
from typing import Any, Literal

import cv2
import numpy as np

from vrf_perception.errors import DataError

MAX_SIDE = 8192
MAX_PIXELS = 8192 * 4320


@dataclass(frozen=True)
class Encoding:
    """How an encoding lies in memory, and the `cv2.cvtColor` code that makes BGR of it (None if it is BGR)."""

    channels: int
    to_bgr: int | None
    sample_bytes: int = 1
    chroma: Literal["full", "4:2:2", "4:2:0"] = "full"


_IN_8_AND_16_BITS = {
    "bgr": (3, None),
    "rgb": (3, cv2.COLOR_RGB2BGR),
    "bgra": (4, cv2.COLOR_BGRA2BGR),
    "rgba": (4, cv2.COLOR_RGBA2BGR),
    "mono": (1, cv2.COLOR_GRAY2BGR),
    # OpenCV names a mosaic by its second row and column, ROS by its first.
    "bayer_rggb": (1, cv2.COLOR_BayerBG2BGR),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2BGR),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2BGR),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2BGR),
}
ENCODINGS: dict[str, Encoding] = {
    **{f"{name}{8 * size}": Encoding(*layout, size) for name, layout in _IN_8_AND_16_BITS.items() for size in (1, 2)},
    "8uc1": Encoding(1, cv2.COLOR_GRAY2BGR),
    "8uc3": Encoding(3, None),
    "8uc4": Encoding(4, cv2.COLOR_BGRA2BGR),
    **dict.fromkeys(("uyvy", "yuv422"), Encoding(2, cv2.COLOR_YUV2BGR_UYVY, chroma="4:2:2")),
    **dict.fromkeys(("yuyv", "yuv422_yuy2"), Encoding(2, cv2.COLOR_YUV2BGR_YUY2, chroma="4:2:2")),
    "nv12": Encoding(1, cv2.COLOR_YUV2BGR_NV12, chroma="4:2:0"),
    "nv21": Encoding(1, cv2.COLOR_YUV2BGR_NV21, chroma="4:2:0"),
}

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_JPEG_MARKER = re.compile(b"\xff[^\x00\xff\xd0-\xd7]")  # neither a stuffed byte, nor fill, nor a restart
_JPEG_FRAME_HEADERS = {0xC0, 0xC1, 0xC2, 0xC3, 0xC9, 0xCA, 0xCB}
_JPEG_SEGMENTS = {*_JPEG_FRAME_HEADERS, 0xC4, 0xCC, 0xDA, 0xDB, 0xDD, *range(0xE0, 0xF0), 0xFE}
_JPEG_END = 0xD9


def decode_raw(data: Any, encoding: str, width: int, height: int, step: int, is_bigendian: int = False) -> np.ndarray:
    """The picture [H, W, 3] in the fields of a sensor_msgs/Image. For bgr8 it is a view of `data`."""
    layout = ENCODINGS.get(encoding.lower())
    if layout is None:
        raise DataError(f"unknown encoding {encoding[:40]!r}: use one of {', '.join(ENCODINGS)}")
    _check_size(width, height)
    if step < width * layout.channels * layout.sample_bytes:
        raise DataError(f"a step of {step} bytes is too short for {width} pixels of {encoding}")
    buffer = np.frombuffer(data, np.uint8)

    if layout.chroma == "4:2:0":
        pixels = _semi_planar(buffer, width, height, step)
    elif layout.chroma == "4:2:2":
        pixels = _pixel_pairs(_rows(buffer, 0, height, step), width)
    else:
        pixels = _rows(buffer, 0, height, step)[:, : width * layout.channels * layout.sample_bytes]
        if layout.sample_bytes == 2:
            pixels = np.ascontiguousarray(pixels).view(">u2" if is_bigendian else "<u2").astype(np.uint16, copy=False)
        pixels = pixels.reshape(height, width, layout.channels)
    return _to_bgr(pixels, layout.to_bgr)[:height, :width]


def decode_compressed(data: Any, description: str = "") -> np.ndarray:
    """The picture [H, W, 3] in a JPEG or PNG, as stored: an EXIF orientation is ignored.

    `description` is a CompressedImage's `format`, in which image_transport declares a mosaic or RGB order.
    """
    buffer = np.frombuffer(data, np.uint8)
    if buffer[:2].tobytes() == b"\xff\xd8":
        _check_jpeg(buffer.data)
    elif buffer[:8].tobytes() == _PNG_SIGNATURE and len(buffer) >= 24:
        _check_size(*struct.unpack_from(">II", buffer.data, 16))
    else:
        raise DataError(f"the {len(buffer)} bytes of the compressed frame are neither JPEG nor PNG")

    original = description.partition(";")[0]
    colour, code = cv2.IMREAD_COLOR, cv2.COLOR_RGB2BGR if "compressed rgb" in description else None
    if original.startswith("bayer") and original in ENCODINGS and "compressed bgr" not in description:
        colour, code = cv2.IMREAD_GRAYSCALE, ENCODINGS[original].to_bgr
    pixels = cv2.imdecode(buffer, colour | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION)
    if pixels is None:
        raise DataError("the compressed frame is corrupt")
    return _to_bgr(pixels, code)


def _check_size(width: int, height: int) -> None:
    if width <= 0 or height <= 0:
        raise DataError(f"the frame has zero size: {width}x{height}")
    if max(width, height) > MAX_SIDE or width * height > MAX_PIXELS:
        raise DataError(f"a frame of {width}x{height} is past the size limit of 8K (8192x4320)")


def _check_jpeg(data: memoryview) -> None:
    """Walks the markers to the end of the image, since libjpeg paints what is missing grey and reports success."""
    position = 2
    while marker := _JPEG_MARKER.search(data, position):
        kind, position = data[marker.start() + 1], marker.end()
        if kind == _JPEG_END:
            return
        if kind not in _JPEG_SEGMENTS:
            raise DataError("the JPEG is corrupt: it holds an invalid marker")
        if kind in _JPEG_FRAME_HEADERS and position + 7 <= len(data):
            height, width = struct.unpack_from(">HH", data, position + 3)
            _check_size(width, height)
        position += int.from_bytes(data[position : position + 2], "big")
    raise DataError("the JPEG is corrupt or truncated: it has no end marker")


def _rows(buffer: np.ndarray, start: int, count: int, step: int) -> np.ndarray:
    end = start + count * step
    if len(buffer) < end:
        raise DataError(f"the frame is truncated: {len(buffer)} bytes where its size and step need {end}")
    return buffer[start:end].reshape(count, step)


def _pixel_pairs(rows: np.ndarray, width: int) -> np.ndarray:
    """[H, even W, 2]. Where an odd row stops in mid-pair, its last pixel takes V from the pair before."""
    stored = min(width + width % 2, rows.shape[1] // 2)
    pixels = rows[:, : 2 * stored].reshape(len(rows), stored, 2)
    return np.pad(pixels, ((0, 0), (0, 1), (0, 0)), "reflect") if stored % 2 else pixels


def _semi_planar(buffer: np.ndarray, width: int, height: int, step: int) -> np.ndarray:
    """[1.5 H, W], luma above chroma, with odd sizes rounded up as OpenCV needs."""
    if width % 2 == height % 2 == 0:
        return _rows(buffer, 0, height * 3 // 2, step)[:, :width]
    even_width = width + width % 2
    chroma = _rows(buffer, height * step, (height + 1) // 2, max(step, even_width))[:, :even_width]
    luma = np.pad(_rows(buffer, 0, height, step)[:, :width], ((0, height % 2), (0, width % 2)), "edge")
    return np.vstack([luma, chroma])


def _to_bgr(pixels: np.ndarray, code: int | None) -> np.ndarray:
    """8-bit BGR. Sensors often fill only the low bits of 16, so white is the least depth that holds the frame."""
    bgr = pixels if code is None else cv2.cvtColor(pixels, code)
    if bgr.dtype == np.uint8:
        return bgr
    brightest = int(bgr.max())
    white = next(2**bits - 1 for bits in (8, 10, 12, 14, 16) if brightest < 2**bits)
    return cv2.convertScaleAbs(bgr, alpha=255 / white)
