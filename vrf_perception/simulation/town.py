"""The ground: one square of streets, houses and car parks that repeats in every direction.

Lengths are metres, x east and y north. Streets run along every multiple of `BLOCK`.
"""

import functools
import itertools

import cv2
import numpy as np

BLOCK = 60.0
PERIOD = 2 * BLOCK
PIXELS_PER_METRE = 12
LANE = 1.8  # from a street's centre line to the middle of a lane
KERBSIDE = 4.9  # and to the middle of a parked car
SHADOW = np.array([0.3, 0.22])  # how far a shadow falls for each metre of height
CAR_PARK_ROWS = (15.0, 27.0, 33.0, 45.0)
CAR_PARK_BAYS = np.arange(14.0, 47.0, 2.9)
CAR_PARKS = ((0.0, 0.0), (BLOCK, BLOCK))  # the south-west corners of their blocks

_HOUSING, _GREEN = (BLOCK, 0.0), (0.0, BLOCK)
_KERB, _PAVEMENT_EDGE = 6.2, 8.6
_GRASS, _PAVEMENT, _ASPHALT, _PAINT = (78, 128, 100), (164, 172, 176), (112, 110, 108), (222, 226, 226)
_ROOFS = ((78, 98, 168), (88, 112, 176), (122, 112, 106), (96, 118, 146))

Colour = tuple[float, ...]


@functools.lru_cache(maxsize=1)
def ground_texture() -> np.ndarray:
    """The square as a BGR picture whose columns run east and whose rows run north."""
    random = np.random.default_rng(0)
    size = round(PERIOD * PIXELS_PER_METRE)
    image = np.empty((size, size, 3), np.uint8)
    _rectangle(image, 0, 0, PERIOD, PERIOD, _GRASS)
    _paint_green(image, *_GREEN, random)
    _paint_housing(image, *_HOUSING, random)
    for x, y in CAR_PARKS:
        _paint_car_park(image, x, y)
    _paint_streets(image)
    for cells, strength in ((24, 12), (360, 7)):  # stains, then grain
        coarse = random.integers(0, strength, (cells, cells), np.uint8)
        coarse[-1], coarse[:, -1] = coarse[0], coarse[:, 0]  # no seam where the square repeats
        noise = cv2.resize(coarse, (size, size))
        cv2.subtract(image, cv2.cvtColor(noise, cv2.COLOR_GRAY2BGR), image)
    return cv2.blur(image, (2, 2))


def _rectangle(image: np.ndarray, west: float, south: float, east: float, north: float, colour: Colour) -> None:
    left, top, right, bottom = (round(edge * PIXELS_PER_METRE) for edge in (west, south, east, north))
    cv2.rectangle(image, (left, top), (right, bottom), colour, cv2.FILLED)


def _both_ways(image: np.ndarray, start: float, end: float, across: float, width: float, colour: Colour) -> None:
    """A strip along an east-west street, and its mirror image along the north-south one."""
    _rectangle(image, start, across - width / 2, end, across + width / 2, colour)
    _rectangle(image, across - width / 2, start, across + width / 2, end, colour)


def _disc(image: np.ndarray, centre: np.ndarray, radius: float, colour: Colour) -> None:
    x, y = (round(value * PIXELS_PER_METRE) for value in centre)
    cv2.circle(image, (x, y), round(radius * PIXELS_PER_METRE), colour, cv2.FILLED)


def _shade(colour: Colour, light: float) -> Colour:
    return tuple(channel * light for channel in colour)


def _paint_streets(image: np.ndarray) -> None:
    streets = (0.0, BLOCK, PERIOD)
    for half_width, colour in ((_PAVEMENT_EDGE, _PAVEMENT), (_KERB + 0.25, (196, 200, 202)), (_KERB, _ASPHALT)):
        for street in streets:
            _both_ways(image, 0, PERIOD, street, 2 * half_width, colour)
    for street, block in itertools.product(streets, streets[:2]):
        for dash in np.arange(block + 13.5, block + BLOCK - 13, 6.0):
            _both_ways(image, dash, dash + 3, street, 0.15, _PAINT)
        for side in (-3.6, 3.6):
            _both_ways(image, block + 12, block + BLOCK - 12, street + side, 0.1, _shade(_PAINT, 0.85))
        for crossing, stripe in itertools.product((7.0, BLOCK - 10), np.arange(-5.4, 5.5, 1.2)):
            _both_ways(image, block + crossing, block + crossing + 3, street + stripe, 0.5, _PAINT)


def _paint_car_park(image: np.ndarray, x: float, y: float) -> None:
    _rectangle(image, x + 11, y + 11, x + BLOCK - 11, y + BLOCK - 11, _shade(_ASPHALT, 1.15))
    _rectangle(image, x, y + 18, x + BLOCK, y + 24, _shade(_ASPHALT, 1.15))
    pitch = CAR_PARK_BAYS[1] - CAR_PARK_BAYS[0]
    for row, bay in itertools.product(CAR_PARK_ROWS, CAR_PARK_BAYS):
        for line in (x + bay - pitch / 2, x + bay + pitch / 2):
            _rectangle(image, line - 0.04, y + row - 2.6, line + 0.04, y + row + 2.6, _shade(_PAINT, 0.9))


def _paint_housing(image: np.ndarray, x: float, y: float, random: np.random.Generator) -> None:
    for east, north in itertools.product((x + 17, x + 30, x + 43), (y + 17, y + 43)):
        half_x, half_y = random.uniform(4.6, 5.6), random.uniform(4.4, 5.6)
        roof = _ROOFS[random.integers(len(_ROOFS))]
        _rectangle(image, east - 0.7, north - 9, east + 0.7, north + 9, _PAVEMENT)
        corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * (half_x, half_y) + (east, north)
        near, far = corners[0] + SHADOW, corners[2] + 4 * SHADOW
        _rectangle(image, near[0], near[1], far[0], far[1], _shade(_GRASS, 0.55))
        ridge = np.array([[-2, 0], [2, 0], [2, 0], [-2, 0]]) + np.array([east, north])
        for side, light in enumerate((1.1, 0.85, 0.72, 1.0)):
            following = (side + 1) % 4
            slope = np.array([corners[side], corners[following], ridge[following], ridge[side]])
            cv2.fillConvexPoly(image, (slope * PIXELS_PER_METRE).astype(np.int32), _shade(roof, light), cv2.LINE_AA)
    for east in np.arange(x + 13, x + 49, 6.5):
        _paint_tree(image, np.array([east, y + 30]) + random.uniform(-1.5, 1.5, 2), random)


def _paint_green(image: np.ndarray, x: float, y: float, random: np.random.Generator) -> None:
    centre = np.array([x, y]) + BLOCK / 2
    path = (140, 172, 188)
    _rectangle(image, x, centre[1] - 1, x + BLOCK, centre[1] + 1, path)
    _rectangle(image, centre[0] - 1, y, centre[0] + 1, y + BLOCK, path)
    for radius, colour in ((8.0, path), (5.6, _PAVEMENT), (5.2, (150, 126, 78))):
        _disc(image, centre, radius, colour)
    for offset in itertools.product((-16.5, -11, -5.5, 5.5, 11, 16.5), repeat=2):
        if np.linalg.norm(offset) > 12 and random.random() < 0.7:
            _paint_tree(image, centre + offset + random.uniform(-1.2, 1.2, 2), random)


def _paint_tree(image: np.ndarray, centre: np.ndarray, random: np.random.Generator) -> None:
    radius = random.uniform(2.0, 3.0)
    leaves = (random.uniform(42, 58), random.uniform(96, 118), random.uniform(52, 84))
    _disc(image, centre + 3.5 * SHADOW, radius, _shade(_GRASS, 0.55))
    _disc(image, centre, radius * 0.9, _shade(leaves, 0.75))
    for angle, reach, size in random.random((40, 3)):
        offset = np.sqrt(reach) * 0.85 * np.array([np.cos(angle * 2 * np.pi), np.sin(angle * 2 * np.pi)])
        light = 0.9 + 0.25 * size - 0.7 * offset @ SHADOW
        _disc(image, centre + offset * radius, (0.28 - 0.15 * size) * radius, _shade(leaves, light))
