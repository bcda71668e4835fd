"""What two overlapping photos say about each other's tags.

Their SIFT features are matched, and cast onto the ground for each way in which either picture may have been turned.
Turning one picture turns its points against the other's. Turning both reverses the way that the ground seems to pass.
"""

import itertools
from typing import NamedTuple

import cv2
import numpy as np

from vrf_perception.geo import Viewpoint

SIDE = 512  # pixels along the longer side of a picture that is matched
FEATURES = 800  # the strongest of a picture
DIMMEST = 80  # the median grey level to which a darker picture is raised, since SIFT needs contrast
DISTINCT = 0.8  # Lowe's ratio: a match must be this much nearer than the next best
MATCH_ERROR = 0.01  # as a share of the picture, from the homography; it allows for trees and houses
LEAST_MATCHES = 15  # real photos that do not overlap have up to seven by chance
TURN_STD = 15.0  # degrees between two photos' headings as their tags and their pixels give them
ANGLE_STD = 3.0  # degrees by which the attitude and the lens misdirect a ray
DEPTH_LIMITS = (0.5, 3.0)  # of the distance to the ground, as a share of what is assumed
LEAST_DESCENT = 0.2  # the sine of the shallowest ray that is cast; shallower ones are bent down to it
TAIL = 6.0  # degrees of freedom of Student's t, since a receiver is sometimes far off


class Features(NamedTuple):
    points: np.ndarray  # [N, 2] as shares of the picture's width and height
    descriptors: np.ndarray

    @classmethod
    def of(cls, grey: np.ndarray) -> "Features":
        gain = max(DIMMEST / max(float(np.median(grey)), 1), 1)
        sift = cv2.SIFT_create(FEATURES)  # type: ignore[attr-defined]
        keypoints, descriptors = sift.detectAndCompute(cv2.convertScaleAbs(grey, alpha=gain), None)
        if not keypoints:
            return cls(np.zeros((0, 2)), np.zeros((0, 128), np.uint8))
        return cls(np.array([each.pt for each in keypoints]) / grey.shape[::-1], descriptors.astype(np.uint8))


class Overlap(NamedTuple):
    """Attributes:
    costs: [4, 4] minus the log likelihood, for each number of anticlockwise quarter turns of the two pictures.
    magnification: how many times larger the first shows the ground, at least, if both were taken from one height.
    """

    costs: np.ndarray
    magnification: float


def overlap(features: tuple[Features, Features], viewpoints: tuple[dict[int, Viewpoint], ...]) -> Overlap | None:
    """None if the two do not match. `viewpoints` has, for each photo, one for each turn that it may need."""
    if (points := _match(*features)) is None:
        return None
    leans = [
        {turn: _leans(shares, turn, viewpoint) for turn, viewpoint in each.items()}
        for shares, each in zip(points, viewpoints, strict=True)
    ]
    costs = np.full((4, 4), np.inf)
    for i, j in itertools.product(*leans):
        costs[i, j] = _cost(leans[0][i], leans[1][j], viewpoints[0][i], viewpoints[1][j])
    i, j = divmod(int(costs.argmin()), 4)
    # A slope stretches the ground along the baseline only, which leaves one singular value at the true scale.
    here, there = (np.column_stack([each.real, each.imag]) for each in (leans[0][i], leans[1][j]))
    affine = np.linalg.lstsq(there - there.mean(0), here - here.mean(0), rcond=None)[0]
    return Overlap(costs, float(np.linalg.svd(affine)[1][1]))


def _match(first: Features, second: Features) -> tuple[np.ndarray, np.ndarray] | None:
    if min(len(first.points), len(second.points)) < LEAST_MATCHES:
        return None
    nearest = cv2.BFMatcher().knnMatch(first.descriptors.astype(np.float32), second.descriptors.astype(np.float32), 2)
    pairs = {best.trainIdx: best.queryIdx for best, next_ in nearest if best.distance < DISTINCT * next_.distance}
    here, there = first.points[list(pairs.values())], second.points[list(pairs)]
    moved = np.abs(here - there).max(1) > MATCH_ERROR  # a caption, or a leg of the aircraft, is not on the ground
    if moved.sum() < LEAST_MATCHES:
        return None
    fits = cv2.findHomography(here[moved], there[moved], cv2.RANSAC, MATCH_ERROR)[1]
    rows = np.flatnonzero(moved)[fits.ravel() > 0] if fits is not None else np.zeros(0, int)
    return (here[rows], there[rows]) if len(rows) >= LEAST_MATCHES else None


def _leans(shares: np.ndarray, turn: int, viewpoint: Viewpoint) -> np.ndarray:
    """How far each ray goes, as east + i north, for each metre that it descends."""
    camera, points = viewpoint.camera, (shares - 0.5) @ (1, 1j) * (-1j) ** turn
    pixels = (np.column_stack([points.real, points.imag]) + 0.5) * (camera.width, camera.height)
    rays = camera.rays(pixels)
    pinhole = np.column_stack([pixels, np.ones(len(pixels))]) @ np.linalg.inv(camera.matrix).T
    rays = np.where(np.isnan(rays), pinhole, rays) @ viewpoint.pose.rotation.T
    return rays[:, :2] @ (1, 1j) / np.maximum(-rays[:, 2], LEAST_DESCENT)


def _cost(here: np.ndarray, there: np.ndarray, first: Viewpoint, second: Viewpoint) -> float:
    """Of the angle and the distance between two photos' points, on the level ground that suits them best."""
    drops = np.array([each.pose.position[2] - first.ground.height for each in (first, second)]).clip(1)
    leans = np.array([here.mean(), there.mean()])
    gap = complex(*(first.pose.position - second.pose.position)[:2]) + leans @ (drops * (1, -1))
    parallax = leans[0] - leans[1]  # by which the gap grows for each metre that the ground is lower
    lower = -(gap * parallax.conjugate()).real / max(abs(parallax) ** 2, 1e-9)
    lower = np.clip(lower, *(np.subtract(DEPTH_LIMITS, 1) * drops.min()))
    variance = first.pose.covariance[0, 0] + second.pose.covariance[0, 0]
    variance += np.radians(ANGLE_STD) ** 2 * np.mean((drops + lower) ** 2 * (1 + np.abs(leans) ** 2))
    angle = np.angle(np.vdot(here - leans[0], there - leans[1]), deg=True)
    squared = abs(gap + parallax * lower) ** 2 / variance + (angle / TURN_STD) ** 2
    return float((TAIL + 2) / 2 * np.log1p(squared / TAIL))
