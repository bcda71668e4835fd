"""What the autopilot has reported: where the vehicle is, how high above the ground, and where on Earth."""

import contextlib
import functools
import math
import threading
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vrf_perception.geo.frames import FrameTree
from vrf_perception.geo.geodesy import Anchor
from vrf_perception.geo.ground import Ground, given_std
from vrf_perception.geo.history import History, PoseHistory, T
from vrf_perception.geo.north import North
from vrf_perception.geo.pose import CannotLocate, Pose
from vrf_perception.geo.terrain import Terrain
from vrf_perception.settings import Settings

FIX_TIMEOUT = 2.0  # s; receivers report at 1 Hz or more, so this allows one missed fix
RANGE_TIMEOUT = 1.0  # s; the ground below changes as the vehicle moves
RANGE_READINGS = 5  # the median of this many ignores a car below or one bad echo
UNKNOWN_VARIANCE = 99999.0  # MAVROS's word for it
MAX_ANGLE_VARIANCE = (2 * math.pi) ** 2  # rad²; a larger one means nothing as an angle, so it too stands for unknown
MIN_COS_TILT = math.cos(math.radians(45))  # at a greater tilt, a range says little about the ground below
LEVEL = (0.0, 0.0, 0.0, 1.0)  # as a quaternion
DATUM_STD = 30.0  # m between a fix's altitude and a terrain's, since either may be above the sea or the ellipsoid


class Vehicle:
    """Recent telemetry, shared by all cameras. One thread may add readings while another looks them up.

    Attributes:
        settings: may be replaced at any time, but its `terrain` is opened only once.
        lock: hold it to make several lookups in the same readings.
    """

    def __init__(self, settings: Settings, namespace: str = "") -> None:
        self.settings, self._namespace = settings, namespace.strip("/")
        self._pose_frame = self._child_frame = ""
        self.lock = threading.RLock()
        self._frames, self._poses = FrameTree(), PoseHistory("pose")
        self._attitudes, self._north = PoseHistory("attitude"), North()
        self._ranges: History[float] = History("valid range")
        self._fixes: History[tuple[float, float, float]] = History("fix")
        self._latest_lookup: tuple[float, Settings, Pose] | None = None  # until a reading is added
        self._terrain = None if settings.terrain is None else Terrain(settings.terrain)

    @property
    def world_frame(self) -> str:
        """The name of the frame that `pose` answers in. It is the poses' own until TF knows that and the setting's."""
        own, wanted = self._pose_frame, (self.settings.world_frame or "").lstrip("/")
        return (wanted if not own or (own in self._frames and wanted in self._frames) else own) or "map"

    def add_pose(
        self,
        stamp: float,
        position: Sequence[float],
        xyzw: Sequence[float],
        covariance: np.ndarray | None = None,
        frame: str = "",
        child_frame: str = "",
        reset: bool = False,
    ) -> None:
        """The body in the east-north-up world `frame`. `reset` says that the estimator has just jumped."""
        frame = frame.lstrip("/")
        if frame in (child_frame, self.settings.body_frame) or frame.rpartition("/")[2] == "base_link":
            frame = ""  # ArduPilot puts the body's name there
        with self.lock:
            self._latest_lookup = None
            if frame != self._pose_frame:
                self._poses.restart()
            self._pose_frame, self._child_frame = frame, child_frame
            self._poses.add_pose(stamp, position, LEVEL if self._attitudes else xyzw, _known_part(covariance), reset)

    def add_attitude(self, stamp: float, xyzw: Sequence[float]) -> None:
        """The body's attitude with a stamp of its own. From the first one on, that in the poses is ignored."""
        with self.lock:
            self._latest_lookup, first = None, not self._attitudes
            self._attitudes.add_pose(stamp, (0, 0, 0), xyzw)
            if first and self._attitudes:
                self._poses.restart()

    def add_transform(
        self, parent: str, child: str, stamp: float | None, position: Sequence[float], xyzw: Sequence[float]
    ) -> None:
        """One link of TF. A static link has no stamp."""
        with self.lock:
            self._latest_lookup = None
            self._frames.add(parent, child, stamp, position, xyzw)

    def add_range(self, stamp: float, distance: float) -> None:
        """Metres to the ground along the body's downward axis."""
        with self.lock:
            self._ranges.add(stamp, distance)

    def add_fix(self, stamp: float, latitude: float, longitude: float, altitude: float) -> None:
        if abs(latitude) <= 90 and abs(longitude) <= 360 and (latitude or longitude):  # (0, 0) is a receiver's blank
            with self.lock:
                self._fixes.add(stamp, (latitude, longitude, altitude))

    def pose(self, stamp: float) -> Pose:
        """The body in the world. The settings supply each variance that the source does not state."""
        with self.lock:  # a frame's viewpoint asks for its own pose several times
            if self._latest_lookup is None or self._latest_lookup[:2] != (stamp, self.settings):
                self._latest_lookup = stamp, self.settings, self._look_up(stamp)
            return self._latest_lookup[2]

    def _look_up(self, stamp: float) -> Pose:
        settings = self.settings
        assumed = _assumed_covariance(settings.position_std, settings.tilt_std, settings.heading_std)
        timeout, world, body = settings.pose_timeout, self.world_frame, self._body_frame()
        if not self._poses and settings.pose_topic is None:
            return self._frames.lookup(world, body, stamp, timeout, body).widened(assumed)
        pose, stated = self._poses.at(stamp, timeout), self._poses.near(stamp, timeout)[0][1].covariance
        pose = pose.widened(assumed if stated is None else assumed * (stated.diagonal() == 0))
        if self._attitudes:
            pose = pose @ self._attitudes.at(stamp, timeout)
        if self._pose_frame not in ("", world):
            pose = self._frames.lookup(world, self._pose_frame, stamp, timeout, body) @ pose
            return replace(pose, resets=pose.resets + 1)  # it cannot be compared with one in the poses' own frame
        return pose

    def mount(self, frame_id: str, stamp: float) -> Pose:
        """The frame of that name on the body, from TF."""
        try:
            with self.lock:
                return self._frames.lookup(self._body_frame(), frame_id, stamp, self.settings.pose_timeout)
        except CannotLocate as problem:
            raise CannotLocate(f"the camera's mount is unknown ({problem}): publish it, or set camera_mount") from None

    def ground(self, stamp: float) -> Ground:
        """The terrain where it can be placed, and otherwise a level plane: ranged, given or assumed."""
        settings, position = self.settings, self.pose(stamp).position
        if settings.range_topic is not None:
            ranged = self._ranged_ground(stamp)
            return self._on_terrain(stamp, position, np.append(position[:2], ranged.height), ranged.std) or ranged
        if settings.terrain is None and settings.ground_height is None:
            with contextlib.suppress(CannotLocate):  # an autopilot may report ranges unasked, while it is low enough
                return self._ranged_ground(stamp)
        with self.lock:  # a vertical reset either corrects the altitude or moves the whole frame, ground and all
            climb = self._poses.near(stamp, math.inf)[0][1].climb if self._poses else 0.0
        level = Ground.from_settings(settings, math.hypot(*position[:2]))
        mapped = self._on_terrain(
            stamp, position, np.array([0, 0, level.height]), math.hypot(given_std(settings), climb)
        )
        return mapped or replace(level, std=math.hypot(level.std, climb))

    def anchor(self, stamp: float) -> Anchor | None:
        """Where the world frame is on Earth, if there is a recent fix."""
        with self.lock, contextlib.suppress(CannotLocate):
            for reading in self._fixes.near(stamp, FIX_TIMEOUT, 3):
                for body, fix in self._with_poses([reading], stamp):
                    return self._north.orient(Anchor(body.position, *fix), body.resets)
        return None

    def _ranged_ground(self, stamp: float) -> Ground:
        with self.lock:
            readings = self._with_poses(self._ranges.near(stamp, RANGE_TIMEOUT, RANGE_READINGS), stamp)
        level = [(body, distance) for body, distance in readings if body.rotation[2, 2] > MIN_COS_TILT]
        if not level:
            raise CannotLocate("no recent range was taken with the vehicle's pose known and near level")
        heights = [body.position[2] - distance * body.rotation[2, 2] for body, distance in level]
        return Ground(float(np.median(heights)), given_std(self.settings), measured=True)

    def _on_terrain(self, stamp: float, position: np.ndarray, point: np.ndarray, std: float) -> Ground | None:
        """The terrain through a world point that is within `std` of the ground, or else by the fix's altitude."""
        if self._terrain is None or (anchor := self.anchor(stamp)) is None:
            return None
        anchor, tie_std = self._terrain.tie(anchor, point) or (anchor, DATUM_STD)
        return self._terrain.ground(anchor, position, math.hypot(std, tie_std))

    def _with_poses(self, readings: list[tuple[float, T]], stamp: float) -> list[tuple[Pose, T]]:
        """Readings with the pose at their time, less those without one and those across a reset from `stamp`."""
        resets, paired = self.pose(stamp).resets, []
        for taken, reading in readings:
            with contextlib.suppress(CannotLocate):
                if (body := self.pose(taken)).resets == resets:
                    paired.append((body, reading))
        return paired

    def _body_frame(self) -> str:
        """Stacks that fly several vehicles put each one's frames in its namespace."""
        own = f"{self._namespace}/base_link"
        return self.settings.body_frame or self._child_frame or (own if own in self._frames else "base_link")


@functools.lru_cache(maxsize=1)
def _assumed_covariance(position_std: float, tilt_std: float, heading_std: float) -> np.ndarray:
    return np.diag(np.square([*[position_std] * 3, *np.radians([tilt_std, tilt_std, heading_std])]))


def _known_part(covariance: np.ndarray | None) -> np.ndarray | None:
    """The covariance with zeros for each axis that it marks as unknown: by 0, -1, NaN or a placeholder."""
    if covariance is None:
        return None
    variances = covariance.diagonal()
    known = np.isfinite(variances) & (variances > 0) & (variances != UNKNOWN_VARIANCE)
    known[3:] &= variances[3:] < MAX_ANGLE_VARIANCE
    part = np.where(np.outer(known, known) & np.isfinite(covariance), covariance, 0)
    return part if np.linalg.eigvalsh(part)[0] > -1e-9 else np.diag(part.diagonal())  # impossible correlations go
