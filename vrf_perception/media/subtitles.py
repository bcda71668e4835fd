"""The telemetry that DJI drones record beside a video, as an SRT file of subtitles.

Each model writes its own dialect, and a file may mix them:

    [latitude: 53.365080] [longitude: 6.460739] [rel_alt: 5.400 abs_alt: 124.744] [gb_yaw: -162.8 gb_pitch: -90.0 ...
    HOME(149.0251,-20.2532) 2017.08.05 14:11:51 GPS(149.0251,-20.2533,16) BAROMETER:1.9
    GPS (-58.851745, -34.237922, 15), HOME (...), D 698.70m, H 85.80m, G.PRY (-24.4°, 0.0°, 110.4°)
    GPS(36.6146,-6.1120,0.0M) BAROMETER:0.3M
"""

import math
import re
from pathlib import Path

from vrf_perception.errors import DataError
from vrf_perception.media.geotags import Geotag, first_number, is_fix, numbers

MAX_BYTES = 200_000_000  # two hours at 60 frames a second are 130 MB
UNZOOMED = 10_000  # the `dzoom_ratio` of no zoom, in the models that write it as a whole number

_CUE = re.compile(r"(\d{1,3}):(\d\d):(\d\d)[,.](\d{1,3}) *--> *\d+:\d\d:\d\d[,.]\d+")
# A number that ends the file may have been cut short, so one counts only if something follows it.
_VALUE = re.compile(r"\b([a-z][a-z_]{0,15}) ?[:( ] ?([-+]?\d{1,9}(?:\.\d{1,17})?)(?=[^\d.])")
_TUPLE = re.compile(r"\b(gps|rtk|home|g\.pry) ?\(([^()\n]{1,80})\)")


def read_subtitles(path: Path) -> list[Geotag]:
    """One `Geotag` for each subtitle, in order of time."""
    if path.stat().st_size > MAX_BYTES:
        raise DataError(f"{path} is over {MAX_BYTES // 10**6} MB, which is too large for a flight's subtitles")
    parts = _CUE.split(path.read_text("utf-8", errors="replace").lower())
    tags = {}
    for hours, minutes, seconds, fraction, text in zip(*(parts[start::5] for start in range(1, 6)), strict=True):
        stamp = 3600 * int(hours) + 60 * int(minutes) + float(f"{seconds}.{fraction}")
        tags[stamp] = _geotag(stamp, text)
    if not tags:
        raise DataError(f"{path} has no subtitle with a time, such as 00:00:01,000 --> 00:00:02,000, in UTF-8 text")
    return [tags[stamp] for stamp in sorted(tags)]


def _geotag(stamp: float, text: str) -> Geotag:
    values, tuples = dict(_VALUE.findall(text)), dict(_TUPLE.findall(text))
    pair, home = [values.get("latitude", ""), values.get("longitude", values.get("longtitude", ""))], None
    if fix := tuples.get("gps", tuples.get("rtk")):
        # The third number is a count of satellites after a longitude and latitude, and an altitude after the reverse.
        latitude_first = bool(re.search(r"[.m]", "".join(fix.split(",")[2:])))
        pair = _latitude_longitude(fix, latitude_first)
        if len(known := numbers(",".join(_latitude_longitude(tuples.get("home", ""), latitude_first)))) == 2:
            home = (known[0], known[1]) if is_fix(*known) else None
    latitude, longitude = ((*numbers(each), math.nan)[0] for each in pair)
    rounding = 10.0 ** -max(len(each.partition(".")[2]) for each in pair)
    if abs(latitude) < math.pi / 2 and abs(longitude) < math.pi:  # open sea; early Mavic Air 2 firmware wrote radians
        latitude, longitude, rounding = map(math.degrees, (latitude, longitude, rounding))
    if len(gimbal := tuples.get("g.pry", "").split(",")) == 3:
        values |= dict(zip(("gb_pitch", "gb_roll", "gb_yaw"), gimbal, strict=True))
    focal = first_number(values, "focal_len") / (1 if "." in values.get("focal_len", "") else 10)
    zoom = first_number(values, "dzoom_ratio") / (1 if "." in values.get("dzoom_ratio", "") else UNZOOMED)
    return Geotag(
        stamp=stamp,
        latitude=latitude,
        longitude=longitude,
        altitude=first_number(values, "abs_alt", "altitude"),  # `altitude` counts from the sea or from take-off
        height=first_number(values, "rel_alt", "h", "barometer", "hb"),
        heading=first_number(values, "gb_yaw"),
        pitch=-first_number(values, "gb_pitch"),
        roll=first_number(values, "gb_roll"),
        focal_35mm=(focal or math.nan) * (zoom if zoom > 1 else 1),
        rounding=rounding,
        home=home,
    )


def _latitude_longitude(fields: str, latitude_first: bool) -> list[str]:
    """As text. A hemisphere's letter, or a number that no latitude can be, overrules `latitude_first`."""
    first, second, *_ = (each.strip() for each in f"{fields},".split(","))
    if first[:2] in ("e:", "w:") or abs(sum(numbers(first))) > 90:
        latitude_first = False
    elif abs(sum(numbers(second))) > 90:
        latitude_first = True
    signed = [re.sub("^[ws]: *", "-", each) for each in (first, second)]
    return signed if latitude_first else signed[::-1]
