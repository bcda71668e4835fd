"""Image files: listing, reading, and writing with the original's geotags."""

import contextlib
import io
import logging
import os
import re
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from vrf_perception.errors import DataError
from vrf_perception.media.contrast import AutoContrast
from vrf_perception.media.jpeg import EXIF_START, JPEG_START, Jpeg

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".avif", ".pgm", ".ppm")
# Pictures that are named as unreadable. OpenCV would take a raw file for a TIFF, and return its thumbnail.
RAW_SUFFIXES = (".dng", ".gpr", ".arw", ".cr2", ".cr3", ".nef", ".orf", ".raf", ".rw2", ".3fr", ".iiq", ".raw")
UNSUPPORTED_SUFFIXES = (".heic", ".heif", ".hif", ".jxl", ".jp2", ".exr", *RAW_SUFFIXES)
JPEG_QUALITY = 95  # as OpenCV's default: thin boxes and small objects stay sharp

_ORIENTATION, EXIF_IFD, GPS_IFD, _XMP = 0x0112, 0x8769, 0x8825, 0x02BC  # TIFF tags
_TRANSPOSED = (5, 6, 7, 8)  # the EXIF orientations that swap width and height
_FLIPS = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}  # by EXIF orientation, the code for `cv2.flip` after any such swap
_XMP_START = b"http://ns.adobe.com/xap/1.0/\0"
_XMP_PACKET = re.compile(rb"<(x:xmpmeta|rdf:RDF)\b.*?</\1>", re.DOTALL)
_DESCRIPTIVE_TAGS = (0x010E, 0x010F, 0x0110, 0x0132, 0x013B, 0x8298)  # description, make, model, date, artist, rights
_TAGS_WITH_OFFSETS = (0x927C, 0xA005)  # the maker's note and the interoperability block, which cannot be moved

log = logging.getLogger("vrf_perception")


def natural_order(path: Path) -> list[str | int]:
    """A sort key that puts frame9 before frame10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", path.name))]


def list_images(folder: str | os.PathLike[str], on_error: Callable[[DataError], None] = log.warning) -> list[Path]:
    """A folder's own images in natural order, without hidden files such as macOS's `._*`.

    Args:
        on_error: told of each picture in an unsupported format, unless the camera also saved it in a supported one.
    """
    paths = sorted((path for path in Path(folder).iterdir() if not path.name.startswith(".")), key=natural_order)
    images = [path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES]
    stems, unsupported = {path.stem for path in images}, [p for p in paths if p.suffix.lower() in UNSUPPORTED_SUFFIXES]
    if twins := [path.name for path in unsupported if path.stem in stems]:
        log.warning("%s: skipping %s, since images of the same names are read", folder, ", ".join(twins))
    for path in unsupported:
        if path.stem not in stems:
            on_error(_unsupported(path))
    return images


def read_image(path: str | os.PathLike[str], contrast: AutoContrast | None = None) -> np.ndarray:
    """[H, W, 3] uint8 BGR, turned upright by its EXIF orientation as `cv2.imread` does.

    Args:
        contrast: scales an image of more than 8 bits. Pass the same one for every frame of a sequence.
    """
    if Path(path).suffix.lower() in UNSUPPORTED_SUFFIXES:
        raise _unsupported(Path(path))
    try:
        data = Path(path).read_bytes()
        if data.startswith(JPEG_START):
            jpeg = Jpeg(memoryview(data))
            pixels: np.ndarray | None = _upright(jpeg.decode(), jpeg.exif) if jpeg.exif else jpeg.decode()
        else:
            pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH)
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}") from None
    except DataError as error:
        raise DataError(f"{path} is not a readable image: {error}") from None
    except cv2.error:
        pixels = None
    if pixels is None:
        raise DataError(f"{path} is not a readable image")
    pixels = (contrast or AutoContrast()).to_8_bits(pixels)
    return pixels if pixels.ndim == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR)


def _upright(pixels: np.ndarray, exif: bytes) -> np.ndarray:
    import PIL.Image

    orientation, tags = 1, PIL.Image.Exif()
    with contextlib.suppress(SyntaxError, struct.error):  # viewers too show a photo with unreadable EXIF as stored
        tags.load(exif)
        orientation = tags.get(_ORIENTATION, 1)
    pixels = cv2.transpose(pixels) if orientation in _TRANSPOSED else pixels
    return cv2.flip(pixels, _FLIPS[orientation]) if orientation in _FLIPS else pixels


def image_header(path: Path) -> tuple[tuple[int, int], str | None, int]:
    """The stored width and height, the format and the EXIF orientation, without decoding the pixels."""
    with opened_image(path) as image:
        return image.size, image.format, image.getexif().get(_ORIENTATION, 1) if "exif" in image.info else 1


def image_size(path: Path) -> tuple[int, int]:
    """Width and height of what `read_image` gives."""
    (width, height), _, orientation = image_header(path)
    return (height, width) if orientation in _TRANSPOSED else (width, height)


def write_image(path: Path, bgr: np.ndarray, original: Path | None = None) -> None:
    """Writes the format that the suffix names, with the EXIF and XMP of the `original` if the format can hold them."""
    import PIL.Image
    import PIL.PngImagePlugin

    PIL.Image.init()
    kind = PIL.Image.registered_extensions().get(path.suffix.lower())
    if kind is None:
        raise DataError(f"this Pillow cannot write {path.suffix} files")
    exif, xmp = _metadata(original) if original else (b"", b"")
    options: dict[str, Any] = {"exif": exif, "quality": JPEG_QUALITY}
    if kind in ("WEBP", "AVIF"):
        options["xmp"] = xmp
    elif kind == "PNG" and xmp:
        options["pnginfo"] = PIL.PngImagePlugin.PngInfo()
        options["pnginfo"].add_itxt("XML:com.adobe.xmp", xmp)
    elif kind == "TIFF":
        options = {"tiffinfo": PIL.Image.Exif()}
        options["tiffinfo"].load(exif)
        options["tiffinfo"].update({_XMP: xmp} if xmp else {})
    encoded = io.BytesIO()  # given a file, Pillow does not notice when a full disk cuts its last write short
    PIL.Image.fromarray(bgr[..., ::-1]).save(encoded, kind, **options)
    path.write_bytes(_with_xmp(encoded.getvalue(), xmp) if kind == "JPEG" else encoded.getvalue())


def _with_xmp(jpeg: bytes, xmp: bytes) -> bytes:
    """Adds the segment after JFIF's and EXIF's. Pillow cannot before version 11, and Ubuntu 22.04 has 9."""
    segment, start = _XMP_START + xmp, len(JPEG_START)
    if not xmp or len(segment) + 2 >= 2**16:  # too long for one segment, so not a camera's
        return jpeg
    while jpeg[start + 1] in (0xE0, 0xE1):
        start += 2 + int.from_bytes(jpeg[start + 2 : start + 4], "big")
    return b"".join((jpeg[:start], b"\xff\xe1", (len(segment) + 2).to_bytes(2, "big"), segment, jpeg[start:]))


def xmp_packet(path: Path) -> bytes:
    """Empty if there is none. XMP is designed to be found by a scan, in any format."""
    packet = _XMP_PACKET.search(path.read_bytes())
    return packet[0] if packet else b""


def _metadata(path: Path) -> tuple[bytes, bytes]:
    """A photo's EXIF and XMP, for a copy whose pixels are upright already."""
    import PIL.Image

    xmp = re.sub(rb'(tiff:Orientation(?:="|>))\d', rb"\g<1>1", xmp_packet(path))
    with opened_image(path) as image:
        tags = image.getexif()
        if "exif" in image.info and tags.get(_ORIENTATION, 1) == 1:
            return EXIF_START + image.info["exif"].removeprefix(EXIF_START), xmp  # WebP leaves the prefix out
        kept = PIL.Image.Exif()
        kept.update({tag: tags[tag] for tag in _DESCRIPTIVE_TAGS if tag in tags})
        for block in {EXIF_IFD, GPS_IFD} & set(tags):
            kept[block] = {tag: value for tag, value in tags.get_ifd(block).items() if tag not in _TAGS_WITH_OFFSETS}
        return kept.tobytes() if kept else b"", xmp


@contextlib.contextmanager
def opened_image(path: Path) -> Iterator[Any]:
    import PIL.Image  # on use, so that the node needs no Pillow

    try:
        with PIL.Image.open(path) as image:
            yield image
    except (OSError, PIL.Image.DecompressionBombError) as error:
        raise DataError(f"{path} is not a readable image: {error}") from None


def _unsupported(path: Path) -> DataError:
    return DataError(f"{path} is in a format that cannot be read: convert it to JPEG, PNG or TIFF")
