"""Where the town's cars are at any time."""

import itertools
from dataclasses import dataclass

import numpy as np

from vrf_perception.simulation import town

SPEED = 8.0  # m/s
EXTENT = 6 * town.BLOCK  # cars fill this far from the origin; one that drives out comes back in as a new car
_HEADWAY = town.BLOCK / 2
_PAINTS = np.array(
    [
        (238, 238, 236),
        (238, 238, 236),
        (205, 202, 198),
        (176, 172, 168),
        (44, 44, 186),
        (160, 92, 44),
        (48, 188, 228),
        (150, 178, 196),
        (52, 46, 128),
    ]
)


@dataclass(frozen=True, eq=False)
class Cars:
    """One row a car."""

    ids: np.ndarray
    positions: np.ndarray  # [N, 3] the ground under the car's centre
    velocities: np.ndarray  # [N, 3]
    headings: np.ndarray  # radians anticlockwise from east
    scales: np.ndarray  # relative to the standard car
    paints: np.ndarray  # [N, 3] BGR

    def __getitem__(self, rows: np.ndarray) -> "Cars":
        return Cars(*(column[rows] for column in vars(self).values()))


class Traffic:
    """Parked cars, and moving ones that keep right and take turns at the crossings."""

    def __init__(self, seed: int) -> None:
        random = np.random.default_rng(seed)
        places = np.concatenate([_kerbside(random), _car_parks(random), _lanes(random)])  # x, y, heading, speed
        count, headings = len(places), places[:, 2]
        directions = np.stack([np.cos(headings), np.sin(headings), np.zeros(count)], 1)
        self._start = Cars(
            ids=np.arange(1, count + 1),
            positions=np.column_stack([places[:, :2].clip(-EXTENT, EXTENT), np.zeros(count)]),
            velocities=directions * places[:, 3:],
            headings=headings,
            scales=random.uniform(0.94, 1.06, count),
            paints=_PAINTS[random.integers(len(_PAINTS), size=count)],
        )

    def at(self, time: float) -> Cars:
        start = self._start
        laps, positions = np.divmod(start.positions + start.velocities * time + EXTENT, 2 * EXTENT)
        ids = start.ids + len(start.ids) * np.abs(laps).sum(1).astype(np.int64)
        return Cars(ids, positions - EXTENT, start.velocities, start.headings, start.scales, start.paints)


def _along_streets(along: np.ndarray, across: float, speed: float, stagger: float = 0.0) -> np.ndarray:
    """Places on the right-hand side of every street, in all four directions."""
    streets = np.arange(-EXTENT + town.BLOCK, EXTENT, town.BLOCK)
    forward, street = (grid.ravel() for grid in np.meshgrid(along, streets))
    places = []
    for quarter in range(4):
        heading = quarter * np.pi / 2
        turned = (forward + stagger * (quarter % 2) + 1j * (street - across)) * np.exp(1j * heading)
        places.append(np.stack(np.broadcast_arrays(turned.real, turned.imag, heading, speed), 1))
    return np.concatenate(places)


def _occupy(places: np.ndarray, share: float, slack: float, random: np.random.Generator) -> np.ndarray:
    """A random share of the places, each moved up to `slack` forward or back."""
    taken = places[random.random(len(places)) < share]
    shift = random.uniform(-slack, slack, len(taken))
    taken[:, 0] += shift * np.cos(taken[:, 2])
    taken[:, 1] += shift * np.sin(taken[:, 2])
    return taken


def _kerbside(random: np.random.Generator) -> np.ndarray:
    spaces = np.arange(-EXTENT, EXTENT, town.BLOCK)[:, None] + np.arange(16.0, 45.0, 7.0)
    return _occupy(_along_streets(spaces.ravel(), town.KERBSIDE, 0.0), 0.35, 0.6, random)


def _lanes(random: np.random.Generator) -> np.ndarray:
    places = _along_streets(np.arange(-EXTENT, EXTENT, _HEADWAY), town.LANE, SPEED, stagger=_HEADWAY / 2)
    return _occupy(places, 0.7, 2.0, random)


def _car_parks(random: np.random.Generator) -> np.ndarray:
    squares = np.arange(-EXTENT, EXTENT, town.PERIOD)
    places = [
        (east + x + bay, north + y + row, (-1) ** number * np.pi / 2, 0.0)
        for east, north, (x, y) in itertools.product(squares, squares, town.CAR_PARKS)
        for number, row in enumerate(town.CAR_PARK_ROWS)
        for bay in town.CAR_PARK_BAYS
    ]
    return _occupy(np.array(places), 0.4, 0.3, random)
