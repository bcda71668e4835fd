"""From the geotags of photos or a video to viewpoints. The world's origin is under the first picture, at take-off."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vrf_perception.errors import ConfigError
from vrf_perception.geo import Camera, Pose, Viewpoint, camera_pose
from vrf_perception.geo.objects.frame import EarthTie
from vrf_perception.media.geotags import Geotag
from vrf_perception.settings import Settings
from vrf_perception.survey.ground import FlightGround
from vrf_perception.survey.recording import COURSE, Supplied

# Standard deviations, for what the files do not state:
GNSS_STD = 1.5  # m along each axis, of a receiver without RTK
BAROMETER_STD = 1.0  # m
RTK_STD = 0.1  # m, with the antenna's offset and the shutter's delay
SUPPLIED_TILT_STD, SUPPLIED_HEADING_STD = 2.0, 5.0  # degrees, for one angle that stands for a whole flight

FULL_FRAME_DIAGONAL = 43.27  # mm, of 36 by 24
WIDEST_SENSOR = 1.6  # a picture with a greater aspect ratio is taken to be cut from the full width of a 4:3 sensor
METRES_A_DEGREE = 111_000
COURSE_BASELINE = 10.0  # m of flight over which the course is measured; several times a fix's error
_ASPECT_TOLERANCE = 0.01  # resizing rounds each side to a whole pixel

log = logging.getLogger("vrf_perception")


def lacks(tag: Geotag, supplied: Supplied, has_terrain: bool) -> list[str]:
    """What neither the tag nor the user says. With `has_terrain`, an altitude above the sea will do for a height."""
    if not tag.has_position:
        return ["a position (latitude and longitude)"]
    has_height = math.isfinite(tag.height) or (has_terrain and math.isfinite(tag.altitude))
    needs = {
        "the field of view (give --fov)": (tag.lens or math.isfinite(tag.focal_35mm), supplied.fov),
        "the camera's pitch (give --pitch)": (math.isfinite(tag.pitch), supplied.pitch),
        "the camera's heading (give --heading)": (math.isfinite(tag.heading), supplied.heading),
        "the height above take-off (give --height)": (has_height, supplied.height),
    }
    return [need for need, (stated, given) in needs.items() if not stated and given is None]


class GeotaggedFlight:
    """Places the geotags of one flight, none of which `lacks` anything.

    Attributes:
        positions, headings: the camera's in the world, and in degrees from north; one for each tag.
    """

    def __init__(self, tags: Sequence[Geotag], supplied: Supplied, settings: Settings) -> None:
        self._supplied, self._settings = supplied, settings
        latitudes, longitudes, altitudes, heights = np.array(
            [(tag.latitude, tag.longitude, tag.altitude, tag.height) for tag in tags]
        ).T
        if np.isnan(heights).any() and supplied.height is not None:
            climbs = np.nan_to_num(altitudes - altitudes[np.isfinite(altitudes).argmax()])
            heights = np.where(np.isnan(heights), supplied.height + climbs, heights)
        self._ground = FlightGround(tags, heights, supplied, settings)
        self.positions = EarthTie(self._ground.anchor, Pose()).to_map(
            np.column_stack([latitudes, longitudes, np.full(len(tags), np.nan)])
        )
        by_altitude = np.isnan(heights) | (np.isfinite(altitudes) & all(tag.is_rtk for tag in tags))
        self.positions[:, 2] = np.where(by_altitude, altitudes - self._ground.stated_takeoff, heights)
        self.headings = np.array([tag.heading for tag in tags])
        if (unknown := np.isnan(self.headings)).any():
            given = _courses(self.positions) if supplied.heading == COURSE else supplied.heading
            self.headings = np.where(unknown, given, self.headings)  # type: ignore[arg-type]
        for name in ("pitch", "heading", "height"):
            if getattr(supplied, name) is not None and all(math.isfinite(getattr(tag, name)) for tag in tags):
                log.warning("--%s is not used, since the files state it", name)

    def viewpoint(self, tag: Geotag, position: np.ndarray, heading: float, size: tuple[int, int]) -> Viewpoint:
        """For a picture of `size` (width, height), taken at `position` with the tag's other values."""
        settings, supplied = self._settings, self._supplied
        level = math.hypot(RTK_STD if tag.is_rtk else GNSS_STD, tag.rounding * METRES_A_DEGREE / math.sqrt(12))
        up = RTK_STD if tag.is_rtk else BAROMETER_STD
        pitch, tilt = (
            (tag.pitch, settings.tilt_std) if math.isfinite(tag.pitch) else (supplied.pitch, SUPPLIED_TILT_STD)
        )
        turn = settings.heading_std if math.isfinite(tag.heading) else SUPPLIED_HEADING_STD
        covariance = np.diag(np.square([level, level, up, *np.radians([tilt, tilt, turn])]))
        assert pitch is not None
        gimbal = Pose.from_angles((0, 0, 0), np.nan_to_num(tag.roll), pitch, 90 - heading)
        pose = replace(camera_pose(Pose(position), gimbal, "world"), covariance=covariance)
        return Viewpoint(_camera(tag, supplied.fov, *size), pose, self._ground.below(position), self._ground.anchor)


def _camera(tag: Geotag, fov: float | None, width: int, height: int) -> Camera:
    """A picture may have been resized since it was tagged."""
    if (lens := tag.lens) and abs(lens.width / lens.height * height / width - 1) < _ASPECT_TOLERANCE:
        (fx, fy), (cx, cy) = np.array([lens.focal, lens.centre]) * width / lens.width
        matrix = np.array([[fx, 0, cx + (width - 1) / 2], [0, fy, cy + (height - 1) / 2], [0, 0, 1]])
        return Camera(matrix, width, height, np.array(lens.distortion, float))
    if fov is None:
        if math.isnan(tag.focal_35mm):
            raise ConfigError("the picture has another shape than its lens calibration, so give --fov")
        long, short = max(width, height), min(width, height)
        diagonal = math.hypot(long, short if long < WIDEST_SENSOR * short else 0.75 * long)
        fov = 2 * math.degrees(math.atan(width / 2 / (tag.focal_35mm * diagonal / FULL_FRAME_DIAGONAL)))
    return Camera.from_fov(fov, width, height)


def _courses(positions: np.ndarray) -> np.ndarray:
    """Degrees from north of the flight's direction at each position. A hover keeps the course that led to it."""
    points = positions[:, :2] @ (1j, 1)  # with north real, so that an angle is a heading
    marks = [0]
    for index, point in enumerate(points):
        if abs(point - points[marks[-1]]) >= COURSE_BASELINE:
            marks.append(index)
    if len(marks) < 2:
        raise ConfigError(f"--heading {COURSE} needs a flight of {COURSE_BASELINE:g} m or more: give it in degrees")
    legs = np.diff(points[marks])
    return np.angle(legs, deg=True)[np.minimum(np.searchsorted(marks, range(len(points)), "right"), len(legs)) - 1]
