"""Draws the town and its cars through a pinhole camera.

A `projection` is the [3, 4] matrix from world metres to pixels whose centres are whole numbers, as in OpenCV.
"""

import cv2
import numpy as np

from vrf_perception.simulation import town
from vrf_perception.simulation.traffic import Cars

_SUBPIXEL_BITS = 4
_GLASS, _TYRE, _HEADLAMP, _TAIL_LAMP = (58, 48, 40), (28, 28, 28), (235, 240, 240), (40, 36, 170)


def _ring(rear: float, front: float, half_width: float, height: float, chamfer: float) -> np.ndarray:
    """A level rectangle with cut corners, anticlockwise from above, in a car's axes: x forward, y left, z up."""
    inner = half_width - chamfer
    right = [(rear, -inner), (rear + chamfer, -half_width), (front - chamfer, -half_width), (front, -inner)]
    return np.array([(x, y, height) for x, y in right] + [(x, -y, height) for x, y in reversed(right)])


def _car_faces() -> list[tuple[np.ndarray, tuple[int, int, int] | None]]:
    """Polygons and their colours (None for the paint), in an order that is right from any viewpoint above."""
    sill, waist = _ring(-2.2, 2.2, 0.9, 0.2, 0.3), _ring(-2.15, 2.1, 0.9, 0.88, 0.33)
    glass, roof = _ring(-1.7, 1.15, 0.84, 0.88, 0.16), _ring(-1.1, 0.35, 0.64, 1.45, 0.08)

    def walls(lower: np.ndarray, upper: np.ndarray) -> list[np.ndarray]:
        return [np.array([lower[i - 1], lower[i], upper[i], upper[i - 1]]) for i in range(len(lower))]

    def both_sides(right: np.ndarray) -> list[np.ndarray]:
        return [right, right[::-1] * (1, -1, 1)]

    turn = np.linspace(0, 2 * np.pi, 8, endpoint=False)
    wheel = np.stack([0.33 * np.cos(turn), np.full(8, -0.9), 0.33 + 0.33 * np.sin(turn)], 1)
    headlamp = np.array([(1.8, -0.82, 0.88), (2.08, -0.56, 0.88), (2.08, -0.4, 0.88), (1.86, -0.56, 0.88)])
    tail_lamp = np.array([(-2.17, -0.3, 0.62), (-2.1, -0.75, 0.62), (-2.05, -0.75, 0.88), (-2.15, -0.3, 0.88)])
    grille = np.array([(2.2, -0.5, 0.35), (2.2, 0.5, 0.35), (2.13, 0.45, 0.7), (2.13, -0.45, 0.7)])
    return [
        *((wall, None) for wall in walls(sill, waist)),
        *((face, _TYRE) for axle in (-1.35, 1.35) for face in both_sides(wheel + np.array([axle, 0, 0]))),
        (grille, _TYRE),
        (waist, None),
        *((face, _HEADLAMP) for face in both_sides(headlamp)),
        *((face, _TAIL_LAMP) for face in both_sides(tail_lamp)),
        *((wall, None if side % 2 else _GLASS) for side, wall in enumerate(walls(glass, roof))),  # pillars, windows
        (roof, None),
    ]


_FACES = _car_faces()
_VERTICES = np.concatenate([corners for corners, _ in _FACES])
_ENDS = np.cumsum([len(corners) for corners, _ in _FACES])
_STARTS = np.concatenate([[0], _ENDS[:-1]])


def project(projection: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Pixels [..., 2] of world points [..., 3]; NaN behind the camera."""
    seen = points @ projection[:, :3].T + projection[:, 3]
    return seen[..., :2] / np.where(seen[..., 2:] > 0, seen[..., 2:], np.nan)


def car_vertices(cars: Cars) -> np.ndarray:
    """[N, vertices, 3] in the world."""
    level = (_VERTICES[:, 0] + 1j * _VERTICES[:, 1]) * np.exp(1j * cars.headings)[:, None]
    turned = np.stack(np.broadcast_arrays(level.real, level.imag, _VERTICES[:, 2]), -1)
    return turned * cars.scales[:, None, None] + cars.positions[:, None]


def render(projection: np.ndarray, width: int, height: int, cars: Cars) -> np.ndarray:
    """The BGR picture."""
    texture_to_image = projection[:, [0, 1, 3]] / (town.PIXELS_PER_METRE, town.PIXELS_PER_METRE, 1)
    image = cv2.warpPerspective(town.ground_texture(), texture_to_image, (width, height), borderMode=cv2.BORDER_WRAP)
    cars = cars[np.argsort(-cars.positions @ projection[2, :3])]  # farthest first
    vertices = car_vertices(cars)
    on_ground = (vertices + vertices[..., 2:] * np.append(town.SHADOW, 0)) * (1, 1, 0)
    for shadow in _fixed_point(project(projection, on_ground)):
        cv2.fillConvexPoly(image, cv2.convexHull(shadow), (56, 52, 50), cv2.LINE_AA, _SUBPIXEL_BITS)

    first, second, third = (vertices[:, _STARTS + corner] for corner in range(3))
    normals = np.cross(second - first, third - second)
    normals /= np.linalg.norm(normals, axis=-1, keepdims=True)
    eye = -np.linalg.solve(projection[:, :3], projection[:, 3])
    facing = ((eye - first) * normals).sum(-1) > 0
    light = 0.68 + 0.32 * normals @ np.append(-town.SHADOW, 1)
    colours = np.stack([np.broadcast_to(own or cars.paints, cars.paints.shape) for _, own in _FACES], 1)
    pixels = _fixed_point(project(projection, vertices))
    for (car, face), colour in zip(np.argwhere(facing), (colours * light[..., None])[facing].tolist(), strict=True):
        cv2.fillConvexPoly(image, pixels[car, _STARTS[face] : _ENDS[face]], colour, cv2.LINE_AA, _SUBPIXEL_BITS)
    return image


def _fixed_point(pixels: np.ndarray) -> np.ndarray:
    return np.rint(pixels * 2**_SUBPIXEL_BITS).astype(np.int32)
