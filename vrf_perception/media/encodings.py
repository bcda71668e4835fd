"""The pixel encodings of sensor_msgs, decoded to 8-bit BGR for the node and for bags alike."""

import io
import math
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import cv2
import numpy as np

from vrf_perception.errors import DataError
from vrf_perception.media.contrast import AutoContrast
from vrf_perception.media.jpeg import JPEG_START, Jpeg

MAX_SIDE = 8192
MAX_PIXELS = 8192 * 4320
PAGE_BYTES = 4096  # drivers that copy a whole DMA buffer send a multiple of this
ROW_ALIGNMENTS = (16, 32, 64)  # hardware pads a frame's height to a multiple of one of these


@dataclass(frozen=True)
class Encoding:
    """How an encoding lies in memory, and the `cv2.cvtColor` code that makes BGR of it (None if it is BGR)."""

    channels: int
    to_bgr: int | None
    sample: str = "u1"  # NumPy's code, without the byte order
    chroma: Literal["none", "4:2:2", "4:2:0", "4:4:4"] = "none"  # YUV's subsampling; the last two have a second plane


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
_UNTYPED = [_IN_8_AND_16_BITS[name] for name in ("mono", "bgr", "bgra")]  # OpenCV's types, such as 16UC1
ENCODINGS: dict[str, Encoding] = {
    **{f"{name}{8 * n}": Encoding(*layout, f"u{n}") for name, layout in _IN_8_AND_16_BITS.items() for n in (1, 2)},
    **{f"{8 * n}uc{layout[0]}": Encoding(*layout, f"u{n}") for layout in _UNTYPED for n in (1, 2)},
    "16sc1": Encoding(1, cv2.COLOR_GRAY2BGR, "i2"),
    **dict.fromkeys(("uyvy", "yuv422"), Encoding(2, cv2.COLOR_YUV2BGR_UYVY, chroma="4:2:2")),
    **dict.fromkeys(("yuyv", "yuv422_yuy2"), Encoding(2, cv2.COLOR_YUV2BGR_YUY2, chroma="4:2:2")),
    "nv12": Encoding(1, cv2.COLOR_YUV2BGR_NV12, chroma="4:2:0"),
    "nv21": Encoding(1, cv2.COLOR_YUV2BGR_NV21, chroma="4:2:0"),
    "nv24": Encoding(1, None, chroma="4:4:4"),
}

# (Y, U, V, 1) to BGR by BT.601 with Y in 16..235, which OpenCV uses for the other YUV encodings but lacks for 4:4:4.
_YUV_GAINS = np.array([[1.164, 2.018, 0], [1.164, -0.391, -0.813], [1.164, 0, 1.596]])
_YUV_TO_BGR = np.column_stack((_YUV_GAINS, -_YUV_GAINS @ (16, 128, 128)))

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*")


class FrameDecoder:
    """Decodes one camera's frames. It keeps the brightness of 16-bit frames steady, so each camera needs its own."""

    def __init__(self) -> None:
        self._contrast = AutoContrast()

    def decode(self, message: Any) -> np.ndarray:
        """The BGR picture in anything with the fields of a sensor_msgs Image or CompressedImage, or a `DataError`."""
        if hasattr(message, "format"):
            return decode_compressed(message.data, message.format, self._contrast)
        geometry = message.width, message.height, message.step
        return decode_raw(message.data, message.encoding, *geometry, message.is_bigendian, self._contrast)


def decode_raw(
    data: Any,
    encoding: str,
    width: int,
    height: int,
    step: int,
    is_bigendian: int = False,
    contrast: AutoContrast | None = None,
) -> np.ndarray:
    """The picture [H, W, 3] in the fields of a sensor_msgs/Image. For bgr8 it is a view of `data`."""
    layout = ENCODINGS.get(encoding.lower())
    if layout is None:
        raise DataError(f"unknown encoding {encoding[:40]!r}: use one of {', '.join(ENCODINGS)}")
    _check_size(width, height)
    sample = np.dtype(layout.sample)
    row_bytes = width * layout.channels * sample.itemsize
    if step < row_bytes:
        raise DataError(f"a step of {step} bytes is too short for {width} pixels of {encoding}")
    buffer = np.frombuffer(data, np.uint8)

    if layout.chroma in ("4:2:0", "4:4:4"):
        pixels = _semi_planar(buffer, width, height, step, subsampled=layout.chroma == "4:2:0")
    else:
        _stored_height(len(buffer), height, lambda rows: rows * step)
        rows = _rows(buffer, 0, height, step)
        if layout.chroma == "4:2:2":
            pixels = _pixel_pairs(rows, width)
        else:
            pixels = rows[:, :row_bytes]
            if sample.itemsize > 1:
                stored = sample.newbyteorder(">" if is_bigendian else "<")
                pixels = np.ascontiguousarray(pixels).view(stored).astype(sample, copy=False)
            pixels = pixels.reshape(height, width, layout.channels)
    return _to_bgr(pixels, layout.to_bgr, contrast)[:height, :width]


def decode_compressed(data: Any, description: str = "", contrast: AutoContrast | None = None) -> np.ndarray:
    """The picture [H, W, 3] in a JPEG, PNG or TIFF, as stored: an EXIF orientation is ignored.

    `description` is a CompressedImage's `format`. image_transport writes "<original>; <codec> compressed <stored>",
    and leaves the stored encoding out if it is the original one.
    """
    pixels = _stored_pixels(np.frombuffer(data, np.uint8))
    stored = (description.partition("compressed")[2].strip() or description.partition(";")[0]).lower()
    if pixels.ndim == 3:
        return _to_bgr(pixels, cv2.COLOR_RGB2BGR if "compressed rgb" in description else None, contrast)
    is_mosaic = stored.startswith("bayer") and stored in ENCODINGS and pixels.dtype.kind == "u"
    return _to_bgr(pixels, ENCODINGS[stored].to_bgr if is_mosaic else cv2.COLOR_GRAY2BGR, contrast)


def _stored_pixels(buffer: np.ndarray) -> np.ndarray:
    start = buffer[:8].tobytes()
    if start.startswith(JPEG_START):
        jpeg = Jpeg(buffer.data)
        _check_size(*jpeg.size)
        return jpeg.decode()
    if start == _PNG_SIGNATURE and len(buffer) >= 24:
        _check_size(*struct.unpack_from(">II", buffer.data, 16))
    elif start.startswith(_TIFF_SIGNATURES):
        _check_size(*_tiff_size(buffer.data))
    else:
        raise DataError(f"the {len(buffer)} bytes of the compressed frame are neither JPEG nor PNG nor TIFF")
    pixels = cv2.imdecode(buffer, cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION)
    if pixels is None:
        raise DataError("the compressed frame is corrupt")
    return pixels


def _check_size(width: int, height: int) -> None:
    if width <= 0 or height <= 0:
        raise DataError(f"the frame has zero size: {width}x{height}")
    if max(width, height) > MAX_SIDE or width * height > MAX_PIXELS:
        raise DataError(f"a frame of {width}x{height} is past the size limit of 8K (8192x4320)")


def _tiff_size(data: memoryview) -> tuple[int, int]:
    import PIL.TiffImagePlugin

    try:
        return PIL.TiffImagePlugin.TiffImageFile(io.BytesIO(data)).size
    except (OSError, SyntaxError, ValueError):
        raise DataError("the compressed frame is corrupt") from None


def _stored_height(length: int, height: int, bytes_for: Callable[[int], int]) -> int:
    """The rows in a buffer of `length` bytes, with any padding. A length that padding cannot explain is refused.

    Such a buffer has longer rows than its message says, or another encoding, and would decode to a sheared picture.
    """
    needed = bytes_for(height)
    if length < needed:
        raise DataError(f"the frame is truncated: {length} bytes where its size and step need {needed}")
    if length - needed < height:  # not even one spare byte a row
        return height
    if length % height:  # so not `height` longer rows
        for rows in (height, *(_rounded_up(height, alignment) for alignment in ROW_ALIGNMENTS)):
            if length in (bytes_for(rows), _rounded_up(bytes_for(rows), PAGE_BYTES)):
                return rows
    raise DataError(f"the frame is too long: {length} bytes where its size, step and encoding need {needed}")


def _rounded_up(value: int, multiple: int) -> int:
    return value + -value % multiple


def _rows(buffer: np.ndarray, start: int, count: int, step: int) -> np.ndarray:
    return buffer[start : start + count * step].reshape(count, step)


def _pixel_pairs(rows: np.ndarray, width: int) -> np.ndarray:
    """[H, even W, 2]. Where an odd row stops in mid-pair, its last pixel takes V from the pair before."""
    stored = min(width + width % 2, rows.shape[1] // 2)
    pixels = rows[:, : 2 * stored].reshape(len(rows), stored, 2)
    return np.pad(pixels, ((0, 0), (0, 1), (0, 0)), "reflect") if stored % 2 else pixels


def _semi_planar(buffer: np.ndarray, width: int, height: int, step: int, subsampled: bool) -> np.ndarray:
    """From a luma plane and a plane of interleaved chroma.

    4:4:4 gives BGR. 4:2:0 gives [1.5 H, W], luma above chroma, with odd sizes rounded up as OpenCV needs.
    """
    if step == width * (1.5 if subsampled else 3) and len(buffer) == step * height:
        step = width  # the driver made step * height the size of both planes
    even_width = _rounded_up(width, 2)
    chroma_step, shrink = (max(step, even_width), 2) if subsampled else (2 * step, 1)
    rows = _stored_height(len(buffer), height, lambda rows: rows * step + math.ceil(rows / shrink) * chroma_step)
    luma = _rows(buffer, 0, height, step)[:, :width]
    chroma = _rows(buffer, rows * step, math.ceil(height / shrink), chroma_step)
    if not subsampled:
        return cv2.transform(cv2.merge((luma, chroma[:, : 2 * width].reshape(height, width, 2))), _YUV_TO_BGR)
    if width % 2 == height % 2 == 0 and rows == height:
        return _rows(buffer, 0, height * 3 // 2, step)[:, :width]
    return np.vstack([np.pad(luma, ((0, height % 2), (0, width % 2)), "edge"), chroma[:, :even_width]])


def _to_bgr(pixels: np.ndarray, code: int | None, contrast: AutoContrast | None) -> np.ndarray:
    to_8_bits = (contrast or AutoContrast()).to_8_bits
    if code == cv2.COLOR_GRAY2BGR:  # scaled first, while it has a third of the values
        return cv2.cvtColor(to_8_bits(pixels), code)
    return to_8_bits(pixels if code is None else cv2.cvtColor(pixels, code))
