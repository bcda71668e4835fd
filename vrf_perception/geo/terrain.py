"""Puts an elevation model into the world frame, and casts rays onto it."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vrf_perception.geo.elevation import ElevationFile
from vrf_perception.geo.geodesy import Anchor
from vrf_perception.geo.ground import UNKNOWN_STD, Ground, Hits, Rays

# The standard deviation of a model's heights on level ground is the sum of these two.
BEST_STD = 0.3  # m, of a survey by drone or lidar
STD_A_CELL = 0.1  # as a share of a cell's side: 3 m for the 30 m of SRTM
FIX_STD = 2.0  # m by which a fix may be off sideways, which on a slope is an error in height
SLOPE_SPAN = 3.0  # m to each side over which a slope is measured, so that a kerb or a parked car is none
SURROUNDINGS = 50.0  # m to each side of the camera, whose median height stands in where the model has none
MAX_RANGE = 5000.0  # m to which a ray is followed
STEP_LIMITS = (0.5, 5.0)  # m along a ray; between them a step is one cell
STEP_SHARE = 0.01  # of the distance so far, if that is longer: less than the error of an attitude
STEPS_AT_ONCE = 64  # after each such batch, rays that have met the ground are dropped
SIGMAS = 2.0  # a ray that clears the ground by fewer standard deviations may have met it

_AROUND = np.stack(np.meshgrid(*[np.linspace(-1, 1, 7)] * 2), -1).reshape(-1, 2)
_CROSS = np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])


class Terrain:
    """A GeoTIFF or an SRTM tile in any projection. Raises `ConfigError` for a file that is neither."""

    def __init__(self, path: str | Path) -> None:
        self._file = ElevationFile(path)

    def heights(self, latitudes: np.ndarray, longitudes: np.ndarray) -> np.ndarray:
        """[N] metres on the file's datum; NaN outside it and in its voids."""
        return self._file.heights(self._file.places(np.atleast_1d(latitudes), np.atleast_1d(longitudes)))

    def tie(self, anchor: Anchor, point: np.ndarray) -> tuple[Anchor, float] | None:
        """The anchor with the altitude that puts a world point on the terrain, and the standard deviation of that.

        None if the terrain has no height there.
        """
        point = np.asarray(point, float)
        surface = self._surface(anchor._replace(altitude=0.0), point, 0.0)
        (height,), (slope,) = surface.heights(point[None, :2]), surface.slopes(point[None, :2])
        if np.isnan(height):
            return None
        std = math.hypot(surface.std, np.linalg.norm(slope) * surface.place_std)
        return anchor._replace(altitude=float(height - point[2])), std

    def ground(self, anchor: Anchor, position: np.ndarray, std: float) -> Ground | None:
        """The ground for a camera at `position`, or None if the terrain has no height near it.

        Args:
            anchor: its altitude is on the terrain's datum, to within `std` metres.
        """
        surface = self._surface(anchor, position, std)
        for reach in (SURROUNDINGS, 4 * SURROUNDINGS):
            heights = surface.heights(position[:2] + reach * _AROUND)
            if len(heights := heights[np.isfinite(heights)]):
                unknown = math.hypot(UNKNOWN_STD, std, heights.std())
                return Ground(float(np.median(heights)), unknown, assumed=True, terrain=surface)
        return None

    def _surface(self, anchor: Anchor, near: np.ndarray, tie_std: float) -> "_Surface":
        """Any projection is as good as linear within sight of a drone."""
        latitudes, longitudes, _ = anchor.to_geodetic(near + np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0]])).T
        places = self._file.places(latitudes, longitudes)
        axes = places[1:] - places[0]
        std = math.hypot(BEST_STD + STD_A_CELL * self._file.cell, tie_std)
        return _Surface(self._file, axes, places[0] - near[:2] @ axes, anchor.position[2] - anchor.altitude, std)


@dataclass(frozen=True, eq=False)
class _Surface:
    """The terrain in the world frame: a point (x, y) is at the file's place `(x, y) @ axes + origin`."""

    file: ElevationFile
    axes: np.ndarray
    origin: np.ndarray
    offset: float  # from the file's heights to the world's z
    std: float  # of a height on level ground

    @property
    def place_std(self) -> float:
        """By how many metres the model may be out of place sideways."""
        return math.hypot(FIX_STD, self.file.cell / 2)

    def heights(self, points: np.ndarray) -> np.ndarray:
        return self.file.heights(points @ self.axes + self.origin) + self.offset

    def slopes(self, points: np.ndarray) -> np.ndarray:
        """[N, 2], and zero beside a void."""
        span = max(SLOPE_SPAN, self.file.cell / 2)
        around = self.heights(points[:, None] + span * _CROSS)
        return np.nan_to_num(around[:, :2] - around[:, 2:]) / (2 * span)

    def cast(self, rays: Rays) -> Hits:
        """Each ray's first hit. Its doubt is how far the hit moves if the ground is higher or lower by its error.

        That is little on a slope that faces the camera, and much for a ray that grazes a ridge or a roof.
        """
        early, distances, late = self._march(rays)
        centres = rays.origin + rays.directions * distances[:, None]
        slopes, descent = self.slopes(centres[:, :2]), -rays.directions[:, 2]
        spread = np.fmax(distances - early, late - distances) * descent / SIGMAS
        ray_std = rays.angle_std * np.fmax(late, distances)  # level ground has this too, and the pose's part counts it
        sideways = np.linalg.norm(slopes, axis=1) * np.hypot(self.place_std, rays.angle_std * distances)
        variances = np.fmax(spread**2 - ray_std**2, self.std**2) + sideways**2
        return Hits(centres[:, 2] - rays.lifts, np.sqrt(variances), slopes)

    def _march(self, rays: Rays) -> np.ndarray:
        """[3, N] the distances at which each ray first comes near the ground, meets it, and is surely under it.

        A distance is NaN if that happens in a void or outside the file.
        """
        steps = _distances(float(np.clip(self.file.cell, *STEP_LIMITS)))
        found = np.full((3, len(rays.lifts)), np.nan)
        waiting = np.ones(found.shape, bool)
        for start in range(0, len(steps) - 1, STEPS_AT_ONCE):
            if not len(rows := np.flatnonzero(waiting[2])):
                break
            distances = steps[start : start + STEPS_AT_ONCE + 1]
            points = rays.origin + rays.directions[rows, None] * distances[:, None]
            clearance = points[..., 2] - rays.lifts[rows, None] - self.heights(points[..., :2])
            margin = SIGMAS * np.hypot(self.std, rays.angle_std * distances)
            for level, above in enumerate((clearance - margin, clearance, clearance + margin)):
                met = np.flatnonzero(waiting[level, rows] & (above <= 0).any(1))
                after = (above[met] <= 0).argmax(1)
                before = np.where(after > 0, above[met, after - 1], np.nan)
                share = before / (before - above[met, after])
                found[level, rows[met]] = distances[after - 1] + share * np.diff(distances)[after - 1]
                waiting[level, rows[met]] = False
        return found


def _distances(step: float) -> np.ndarray:
    """Even steps, and then ever longer ones."""
    turn = step / STEP_SHARE
    return np.append(np.arange(0, turn, step), turn * np.exp(np.arange(0, math.log(MAX_RANGE / turn), STEP_SHARE)))
