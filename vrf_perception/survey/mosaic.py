"""The page's background: the frames laid flat on the ground by their poses alone, in one picture of a fixed size."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from vrf_perception.geo import Ground, Pose, Viewpoint
from vrf_perception.geo.objects.frame import EarthTie
from vrf_perception.geo.objects.views import View
from vrf_perception.survey.recording import Frame

SIDE = 2400  # pixels along the mosaic's longer side
FARTHEST = 2.5  # camera heights from the point below it; farther ground is too foreshortened to draw
NEW_VIEW = 0.06  # a frame is drawn if its middle is this many camera heights from that of the last one drawn
QUALITY = 70  # of WebP, which keeps the unseen ground transparent
_GRID = np.stack(np.meshgrid(np.linspace(0, 1, 5), np.linspace(0, 1, 5)), 2).reshape(-1, 2)  # as shares of a frame


class Footprint(NamedTuple):
    points: np.ndarray  # [N, 2] spread over the ground that a frame shows
    metres_a_pixel: float  # their median


def footprint(viewpoint: Viewpoint) -> Footprint | None:
    """On level ground. None if the frame shows none."""
    camera, pose, height = viewpoint.camera, viewpoint.pose, viewpoint.pose.position[2] - viewpoint.ground.height
    pixels = np.column_stack([_GRID * (camera.width, camera.height), np.ones(len(_GRID))])
    rays = pixels @ (pose.rotation @ np.linalg.inv(camera.matrix)).T
    rays = rays[rays[:, 2] < -0.05]
    if height <= 0 or not len(rays):
        return None
    depths = height / -rays[:, 2]
    offsets = rays[:, :2] * depths[:, None]
    offsets /= np.maximum(np.linalg.norm(offsets, axis=1, keepdims=True) / (FARTHEST * height), 1)
    return Footprint(pose.position[:2] + offsets, float(np.median(depths) / camera.matrix[0, 0]))


class Mosaic:
    """Each pixel comes from the frame whose camera was most nearly above it.

    Attributes:
        flight: [N, 2] the camera's path, in the world frame of the last viewpoint, as everything here is.
        corner, metres: the north-west corner, and the width and height.
        tie: where that frame is on Earth.
    """

    def __init__(self, viewpoints: Sequence[Viewpoint]) -> None:
        anchor = next((each.anchor for each in reversed(viewpoints) if each.anchor is not None), None)
        self.tie = None if anchor is None else EarthTie(anchor, Pose())
        flight, low, high = [], np.full(2, np.inf), np.full(2, -np.inf)
        for viewpoint in map(self._in_last_frame, viewpoints):
            flight.append(viewpoint.pose.position[:2])
            points = np.vstack([flight[-1], *(footprint(viewpoint) or ())[:1]])
            low, high = np.minimum(low, points.min(0)), np.maximum(high, points.max(0))
        self.flight, self.corner = np.array(flight), np.array([low[0], high[1]])
        self._scale = SIDE / (high - low).max()
        self._size = np.maximum(np.ceil((high - low) * self._scale), 1).astype(int)
        self.metres = self._size / self._scale
        self._bgra = np.zeros((*self._size[::-1], 4), np.uint8)
        self._obliqueness = np.full(self._size[::-1], FARTHEST, np.float32)
        self._drawn = np.full(2, np.inf)

    def add(self, frame: Frame, ground: Ground) -> None:
        viewpoint = self._in_last_frame(frame.viewpoint._replace(ground=ground))
        camera, position, level = viewpoint.camera, viewpoint.pose.position, viewpoint.ground.height
        shown, height = footprint(viewpoint), position[2] - level
        if shown is None or np.linalg.norm(shown.points.mean(0) - self._drawn) < NEW_VIEW * height:
            return
        self._drawn = shown.points.mean(0)
        pixels = (shown.points - self.corner) * (self._scale, -self._scale)
        left, top = np.clip(pixels.min(0), 0, self._size).astype(int)
        right, bottom = np.clip(pixels.max(0) + 1, 0, self._size).astype(int)
        if right <= left or bottom <= top:
            return
        east = self.corner[0] + (np.arange(left, right) + 0.5) / self._scale
        north = self.corner[1] - (np.arange(top, bottom) + 0.5) / self._scale
        to_ground = [[1 / self._scale, 0, east[0]], [0, -1 / self._scale, north[0]], [0, 0, level], [0, 0, 1]]
        shrink = float(np.clip(shown.metres_a_pixel * self._scale, 16 / min(frame.bgr.shape[:2]), 1))
        small = cv2.resize(frame.bgr, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)
        resize = np.diag([shrink, shrink, 1])
        if camera.distortion.any() and not camera.fisheye:
            small = cv2.undistort(small, resize @ camera.matrix, camera.distortion)
        homography = resize @ View.of(camera, viewpoint.pose).projection @ to_ground
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        flat = cv2.warpPerspective(
            cv2.cvtColor(small, cv2.COLOR_BGR2BGRA), homography, (len(east), len(north)), flags=flags
        )
        in_front = homography[2, 0] * np.arange(len(east)) + homography[2, 1] * np.arange(len(north))[:, None]
        obliqueness = np.hypot(east - position[0], north[:, None] - position[1]) / height
        window = slice(top, bottom), slice(left, right)
        better = (flat[..., 3] == 255) & (in_front > -homography[2, 2]) & (obliqueness < self._obliqueness[window])
        np.copyto(self._bgra[window], flat, where=better[..., None])
        np.copyto(self._obliqueness[window], obliqueness, where=better)

    def webp(self) -> bytes:
        return cv2.imencode(".webp", self._bgra, (cv2.IMWRITE_WEBP_QUALITY, QUALITY))[1].tobytes()

    def _in_last_frame(self, viewpoint: Viewpoint) -> Viewpoint:
        """An estimator's reset may have moved a bag's world frame."""
        pose, anchor = viewpoint.pose, viewpoint.anchor
        if self.tie is None or anchor is None or anchor is self.tie.anchor:
            return viewpoint
        shift = (self.tie.to_map(np.array([anchor[1:4]]))[0] - anchor.position) * (1, 1, 0)
        return viewpoint._replace(pose=replace(pose, position=pose.position + shift))
