"""Encodes pictures as cameras do, and decodes them with OpenCV, as the oracle for media.encodings."""

import cv2
import numpy as np

from vrf_perception.media.contrast import AutoContrast

RAW_ENCODINGS = [
    *(f"{name}{bits}" for name in ("rgb", "bgr", "rgba", "bgra", "mono") for bits in (8, 16)),
    *(f"bayer_{pattern}{bits}" for pattern in ("rggb", "bggr", "gbrg", "grbg") for bits in (8, 16)),
    *("8UC1", "8UC3", "8UC4", "uyvy", "yuv422", "yuyv", "yuv422_yuy2", "nv12", "nv21"),
    *("16UC1", "16UC3", "16UC4"),
]
ALIASES = {"8UC1": "mono8", "8UC3": "bgr8", "8UC4": "bgra8", "yuv422": "uyvy", "yuv422_yuy2": "yuyv"}
ALIASES |= {"16UC1": "mono16", "16UC3": "bgr16", "16UC4": "bgra16"}
MOSAIC_CODES = {"rggb": "BayerBG", "bggr": "BayerRG", "gbrg": "BayerGR", "grbg": "BayerGB"}


def encode(bgr, encoding):
    """The unpadded array that a camera would send, and the picture that OpenCV makes of it."""
    encoding = ALIASES.get(encoding, encoding)
    if encoding in ("uyvy", "yuyv", "nv12", "nv21"):
        pixels = _yuv(bgr, encoding)
        return pixels, cv2.cvtColor(pixels, getattr(cv2, f"COLOR_YUV2BGR_{encoding.upper()}"))
    name = encoding.removesuffix("16").removesuffix("8")
    if name.startswith("bayer"):
        pixels, code = np.empty(bgr.shape[:2], np.uint8), MOSAIC_CODES[name[6:]]
        for cell, letter in enumerate(name[6:]):
            pixels[cell // 2 :: 2, cell % 2 :: 2] = bgr[cell // 2 :: 2, cell % 2 :: 2, "bgr".index(letter)]
    else:
        code = name.upper().replace("MONO", "GRAY")
        pixels = bgr if name == "bgr" else cv2.cvtColor(bgr, getattr(cv2, f"COLOR_BGR2{code}"))
    if encoding.endswith("16"):
        pixels = pixels.astype(np.uint16) * 256 + 77  # two unlike bytes, so that their order matters
    expected = pixels if name == "bgr" else cv2.cvtColor(pixels, getattr(cv2, f"COLOR_{code}2BGR"))
    return pixels, AutoContrast().to_8_bits(expected)


def image_fields(bgr, encoding, padding=0, big_endian=False):
    """The fields of a sensor_msgs/Image, and the picture that they should decode to."""
    pixels, expected = encode(bgr, encoding)
    stored = pixels.astype(pixels.dtype.newbyteorder(">" if big_endian else "<"))
    rows = np.pad(stored.view(np.uint8).reshape(len(pixels), -1), ((0, 0), (0, padding)), constant_values=0xAB)
    size = {"width": bgr.shape[1], "height": bgr.shape[0], "step": rows.shape[1]}
    return {"data": rows.tobytes(), "encoding": encoding, "is_bigendian": int(big_endian), **size}, expected


def _yuv(bgr, encoding):
    height, width = bgr.shape[:2]
    planes = cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV_I420)
    luma, (u, v) = planes[:height], planes[height:].reshape(2, height // 2, width // 2)
    chroma = np.dstack((v, u) if encoding == "nv21" else (u, v)).reshape(height // 2, width)
    if encoding.startswith("nv"):
        return np.vstack([luma, chroma])
    chroma = chroma.repeat(2, axis=0)
    return np.dstack((luma, chroma) if encoding == "yuyv" else (chroma, luma))
