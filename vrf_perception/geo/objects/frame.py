"""Keeps the map's own frame still while the world frame of the poses jumps or changes."""

from typing import NamedTuple

import numpy as np
import pymap3d

from vrf_perception.geo.geodesy import Anchor
from vrf_perception.geo.pose import Pose, turn_about_z

BRIDGE_SECONDS = 2.0  # the longest time between two frames over which the vehicle's motion can be predicted
LEAST_SPREAD = 5.0  # m: tracks that are closer together than this do not show a change of heading


class Moment(NamedTuple):
    """One frame, with the ground positions [N, 3] of those of its tracks that stand still."""

    stamp: float
    pose: Pose
    world_frame: str
    track_ids: np.ndarray
    positions: np.ndarray


class EarthTie(NamedTuple):
    """Where the map is on Earth: the first fix, and the transform from the world frame that it tied down."""

    anchor: Anchor
    map_from_world: Pose

    def to_geodetic(self, points: np.ndarray) -> np.ndarray:
        return self.anchor.to_geodetic(transform(self.map_from_world.inverse(), points))

    def to_map(self, geodetic: np.ndarray, height: float = 0.0) -> np.ndarray:
        """[N, 3] the inverse of `to_geodetic`. Where an altitude is unknown, the world's z is taken to be `height`."""
        position, latitude, longitude, altitude, _ = self.anchor
        rise, base = geodetic[:, 2] - altitude, np.nan_to_num(altitude)
        rise = np.where(np.isfinite(rise), rise, height - position[2])
        enu = pymap3d.geodetic2enu(geodetic[:, 0], geodetic[:, 1], base + rise, latitude, longitude, base)
        return transform(self.map_from_world, np.column_stack(enu) @ self.anchor.enu_from_world + position)


class MapFrame:
    """One camera's transform from the world frame to the map's.

    With a fix, the map is fixed to the Earth. Without one, a jump of the pose is cancelled, since neither the vehicle
    nor the things that it tracks have really jumped.
    """

    def __init__(self, map_from_world: Pose) -> None:
        self.map_from_world = map_from_world
        self._previous: Moment | None = None  # in the map's frame
        self._resets, self._bridged = 0, False
        self._velocity = np.zeros(3)
        self.pose = Pose()  # the camera's, on the map
        self.is_lost = False  # the world frame has changed to one whose place on the map is unknown

    def follow(self, now: Moment, anchor: Anchor | None, tie: EarthTie | None) -> bool:
        """Updates the transform. Returns whether places on the map may have jumped all the same."""
        previous = self._previous
        seconds = np.inf if previous is None else now.stamp - previous.stamp
        renamed = previous is not None and now.world_frame != previous.world_frame
        jumped = renamed or (previous is not None and now.pose.resets != self._resets)
        if anchor is not None and tie is not None and (anchor.yaw == tie.anchor.yaw or self.is_lost):
            turn = tie.map_from_world.rotation @ tie.anchor.enu_from_world.T @ anchor.enu_from_world
            at_fix = tie.to_map(np.array([anchor[1:4]]), anchor.position[2])[0]
            self.map_from_world = Pose(at_fix - turn @ anchor.position, turn)
            jumped, self._bridged, self.is_lost = jumped or self._bridged, False, False
        elif jumped and previous is not None and abs(seconds) <= BRIDGE_SECONDS:
            self.map_from_world, self._bridged, jumped = self._bridge(previous, now), True, False
        else:
            self.is_lost |= renamed
        self.pose = Pose(
            transform(self.map_from_world, now.pose.position), self.map_from_world.rotation @ now.pose.rotation
        )
        if previous is not None and seconds > 0 and not jumped:
            self._velocity = (self.pose.position - previous.pose.position) / seconds
        self._previous = now._replace(pose=self.pose, positions=transform(self.map_from_world, now.positions))
        self._resets = now.pose.resets
        return jumped

    def _bridge(self, previous: Moment, now: Moment) -> Pose:
        """The level transform that puts the tracks where they were, or else the camera where it was heading."""
        turn = previous.pose.rotation @ now.pose.rotation.T
        heading = np.arctan2(turn[1, 0] - turn[0, 1], turn[0, 0] + turn[1, 1])
        expected = previous.pose.position + self._velocity * (now.stamp - previous.stamp)
        _, before, after = np.intersect1d(previous.track_ids, now.track_ids, return_indices=True)
        old, new = previous.positions[before, :2] @ (1, 1j), now.positions[after, :2] @ (1, 1j)
        if len(old) > 1 and old.std() > LEAST_SPREAD:
            heading = np.angle(np.vdot(new - new.mean(), old - old.mean()))
        rotation = turn_about_z(heading)
        position = expected - rotation @ now.pose.position
        if len(old):
            position[:2] = np.median(previous.positions[before] - now.positions[after] @ rotation.T, 0)[:2]
        return Pose(position, rotation)


def transform(pose: Pose, points: np.ndarray) -> np.ndarray:
    return points @ pose.rotation.T + pose.position
