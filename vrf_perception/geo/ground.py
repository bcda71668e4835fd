"""What is known of the ground, and where rays meet it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from vrf_perception.settings import Settings

GIVEN_STD = 0.5  # m of real ground about a height that was given or ranged: kerbs, cambers and gentle slopes
# Ground that nothing has measured is taken to be at the height of take-off, to within these two.
UNKNOWN_STD = 15.0  # m; drones take off from roofs, hilltops and river banks
RELIEF = 1.0  # m² of variance for each metre from take-off, as in hilly land: 32 m of height over a kilometre
MAX_RELIEF_DISTANCE = 10_000.0  # m; an origin that is farther away, as in UTM, is not the place of take-off


class Rays(NamedTuple):
    """One ray to the centre of each object, in the world frame."""

    origin: np.ndarray  # [3] the camera
    directions: np.ndarray  # [N, 3] unit vectors that point below the horizon
    lifts: np.ndarray  # [N] metres from the ground to each object's centre
    angle_std: float  # rad, of a ray's direction


class Hits(NamedTuple):
    """The ground under each object. A height is NaN where the ray met none."""

    heights: np.ndarray  # [N] z
    stds: np.ndarray  # [N] of that z, beyond what level ground would give
    slopes: np.ndarray  # [N, 2] the rise for each metre east and north

    def of(self, rows: np.ndarray | slice) -> Hits:
        return Hits(*(column[rows] for column in self))

    def where(self, chosen: np.ndarray, others: Hits) -> Hits:
        """These hits in the `chosen` rows, and `others` in the rest."""
        return Hits(*(np.where(chosen, own.T, other.T).T for own, other in zip(self, others, strict=True)))


class Surface(Protocol):
    def cast(self, rays: Rays) -> Hits: ...


@dataclass(frozen=True)
class Ground:
    """A level plane, which stands in wherever nothing better is known.

    Attributes:
        height: its z in the world.
        std: how far the real ground may be from it.
        measured: whether it was measured from the vehicle, so that an error in the vehicle's altitude moves it too.
        assumed: whether it is only a guess, which parallax in the pictures may replace.
        terrain: the ground's real shape, from `Terrain.ground`.
    """

    height: float = 0.0
    std: float = 0.0
    measured: bool = False
    assumed: bool = False
    terrain: Surface | None = None

    @classmethod
    def from_settings(cls, settings: Settings, distance: float = 0.0) -> Ground:
        """The ground without a terrain or a range finder, `distance` metres from take-off."""
        if settings.ground_height is None and settings.ground_std is None:
            return cls(0.0, math.sqrt(UNKNOWN_STD**2 + RELIEF * min(distance, MAX_RELIEF_DISTANCE)), assumed=True)
        return cls(settings.ground_height or 0.0, given_std(settings))

    @property
    def source(self) -> str:
        """Where the knowledge comes from, in a word."""
        if self.terrain is not None:
            return "terrain"
        return "measured" if self.measured else "assumed" if self.assumed else "given"

    def level_hits(self, rays: Rays) -> Hits:
        """An assumed height holds less well for objects that are far from the camera."""
        east, north, up = rays.directions.T
        reach = np.abs((rays.origin[2] - self.height) * np.hypot(east, north) / up)
        stds = np.sqrt(self.std**2 + self.assumed * RELIEF * reach)
        return Hits(np.full(len(stds), float(self.height)), stds, np.zeros((len(stds), 2)))


def given_std(settings: Settings) -> float:
    """How far the real ground may be from a height that was given or ranged."""
    return GIVEN_STD if settings.ground_std is None else settings.ground_std
