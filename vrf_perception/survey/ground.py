"""The ground under geotagged pictures. Their heights count from take-off, so a terrain needs take-off's altitude."""

import logging
import math
from collections.abc import Sequence

import numpy as np

from vrf_perception.errors import ConfigError
from vrf_perception.geo import Anchor, Ground, Pose, Terrain
from vrf_perception.geo.objects.frame import EarthTie
from vrf_perception.media.geotags import Geotag
from vrf_perception.settings import Settings
from vrf_perception.survey.recording import Supplied

ON_THE_GROUND = 1.0  # m: a first picture from no higher above take-off was taken at the take-off point
RTK_ALTITUDE_STD = 0.3  # m between an RTK altitude and a terrain on the same datum
ALTITUDE_STD = 30.0  # m for any other altitude, which many DJI models take from the barometer
GNSS_ALTITUDE_STD = 10.0  # m for a photo's only altitude, which is its receiver's
OTHER_DATUM = 15.0  # m by which an RTK take-off must miss all the terrain nearby to show that the datums differ
TAKEOFF_MARGIN = 100.0  # m round a flight within which it is taken to have started
SAMPLES = 40  # of the terrain, along each side of that area

log = logging.getLogger("vrf_perception")


class FlightGround:
    """Args:
        heights: of each tag above take-off, or NaN.

    Attributes:
        anchor: the world's origin: under the first picture, at the height of take-off.
        stated_takeoff: that height as the tags' altitudes count it.
    """

    def __init__(self, tags: Sequence[Geotag], heights: np.ndarray, supplied: Supplied, settings: Settings) -> None:
        differences = np.array([tag.altitude for tag in tags]) - heights
        self.stated_takeoff = float(np.nanmedian(differences)) if np.isfinite(differences).any() else math.nan
        self.anchor = Anchor(np.zeros(3), tags[0].latitude, tags[0].longitude, self.stated_takeoff)
        self._settings, self._terrain = settings, None if settings.terrain is None else Terrain(settings.terrain)
        if self._terrain is None:
            return
        around = _heights_around(self._terrain, tags)
        if not len(around):
            where = f"{tags[0].latitude:.4f}, {tags[0].longitude:.4f}"
            raise ConfigError(f"{settings.terrain} does not cover the flight, which is at {where}")
        if np.isnan(heights).all():  # the tags have only altitudes, so any level will do as the origin
            self.stated_takeoff = float(np.median(around))
            self.anchor = self.anchor._replace(altitude=self.stated_takeoff)
            self._std = RTK_ALTITUDE_STD if tags[0].is_rtk else GNSS_ALTITUDE_STD
        elif tied := self._tie(self._terrain, tags, supplied):
            self.anchor, self._std = tied
        else:
            altitude, self._std = _likely_takeoff(around, self.stated_takeoff, all(tag.is_rtk for tag in tags))
            self.anchor = self.anchor._replace(altitude=altitude)
            cure = "" if self._std <= RTK_ALTITUDE_STD else "; --takeoff would make that exact"
            log.info("take-off is taken to be at %.1f ± %.1f m on the terrain%s", altitude, self._std, cure)

    def below(self, position: np.ndarray) -> Ground:
        on_terrain = self._terrain and self._terrain.ground(self.anchor, position, self._std)
        return on_terrain or Ground.from_settings(self._settings, float(np.hypot(*position[:2])))

    def _tie(self, terrain: Terrain, tags: Sequence[Geotag], supplied: Supplied) -> tuple[Anchor, float] | None:
        """By the take-off point, if that is known. A supplied height is above the ground at the first picture."""
        first = tags[0]
        starts_there = abs(first.height) <= ON_THE_GROUND or math.isnan(first.height)
        if not (point := supplied.takeoff or first.home or (starts_there and (first.latitude, first.longitude))):
            return None
        tied = terrain.tie(self.anchor, EarthTie(self.anchor, Pose()).to_map(np.array([[*point, np.nan]]))[0])
        if tied is None and supplied.takeoff:
            raise ConfigError(f"{self._settings.terrain} has no height at --takeoff, which is latitude and longitude")
        return tied


def _heights_around(terrain: Terrain, tags: Sequence[Geotag]) -> np.ndarray:
    """The terrain's known heights on a grid over the flight and its margin."""
    tie = EarthTie(Anchor(np.zeros(3), tags[0].latitude, tags[0].longitude, 0.0), Pose())
    path = tie.to_map(np.array([(tag.latitude, tag.longitude, 0) for tag in tags]))[:, :2]
    axes = np.linspace(path.min(0) - TAKEOFF_MARGIN, path.max(0) + TAKEOFF_MARGIN, SAMPLES).T
    grid = np.stack(np.meshgrid(*axes, 0.0), -1).reshape(-1, 3)
    heights = terrain.heights(*tie.to_geodetic(grid)[:, :2].T)
    return heights[np.isfinite(heights)]


def _likely_takeoff(around: np.ndarray, stated: float, is_rtk: bool) -> tuple[float, float]:
    """The mean and standard deviation of take-off's altitude: one of the heights `around`, near the `stated` one."""
    if is_rtk and np.abs(around - stated).min() < OTHER_DATUM:
        return stated, RTK_ALTITUDE_STD
    weights = 1 / (1 + np.nan_to_num((around - stated) / ALTITUDE_STD) ** 2)  # Cauchy, as it may be far off
    mean = float(np.average(around, weights=weights))
    return mean, math.sqrt(np.average((around - mean) ** 2, weights=weights))
