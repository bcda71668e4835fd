"""Finds the same corners in two pictures, and tells which of them lie on the ground."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import cKDTree

from vrf_perception.geo.camera import Camera
from vrf_perception.geo.pose import Pose
from vrf_perception.media.image_motion import CONVERGED
from vrf_perception.media.pyramid import Pyramid

SIDE = 640  # px to which a picture's long side is reduced; the pixels below are those of that picture
CORNERS = 300  # at most
SPACING = 20  # px between corners, so that a surface's share of them follows its area and not its contrast
WINDOW = 12  # px, the side of the patch that Lucas-Kanade flow follows
BOX_MARGIN = 0.25  # of a box's side, left out round it with its shadow
LEAST_MOTION = 1.0  # px; a corner that moves less is on the landing gear, the lens or a burned-in caption
TOLERANCE = 0.5  # px by which a corner may miss a plane that it lies on
DIRECTION_TOLERANCE = 0.35  # rad by which noisy poses may misjudge the direction of parallax
LEAST_CORNERS = 16  # on one plane: four times as many as always fit a homography
LEAST_SHARE = 0.15  # of all corners, for a plane to count; undetected traffic covers less of a picture
LEAST_SPREAD = 25.0  # px of standard deviation across the narrow way of a plane's corners: wider than a lane of cars
BESIDE = 5  # corners nearest to a box, which tell what its object stands on
LEAST_BESIDE = 0.5  # the ground has at least this share as many of those as any other plane has
MAX_LAYERS = 3  # such as tall roofs, low roofs and the street
MIN_DESCENT = 0.2  # sine of a ray's depression, 12°; farther ground shows next to no parallax
MIN_FORWARD = 0.3  # cosine of a ray's angle from the optical axis; a homography cannot hold a fisheye's rim


@dataclass(frozen=True, eq=False)
class Keyframe:
    """A reduced picture, where it was taken, and the [N, 4] boxes in it of things that may move."""

    grey: np.ndarray
    boxes: np.ndarray
    stamp: float
    camera: Camera
    pose: Pose

    @classmethod
    def of(cls, picture: Pyramid, xyxy: np.ndarray, stamp: float, camera: Camera, pose: Pose) -> Keyframe:
        scale = min(SIDE / max(picture.size), 1 / picture.scale)
        size = max(round(camera.width * scale), 1), max(round(camera.height * scale), 1)
        return cls(cv2.resize(picture.level(0), size), xyxy * scale, stamp, camera, pose)

    @property
    def zoom(self) -> np.ndarray:
        """[2] the frame's pixels for each of this picture's."""
        return np.array([self.camera.width, self.camera.height]) / self.grey.shape[::-1]

    @property
    def matrix(self) -> np.ndarray:
        """From the optical frame to this picture's pixels, if there were no distortion."""
        shrink = np.diag([*1 / self.zoom, 1])
        shrink[:2, 2] = (1 / self.zoom - 1) / 2
        return shrink @ self.camera.matrix @ self.camera.rectification

    def rays(self, pixels: np.ndarray) -> np.ndarray:
        return self.camera.rays((pixels + 0.5) * self.zoom)

    @functools.cached_property
    def clear_of_boxes(self) -> np.ndarray:
        """A mask that is zero on and round the boxes, and along the picture's edge."""
        mask, reach = np.zeros_like(self.grey), WINDOW // 2
        mask[reach:-reach, reach:-reach] = 1
        margins = BOX_MARGIN * (self.boxes[:, 2:] - self.boxes[:, :2]) + reach
        for left, top, right, bottom in (
            (self.boxes + np.hstack([-margins, margins])).clip(0, SIDE).astype(int).tolist()
        ):
            mask[top:bottom, left:right] = 0
        return mask


class Matches(NamedTuple):
    """Corners that stand still, as [N, 3] rays in the optical frames of two keyframes."""

    first: np.ndarray
    second: np.ndarray
    on_ground: np.ndarray  # [N] whether each lies on the ground's plane
    tolerance: float  # rad by which those may miss it


def match(first: Keyframe, second: Keyframe, height: float) -> Matches | None:
    """None if no plane is seen in both. `height` is a guess of the ground's z, which need only be rough."""
    pixels = _follow(first, second, height)
    rays = first.rays(pixels[0]), second.rays(pixels[1])
    usable = (rays[0] @ first.pose.rotation[2] < -MIN_DESCENT) & (np.minimum(*rays)[:, 2] > MIN_FORWARD)
    before, after, focal = rays[0][usable], rays[1][usable], second.matrix[0, 0]
    towards_first = (first.pose.position - second.pose.position) @ second.pose.rotation
    start, end = (focal * each[:, :2] / each[:, 2:] for each in (before, after))
    sinking = end * towards_first[2] - focal * towards_first[:2]
    _, beside = cKDTree(pixels[0][usable]).query((first.boxes[:, :2] + first.boxes[:, 2:]) / 2, BESIDE)
    if (layers := _ground_plane(start, end, sinking, beside.ravel())) is None:
        return None
    still, on_ground = layers
    return Matches(before[still], after[still], on_ground[still], TOLERANCE / focal)


def _follow(first: Keyframe, second: Keyframe, height: float) -> tuple[np.ndarray, np.ndarray]:
    """[N, 2] pixels in each picture. The second is warped as level ground would be, so that patches look alike."""
    corners = cv2.goodFeaturesToTrack(first.grey, CORNERS, 0.002, SPACING, mask=first.clear_of_boxes)
    if corners is None:
        return np.zeros((0, 2)), np.zeros((0, 2))
    shift = np.outer(second.pose.position - first.pose.position, (0, 0, 1)) / (first.pose.position[2] - height)
    turn = second.pose.rotation.T @ (np.eye(3) + shift) @ first.pose.rotation
    warp, size = second.matrix @ turn @ np.linalg.inv(first.matrix), first.grey.shape[::-1]
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    warped = cv2.warpPerspective(second.grey, warp, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    moved, found, _ = cv2.calcOpticalFlowPyrLK(
        first.grey, warped, corners, corners.copy(), winSize=(WINDOW, WINDOW), criteria=CONVERGED
    )
    moved = cv2.perspectiveTransform(moved, warp).reshape(-1, 2)
    columns, rows = np.nan_to_num(moved).clip(0, np.subtract(size, 1)).astype(int).T
    kept = (found.ravel() == 1) & (second.clear_of_boxes[rows, columns] == 1)
    corners = corners.reshape(-1, 2)
    kept &= np.abs(moved - corners).max(1) > LEAST_MOTION
    return corners[kept], moved[kept]


def _ground_plane(
    start: np.ndarray, end: np.ndarray, sinking: np.ndarray, beside: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """[N] which corners stand still, and which lie on the ground: the lowest plane that is seen beside the objects.

    The plane with the most corners may be roofs or treetops, and the lowest of all may be a valley's floor.

    Args:
        sinking: [N, 2] the direction in which each corner would be displaced if it were farther away.
        beside: the rows of the corners that are next to objects.
    """
    least = max(LEAST_CORNERS, LEAST_SHARE * len(start))
    candidates, onto_sinking = np.ones(len(start), bool), np.exp(-1j * np.angle(sinking @ (1, 1j)))
    parallaxes: list[np.ndarray] = []  # of each corner from each plane: real and positive below it
    while len(parallaxes) < MAX_LAYERS and candidates.sum() >= least:
        homography, _ = cv2.findHomography(start[candidates], end[candidates], cv2.USAC_FAST, TOLERANCE, maxIters=500)
        if homography is None:
            break
        parallax = (end - cv2.perspectiveTransform(start[None], homography)[0]) @ (1, 1j) * onto_sinking
        own = start[candidates & (np.abs(parallax) < TOLERANCE)]
        if len(own) < least or np.linalg.eigvalsh(np.cov(own.T))[0] < LEAST_SPREAD**2:
            break
        parallaxes.append(parallax)
        candidates &= _stands_still(parallax) & (np.abs(parallax) > 2 * TOLERANCE)
    if not parallaxes:
        return None
    on_plane = np.abs(parallaxes) < TOLERANCE
    support = on_plane[:, beside].sum(1)
    depths = [np.median(parallaxes[0][rows].real) for rows in on_plane]
    ground = np.where(support >= LEAST_BESIDE * support.max(), depths, -np.inf).argmax()
    return _stands_still(parallaxes[ground]), on_plane[ground]


def _stands_still(parallax: np.ndarray) -> np.ndarray:
    return np.abs(parallax.imag) < TOLERANCE + DIRECTION_TOLERANCE * np.abs(parallax.real)
