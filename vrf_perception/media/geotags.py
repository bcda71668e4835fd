"""Where a photo was taken and where it looked, from its EXIF and XMP."""

import contextlib
import math
import re
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from vrf_perception.errors import DataError
from vrf_perception.media.encodings import JPEG_START
from vrf_perception.media.images import EXIF_IFD, GPS_IFD, opened_image, xmp_packet

_GDAL_METADATA = 42112  # the TIFF tag in which GDAL keeps a converted photo's EXIF
_RTK_FIXED = 50  # DJI's RtkFlag for a solution good to centimetres
_TURNING_VIEWER = "Windows Photo Viewer"  # which signs a photo when it saves it turned, and rewrites all else to match
_XMP_VALUE = re.compile(r"""[\w-]+:(\w+)(?:\s*=\s*["']([^"']*)["']|>([^<]+)<)""")  # as an attribute or an element
_GDAL_VALUE = re.compile(r'<Item name="EXIF_(\w+)">([^<]*)<')
_NUMBER = re.compile(r"[-+]?\d+\.?\d*(?:[eE][-+]?\d+)?")


class Lens(NamedTuple):
    """A factory calibration, in the pixels of a picture of `width` and `height`. The centre counts from the middle."""

    width: float
    height: float
    focal: tuple[float, float]
    centre: tuple[float, float]
    distortion: tuple[float, ...]  # k1, k2, p1, p2, k3


@dataclass(frozen=True)
class Geotag:
    """What a file says about one picture. A number that it does not give is NaN.

    Attributes:
        stamp: in seconds; a video's count from its start.
        altitude: metres above the sea or the ellipsoid. Without RTK it may be wrong by a hundred.
        height: metres above the take-off point.
        heading, pitch, roll: the camera's, in degrees: clockwise from north, down from level, and right side down.
        focal_35mm: the equivalent focal length, with any digital zoom.
        is_rtk: whether the position and the altitude are good to centimetres.
        rounding: the step, in degrees, to which latitude and longitude were rounded.
        home: the latitude and longitude of the take-off point.
        size: a photo's width and height, as its EXIF states them.
        is_cropped: whether an editor has recorded a crop.
        was_in_viewer: whether it was saved by a viewer whose only edit is to turn a photo.
    """

    stamp: float = math.nan
    latitude: float = math.nan
    longitude: float = math.nan
    altitude: float = math.nan
    height: float = math.nan
    heading: float = math.nan
    pitch: float = math.nan
    roll: float = math.nan
    focal_35mm: float = math.nan
    lens: Lens | None = None
    is_rtk: bool = False
    rounding: float = 0.0
    home: tuple[float, float] | None = None
    size: tuple[float, float] | None = None
    is_cropped: bool = False
    was_in_viewer: bool = False

    @property
    def has_position(self) -> bool:
        return is_fix(self.latitude, self.longitude)


def is_fix(latitude: float, longitude: float) -> bool:
    """(0, 0) is what a receiver writes before it has a fix."""
    return abs(latitude) <= 90 and abs(longitude) <= 180 and bool(latitude or longitude)


def numbers(value: Any) -> list[float]:
    """Those in a piece of text, or in an EXIF value. A camera writes 0/0 for one that it does not know."""
    if isinstance(value, str | bytes):
        return [float(each) for each in _NUMBER.findall(str(value))]
    values = () if value is None else value if isinstance(value, tuple) else (value,)
    return [float(each) if getattr(each, "denominator", 1) else math.nan for each in values]


def first_number(values: dict[str, Any], *names: str) -> float:
    """The first of the named values that is a finite number, or NaN."""
    return next((each for name in names for each in numbers(values.get(name))[:1] if math.isfinite(each)), math.nan)


def read_geotag(path: Path) -> Geotag:
    """Reads the tags of DJI, and those of the same names that other makers write."""
    exif, packet = _exif(path), xmp_packet(path).decode(errors="replace")
    xmp = {name: attribute or element for name, attribute, element in _XMP_VALUE.findall(packet)}
    latitude, longitude = first_number(xmp, "GpsLatitude"), first_number(xmp, "GpsLongitude", "GpsLongtitude")
    if not is_fix(latitude, longitude):
        latitude, longitude = _degrees(exif, "GPSLatitude", "S"), _degrees(exif, "GPSLongitude", "W")
    below_sea = exif.get("GPSAltitudeRef") in (1, b"\x01", "0x01")
    others = {"altitude": first_number(exif, "GPSAltitude") * (-1 if below_sea else 1)} | exif
    zoom = first_number(exif, "DigitalZoomRatio")
    try:
        lens = _lens(xmp, exif)
    except ValueError:
        raise DataError(f"{path} has a DewarpData that is not a date and nine numbers") from None
    return Geotag(
        stamp=_seconds(exif),
        latitude=latitude,
        longitude=longitude,
        altitude=first_number(xmp | others, "AbsoluteAltitude", "altitude"),
        height=first_number(xmp, "RelativeAltitude"),
        heading=first_number(xmp | others, "GimbalYawDegree", "FlightYawDegree", "GPSImgDirection"),
        pitch=-first_number(xmp, "GimbalPitchDegree"),
        roll=first_number(xmp, "GimbalRollDegree"),
        focal_35mm=(first_number(exif, "FocalLengthIn35mmFilm") or math.nan) * (zoom if zoom > 1 else 1),
        lens=None if zoom > 1 else lens,
        is_rtk=first_number(xmp, "RtkFlag") == _RTK_FIXED,
        size=_size(exif),
        is_cropped=xmp.get("HasCrop") == "True",
        was_in_viewer=_TURNING_VIEWER in str(exif.get("Software")),
    )


def read_thumbnail(path: Path) -> np.ndarray | None:
    """The small JPEG in a photo's EXIF, in grey."""
    with opened_image(path) as image:
        _, start, rest = image.info.get("exif", b"").partition(JPEG_START + b"\xff")
    return cv2.imdecode(np.frombuffer(start + rest, np.uint8), cv2.IMREAD_GRAYSCALE) if start else None


def _exif(path: Path) -> dict[str, Any]:
    from PIL.ExifTags import GPSTAGS, TAGS

    with opened_image(path) as image:
        tags = image.getexif()
        found: dict[str, Any] = dict(_GDAL_VALUE.findall(str(tags.get(_GDAL_METADATA, ""))))
        for block, names in ((tags, TAGS), (tags.get_ifd(EXIF_IFD), TAGS), (tags.get_ifd(GPS_IFD), GPSTAGS)):
            found |= {names[tag]: value for tag, value in block.items() if tag in names}
    return found


def _degrees(exif: dict[str, Any], name: str, negative: str) -> float:
    parts, side = numbers(exif.get(name)), str(exif.get(f"{name}Ref", "")).strip("\0 ").upper()
    if not parts or not side:
        return math.nan
    return sum(part / 60**index for index, part in enumerate(parts)) * (-1 if side == negative else 1)


def _seconds(exif: dict[str, Any]) -> float:
    """On the camera's own clock, whose time zone is unknown."""
    with contextlib.suppress(ValueError):
        taken = datetime.strptime(str(exif.get("DateTimeOriginal"))[:19], "%Y:%m:%d %H:%M:%S")
        return taken.replace(tzinfo=timezone.utc).timestamp()
    return math.nan


def _size(exif: dict[str, Any]) -> tuple[float, float] | None:
    width = first_number(exif, "ExifImageWidth", "PixelXDimension")
    height = first_number(exif, "ExifImageHeight", "PixelYDimension")
    return (width, height) if width > 0 and height > 0 else None


def _lens(xmp: dict[str, str], exif: dict[str, Any]) -> Lens | None:
    """A DewarpFlag of 1 means that the camera has already undistorted the picture."""
    width, height = (2 * first_number(xmp, f"CalibratedOpticalCenter{axis}") for axis in "XY")
    if not (width > 0 and height > 0):
        if (size := _size(exif)) is None:
            return None
        width, height = size
    if xmp.get("DewarpData", "").strip() and first_number(xmp, "DewarpFlag") != 1:
        fx, fy, cx, cy, k1, k2, p1, p2, k3 = numbers(xmp["DewarpData"].rpartition(";")[2])
        if min(fx, fy) > 0:
            return Lens(width, height, (fx, fy), (cx, cy), (k1, k2, p1, p2, k3))
    focal = first_number(xmp, "CalibratedFocalLength")
    return Lens(width, height, (focal, focal), (0, 0), (0,) * 5) if focal > 0 else None
