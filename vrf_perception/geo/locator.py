"""Intersects each object's ray with the ground, and propagates every known error into the result.

For a camera at c and a unit ray r, an object of height h on ground at z = g is at p = c + r (g + h/2 - c_z) / r_z.
Its covariance is J Σ Jᵀ, summed over the independent causes: the box, the height, the pose and the ground.
Each object has its own g, from a terrain, from parallax or from a level plane.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from vrf_perception.class_names import class_key
from vrf_perception.detections import Detections
from vrf_perception.geo.camera import Camera
from vrf_perception.geo.geodesy import Anchor
from vrf_perception.geo.ground import Ground, Hits, Rays
from vrf_perception.geo.history import MAX_DISTANCE
from vrf_perception.geo.parallax import Parallax
from vrf_perception.geo.pose import CannotLocate, Pose, cross_matrix
from vrf_perception.geo.velocity import Sightings, VelocityFilter
from vrf_perception.media.pyramid import Pyramid
from vrf_perception.settings import ROWS

# In metres. A box's centre is half-way up its object: ignoring that puts a car seen at 45° 0.75 m too far.
HEIGHTS = {  # by `class_key`
    **dict.fromkeys(("pedestrian", "person"), 1.7),
    **dict.fromkeys(("people", "bicycle", "motor", "motorcycle", "tricycle"), 1.3),
    **{"car": 1.5, "awningtricycle": 1.8, "van": 2.0, "truck": 3.0, "bus": 3.2},
}
UNKNOWN_HEIGHT = 1.0  # m, for any other class
# Standard deviations of a box's centre:
HEIGHT_ERROR = 0.15  # vertically, as a share of the class's height, since objects of one class differ
BOX_ERROR = 0.04  # in the image, as a share of the box's side, for a detected box
PIXEL_ERROR = 0.5  # px, which even the smallest box has
PREDICTED_BOX_ERROR = 0.2  # as a share of the side, for a box that the tracker predicted
CUT_BOX_ERROR = 0.5  # as a share of the longer side, where the frame's edge hides part of the object
EDGE = 0.004  # a box this near the frame's edge, as a share of the frame's longer side, is taken to be cut
# Parallax overrules a terrain where either of these holds. Take-off from a roof, for one, ties a terrain too high.
CONTRADICTION = 3.0  # it sees ground below the terrain by this many standard deviations
TERRAIN_PREFERENCE = 2.0  # parallax is this many times as sure
_PIXEL_STEPS = np.array([[0.0, 0.0], [1.0, 0.0], [0.0, 1.0]])


@dataclass(frozen=True, eq=False)
class Targets:
    """The objects that have a position, one row each, in the world frame."""

    tracks: Detections
    positions: np.ndarray  # [N, 3] the ground under each object's centre
    position_covariances: np.ndarray  # [N, 3, 3]
    velocities: np.ndarray  # [N, 3]
    velocity_covariances: np.ndarray  # [N, 3, 3]
    sizes: np.ndarray  # [N, 3] a square footprint from the box's longer side, and the class's usual height
    geodetic: np.ndarray | None = None  # [N, 3] latitude, longitude and altitude, if there is a fix
    unplaced: int = 0  # how many of the frame's tracks have no position, and so no row
    ground: Ground = field(default_factory=Ground)  # its height and doubt in the middle of the objects

    def __len__(self) -> int:
        return len(self.tracks)


class Locator:
    """Turns one camera's tracks into `Targets`.

    Args:
        class_names: in the order of the scores.
        min_depression: degrees below the horizon that a ray must point. Lowering it reaches farther objects, whose
            error grows with the square of their distance.
    """

    def __init__(self, class_names: Sequence[str], min_depression: float = 10.0) -> None:
        self._heights = np.array([HEIGHTS.get(class_key(name), UNKNOWN_HEIGHT) for name in class_names])
        self._min_depression = np.radians(ROWS["min_depression"].parse(min_depression))
        self._velocities, self._parallax, self._resets = VelocityFilter(), Parallax(), 0

    def locate(
        self,
        tracks: Detections,
        stamp: float,
        camera: Camera,
        pose: Pose,
        ground: Ground,
        anchor: Anchor | None = None,
        on_time: bool = True,
        bgr: np.ndarray | Pyramid | None = None,
        drift: np.ndarray | None = None,
    ) -> Targets:
        """Takes the parts of a `Viewpoint`. Objects too near the horizon are left out; velocities need `track_id`.

        Args:
            bgr: the frame, in whose parallax an `assumed` ground is measured. That too needs `track_id`, as in a video.
        """
        if not (
            np.abs(pose.position).max() < MAX_DISTANCE and np.isfinite(pose.rotation.sum() + pose.covariance.sum())
        ):
            raise CannotLocate("the pose is not finite, or is impossibly far from the origin")
        xyxy, named = tracks.xyxy.astype(float), tracks.track_id is not None
        self._parallax.follow(pose)
        if ground.assumed:
            if bgr is not None and named and on_time:
                self._parallax.observe(Pyramid.of(bgr), xyxy, stamp, camera, pose, ground)
            ground = self._parallax.level(ground)
        if ground.terrain is None and not pose.position[2] > ground.height:
            raise CannotLocate(f"the camera (z = {pose.position[2]:.1f}) is not above the ground ({ground.height:.1f})")
        if pose.resets != self._resets:
            self._velocities.restart()
            self._resets = pose.resets
        middles = (xyxy[:, :2] + xyxy[:, 2:]) / 2
        rays = (camera.rays(middles[:, None] + _PIXEL_STEPS) @ pose.rotation.T).reshape(-1, 3, 3)
        heights = self._heights[tracks.class_id]
        tilt_error = math.sqrt(max(pose.covariance[3, 3], pose.covariance[4, 4]))
        steep = -rays[:, 0, 2] >= math.sin(min(max(self._min_depression, 4 * tilt_error), np.pi / 2))
        rows = np.flatnonzero(steep & np.isfinite(rays).all((1, 2)))
        hits, in_view = self._cast(Rays(pose.position, rays[rows, 0], heights[rows] / 2, tilt_error), ground)
        drop = pose.position[2] - hits.heights - heights[rows] / 2
        if unplaced := len(tracks) - int(np.count_nonzero(below := drop > 0)):
            rows, hits, drop = rows[below], hits.of(below), drop[below]
            tracks, xyxy, middles, rays, heights = tracks[rows], xyxy[rows], middles[rows], rays[rows], heights[rows]

        ray = rays[:, 0]
        distance = drop / -ray[:, 2]
        reach = ray * distance[:, None]
        per_pixel = (rays[:, 1:] - ray[:, None]).swapaxes(1, 2) * distance[:, None, None]  # [N, 3, 2] metres
        pixel_error, trusted = _pixel_error(tracks, camera)
        box_errors, lens_errors = per_pixel * pixel_error[:, None], per_pixel @ camera.calibration_errors(middles)
        by_box, by_pose, by_ground, jacobians = _covariances(
            reach, box_errors, lens_errors, heights, pose, hits.stds, ground.measured
        )
        positions = pose.position + reach
        positions[:, 2] = hits.heights

        ids = np.arange(len(tracks)) if tracks.track_id is None else tracks.track_id
        # A ranged ground moves with the altitude's error, so its changes are noise, not corrections.
        noise, lean = (by_pose + by_ground, 0 * ray[:, :2]) if ground.measured else (by_pose, ray[:, :2] / ray[:, 2:])
        drifts = np.zeros((len(ids), 2, 2)) if drift is None else _propagated(jacobians[:, :2], drift)
        sightings = Sightings(positions[:, :2], by_box[:, :2, :2], noise[:, :2, :2], drifts, lean, hits)
        motion = self._velocities.update(ids, stamp, sightings, trusted & named & on_time)
        sides = (xyxy[:, 2:] - xyxy[:, :2]) * np.sqrt(np.einsum("nij,nij->nj", per_pixel, per_pixel))
        footprint = np.maximum(sides[:, 0], sides[:, 1])
        sizes = np.array([footprint, footprint, heights]).T
        geodetic = None if anchor is None else anchor.to_geodetic(positions)
        return Targets(tracks, positions, by_box + by_pose + by_ground, *motion, sizes, geodetic, unplaced, in_view)

    def _cast(self, rays: Rays, ground: Ground) -> tuple[Hits, Ground]:
        """The best that is known of the ground under each object, and of the ground in the middle of them all."""
        middle = rays.directions.sum(0) if len(rays.lifts) else np.array([0.0, 0.0, -1.0])
        directions = np.concatenate([rays.directions, [middle / math.hypot(*middle)]])
        rays = rays._replace(directions=directions, lifts=np.append(rays.lifts, 0))
        hits = level = ground.level_hits(rays)
        summary, mapped = ground, np.zeros(len(directions), bool)
        if ground.terrain is not None:
            on_terrain = ground.terrain.cast(rays)
            mapped = np.isfinite(on_terrain.heights)
            hits, summary = on_terrain.where(mapped, hits), ground if mapped[-1] else replace(ground, terrain=None)
        if ground.assumed and (seen := self._parallax.cast(rays, level.stds)) is not None:
            above, limit = seen.heights - hits.heights, CONTRADICTION * np.hypot(seen.stds, hits.stds)
            surer = TERRAIN_PREFERENCE * seen.stds < hits.stds
            better = np.isfinite(seen.heights) & (~mapped | surer | (above < -limit))
            # A plane that is seen above the terrain may be treetops, so it only casts doubt.
            hits = hits._replace(stds=np.where(above > limit, np.hypot(hits.stds, above / 2), hits.stds))
            hits, summary = seen.where(better, hits), Ground(measured=True) if better[-1] else summary
        return hits.of(slice(-1)), replace(summary, height=float(hits.heights[-1]), std=float(hits.stds[-1]))


def _pixel_error(tracks: Detections, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    """[N, 2] the error of each box's middle, and [N] whether the box is a whole, detected one."""
    sides, size = tracks.xyxy[:, 2:] - tracks.xyxy[:, :2], (camera.width, camera.height)
    detected = getattr(tracks, "detected", np.ones(len(tracks), bool))
    cut = np.minimum(tracks.xyxy[:, :2], size - tracks.xyxy[:, 2:]) < EDGE * max(size)
    error = np.hypot(np.where(detected, BOX_ERROR, PREDICTED_BOX_ERROR)[:, None] * sides, PIXEL_ERROR)
    cut_error = CUT_BOX_ERROR * np.maximum(sides[:, :1], sides[:, 1:]) + PIXEL_ERROR
    return np.where(cut, cut_error, error), detected & ~(cut[:, 0] | cut[:, 1])


def _covariances(
    reach: np.ndarray,
    box_errors: np.ndarray,
    lens_errors: np.ndarray,
    heights: np.ndarray,
    pose: Pose,
    ground_stds: np.ndarray,
    ranged: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """[N, 3, 3] due to the box, to the pose and the calibration, and to the ground; and [N, 3, 6] the pose's J.

    `reach` runs from the camera to each object. The two kinds of errors, [N, 3, K], are in metres at that distance.
    """
    lean = reach[:, :2] / reach[:, 2:]  # how far the point slides when the plane rises by a metre
    farther = np.hypot(1, ground_stds / reach[:, 2])[:, None, None]  # angles count for more if the ground is lower

    def onto_ground(errors: np.ndarray) -> np.ndarray:
        """[N, 2, K] where errors [N, 3, K] of the point go as it slides back along its ray, to the ground."""
        return errors[:, :2] - lean[:, :, None] * errors[:, 2:]

    by_pose = np.zeros((len(reach), 3, 6))
    by_pose[:, 0, 0] = by_pose[:, 1, 1] = 1
    by_pose[:, :, 2] = (0, 0, 1) if ranged else np.concatenate([-lean, np.zeros((len(reach), 1))], 1)
    by_pose[:, :2, 3:] = -onto_ground(cross_matrix(reach)) * farther
    by_box = np.zeros((len(reach), 3, 3))  # a column for one standard deviation of each independent cause
    by_box[:, :2, :2], by_box[:, :2, 2] = onto_ground(box_errors) * farther, lean * HEIGHT_ERROR * heights[:, None]
    by_ground = np.concatenate([lean * ground_stds[:, None], ground_stds[:, None]], 1)
    by_camera = _propagated(by_pose, pose.covariance)
    if lens_errors.size:
        by_camera[:, :2, :2] += _squared(onto_ground(lens_errors) * farther)
    return _squared(by_box), by_camera, by_ground[:, :, None] * by_ground[:, None], by_pose


def _propagated(jacobians: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """J Σ Jᵀ for each J."""
    return jacobians @ covariance @ jacobians.swapaxes(1, 2)


def _squared(causes: np.ndarray) -> np.ndarray:
    """The covariance of independent causes, which are the columns."""
    return causes @ causes.swapaxes(1, 2)
