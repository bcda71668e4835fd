"""Chooses keyframes, and answers for the ground under each ray with what their pairs have shown."""

import math
from dataclasses import replace

import numpy as np
from scipy.spatial import cKDTree

from vrf_perception.geo.camera import Camera
from vrf_perception.geo.ground import Ground, Hits, Rays
from vrf_perception.geo.parallax.matching import Keyframe, Matches, match
from vrf_perception.geo.parallax.plane import Fit, PlaneFilter
from vrf_perception.geo.pose import Pose
from vrf_perception.media.pyramid import Pyramid

# Baselines are shares of the camera's height above the ground.
BASELINE = 0.08  # between keyframes: a roof that is 2% of that height up is then a pixel off the ground's plane
LEAST_PARALLAX = 0.015  # if the pictures show less, the camera has hardly moved, whatever its poses say
GUESSES = (1, 0.3, 1, 4)  # multiply that height in turn while pairs fail, as they do if it is far from the truth
LEAST_CLEARANCE = 5.0  # m that the camera is taken to be above the ground, for choosing keyframes
MAX_AGE = 15.0  # s between two keyframes; over longer, a pose's drift could pass for a baseline
# Standard deviations of the ground under an object, beyond the plane's own:
ROUGHNESS = 0.3  # m, for kerbs and cambers
SCALE_ERROR = 0.015  # of the height above it, for a bias in the autopilot's speed or in the calibration
UNSEEN_SLOPE = 0.1  # of the distance to the nearest corner
NEIGHBOURS = 5  # corners; the second largest of their distances from the plane gives away a bridge or a bank
MAX_GRAZING = 4.0  # a ray is not cast onto a slope that falls away so as to multiply its errors by more


class Parallax:
    """One camera's estimate. Only every few frames is a keyframe; the others cost next to nothing."""

    def __init__(self) -> None:
        self._filter = PlaneFilter()
        self._keyframe: Keyframe | None = None
        self._plane: Fit | None = None
        self._failures = 0  # of pairs in a row
        self._patience = 1.0  # multiplies the baseline, after one that showed too little parallax
        self._pose: Pose | None = None  # of the latest frame
        self._level: tuple[float, float] | None = None  # the latest height worth keeping, and its standard deviation
        # Where the ray through each of the latest corners meets the plane, and how far above the plane the corner is.
        self._corners, self._offsets = cKDTree(np.zeros((0, 2))), np.zeros(0)
        self._scale_error = SCALE_ERROR

    def follow(self, pose: Pose) -> None:
        """Call it first for every frame. After a reset of the pose, only the distance to the ground still holds.

        A height that the camera has sunk below is forgotten.
        """
        if self._pose is not None and pose.resets != self._pose.resets:
            self._keyframe = self._plane = self._filter.latest = None
            if self._level is not None:
                jump = pose.position[2] - self._pose.position[2]
                self._level = self._level[0] + jump, math.hypot(self._level[1], jump)
        if self._level is not None and self._level[0] >= pose.position[2]:
            self._level = None
        self._pose = pose

    def level(self, assumed: Ground) -> Ground:
        """The best guess for ground that is out of the measured region: as high as that, and as unsure as ever."""
        if self._level is None or assumed.terrain is not None:
            return assumed
        return replace(assumed, height=self._level[0], std=max(self._level[1], assumed.std))

    def observe(
        self, picture: Pyramid, xyxy: np.ndarray, stamp: float, camera: Camera, pose: Pose, assumed: Ground
    ) -> None:
        """Takes a frame whose pose can be trusted, with the boxes of all that may move in it."""
        first = self._keyframe
        resized = first is not None and (first.camera.width, first.camera.height) != (camera.width, camera.height)
        if first is None or not 0 <= stamp - first.stamp < MAX_AGE or resized:
            self._keyframe, self._patience = Keyframe.of(picture, xyxy, stamp, camera, pose), 1.0
            return
        level, lowest = self.level(assumed), min(pose.position[2], first.pose.position[2])
        guess = level.height if self._plane is None else self._plane.height
        clearance = max(lowest - guess, LEAST_CLEARANCE) * GUESSES[self._failures % len(GUESSES)]
        if np.linalg.norm(pose.position - first.pose.position) < BASELINE * clearance * self._patience:
            return
        height = lowest - clearance
        second = Keyframe.of(picture, xyxy, stamp, camera, pose)
        matches = match(first, second, height)
        fit = matches and self._filter.fit(first.pose, pose, matches, height, self._step(first.pose, matches))
        if fit and fit.parallax < LEAST_PARALLAX:
            self._patience *= 2
            return
        self._keyframe, self._patience, self._failures = second, 1.0, 0 if fit else self._failures + 1
        if not (matches and fit):
            return
        self._filter.accept(fit)
        corners = fit.triangulate(matches)
        self._plane = fit = fit.favouring(assumed.height)
        behind = fit.intersect(pose.position, corners - pose.position, 0.0)[0]
        seen = np.isfinite(behind).all(1)
        self._corners, self._offsets = cKDTree(behind[seen]), (corners[:, 2] - fit.heights(corners[:, :2]))[seen]
        self._scale_error = math.hypot(SCALE_ERROR, camera.focal_std)
        if (std := math.sqrt(fit.covariance[0, 0])) < max(assumed.std, abs(fit.height - level.height) / 2):
            self._level = fit.height, std

    def cast(self, rays: Rays, unknown_stds: np.ndarray) -> Hits | None:
        """None until a plane has been measured. Heights are NaN where it is no surer than `unknown_stds`."""
        if (plane := self._plane) is None or len(self._offsets) < NEIGHBOURS:
            return None
        points, distances, grazing = plane.intersect(rays.origin, rays.directions, rays.lifts)
        apart, nearest = self._corners.query(np.where(np.isfinite(points), points, 0), NEIGHBOURS)
        by_plane = np.sqrt(plane.variances(points) + (UNSEEN_SLOPE * apart[:, 0]) ** 2)
        errors = (
            by_plane,
            np.sort(np.abs(self._offsets)[nearest])[:, -2],
            self._scale_error * distances * rays.directions[:, 2],
            math.hypot(*plane.slope) * rays.angle_std * distances,
        )
        stds = np.sqrt(ROUGHNESS**2 + np.square(errors).sum(0)) * np.maximum(grazing, 1)
        heights = np.where((by_plane < unknown_stds) & (grazing < MAX_GRAZING), plane.heights(points), np.nan)
        return Hits(heights, stds, np.full(points.shape, plane.slope))

    def _step(self, pose: Pose, matches: Matches) -> float:
        """How far the new pair's ground was from the plane in the latest pair, as when a valley has come into view."""
        if self._plane is None or not len(self._offsets):
            return 0.0
        points = self._plane.intersect(pose.position, matches.first[matches.on_ground] @ pose.rotation.T, 0.0)[0]
        return float(np.median(np.abs(self._offsets[self._corners.query(np.nan_to_num(points))[1]])))
