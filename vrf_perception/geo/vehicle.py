"""What the autopilot has reported: where the vehicle is, how high above the ground, and where on Earth."""

import contextlib
import math
import threading
from collections.abc import Sequence

import numpy as np

from vrf_perception.geo.frames import FrameTree
from vrf_perception.geo.geodesy import Anchor
from vrf_perception.geo.history import History, PoseHistory
from vrf_perception.geo.locator import Ground
from vrf_perception.geo.pose import CannotLocate, Pose
from vrf_perception.settings import Settings

FIX_TIMEOUT = 2.0  # s; receivers report at 1 Hz or more, so this allows one missed fix
RANGE_TIMEOUT = 1.0  # s; the ground below changes as the vehicle moves
RANGE_READINGS = 5  # the median of this many ignores a car below or one bad echo
MIN_COS_TILT = math.cos(math.radians(45))  # at a greater tilt, a range says little about the ground below


class Vehicle:
    """Recent telemetry, shared by all cameras. One thread may add readings while another looks them up.

    Attributes:
        settings: may be replaced at any time.
        world_frame: the name of the frame that poses are in.
    """

    def __init__(self, settings: Settings, namespace: str = "") -> None:
        self.settings, self._namespace = settings, namespace.strip("/")
        self.world_frame, self._child_frame = settings.world_frame, ""
        self._lock = threading.RLock()
        self._frames, self._poses = FrameTree(), PoseHistory("pose")
        self._ranges: History[float] = History("valid range")
        self._fixes: History[tuple[float, float, float]] = History("fix")

    def add_pose(
        self,
        stamp: float,
        position: Sequence[float],
        xyzw: Sequence[float],
        covariance: np.ndarray | None = None,
        frame: str = "",
        child_frame: str = "",
    ) -> None:
        """The body in the east-north-up world `frame`. A variance of 0, -1 or NaN means unknown."""
        if covariance is not None:
            known = np.isfinite(covariance).all(1) & (covariance.diagonal() > 0)
            covariance = np.where(np.outer(known, known), covariance, 0)
        with self._lock:
            if (frame := frame or self.settings.world_frame) != self.world_frame:
                self.world_frame, self._poses = frame, PoseHistory("pose")
            self._child_frame = child_frame
            self._poses.add_pose(stamp, position, xyzw, covariance)

    def add_transform(
        self, parent: str, child: str, stamp: float | None, position: Sequence[float], xyzw: Sequence[float]
    ) -> None:
        """One link of TF. A static link has no stamp."""
        with self._lock:
            self._frames.add(parent, child, stamp, position, xyzw)

    def add_range(self, stamp: float, distance: float) -> None:
        """Metres to the ground along the body's downward axis."""
        with self._lock:
            self._ranges.add(stamp, distance)

    def add_fix(self, stamp: float, latitude: float, longitude: float, altitude: float) -> None:
        if abs(latitude) <= 90 and abs(longitude) <= 360 and (latitude or longitude):  # (0, 0) is a receiver's blank
            with self._lock:
                self._fixes.add(stamp, (latitude, longitude, altitude))

    def pose(self, stamp: float) -> Pose:
        """The body in the world. The settings supply each variance that the source does not state."""
        settings = self.settings
        angles = np.radians([settings.tilt_std, settings.tilt_std, settings.heading_std])
        assumed = np.square([*[settings.position_std] * 3, *angles])
        with self._lock:
            if self._poses.is_empty and settings.pose_topic is None:
                pose = self._frames.lookup(self.world_frame, self._body_frame(), stamp, settings.pose_timeout)
            else:
                pose = self._poses.at(stamp, settings.pose_timeout)
                ((_, (_, _, stated)),) = self._poses.near(stamp, settings.pose_timeout)
                assumed = assumed if stated is None else assumed * (stated.diagonal() == 0)
        return Pose(pose.position, pose.rotation, pose.covariance + np.diag(assumed))

    def mount(self, frame_id: str, stamp: float) -> Pose:
        """The camera's optical frame on the body, from TF."""
        if frame_id.lstrip("/") == "base_link":
            raise CannotLocate("the image's frame_id is base_link, not an optical frame: set camera_mount")
        try:
            with self._lock:
                return self._frames.lookup(self._body_frame(), frame_id, stamp, self.settings.pose_timeout)
        except CannotLocate as problem:
            raise CannotLocate(f"the camera's mount is unknown ({problem}): publish it, or set camera_mount") from None

    def ground(self, stamp: float) -> Ground:
        settings, heights = self.settings, []
        if settings.range_topic is None:
            return Ground(settings.ground_height, settings.ground_std)
        with self._lock:
            for taken, distance in self._ranges.near(stamp, RANGE_TIMEOUT, RANGE_READINGS):
                with contextlib.suppress(CannotLocate):
                    body = self.pose(taken)
                    if body.rotation[2, 2] > MIN_COS_TILT:
                        heights.append(body.position[2] - distance * body.rotation[2, 2])
        if not heights:
            raise CannotLocate("no recent range was taken with the vehicle's pose known and near level")
        return Ground(float(np.median(heights)), settings.ground_std, measured=True)

    def anchor(self, stamp: float) -> Anchor | None:
        """Where the world frame is on Earth, if there is a recent fix."""
        with self._lock, contextlib.suppress(CannotLocate):
            for taken, fix in self._fixes.near(stamp, FIX_TIMEOUT, 3):
                with contextlib.suppress(CannotLocate):
                    return Anchor(self.pose(taken).position, *fix)
        return None

    def _body_frame(self) -> str:
        """Stacks that fly several vehicles put each one's frames in its namespace."""
        own = f"{self._namespace}/base_link"
        return self.settings.body_frame or self._child_frame or (own if own in self._frames else "base_link")
