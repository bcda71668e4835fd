"""The map of objects: each frame's targets go in, and each real thing comes out once.

Each track, or each box of a photo, opens a row of the table. While it is open, it is aligned with the older rows again
and again, so that a wrong first guess is corrected as more comes into view. When the track ends, the row is added to
the one that it was last paired with, or stays as a new object.
"""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from vrf_perception.geo.locator import Targets
from vrf_perception.geo.objects.colours import colours_of
from vrf_perception.geo.objects.frame import EarthTie, MapFrame, Moment, transform
from vrf_perception.geo.objects.listing import Objects, add_objects, list_objects
from vrf_perception.geo.objects.motion import follow_motion, steps_of
from vrf_perception.geo.objects.pairing import pair_rows
from vrf_perception.geo.objects.rejoining import rejoin
from vrf_perception.geo.objects.table import ObjectTable
from vrf_perception.geo.objects.views import View
from vrf_perception.geo.pose import CannotLocate, Pose
from vrf_perception.geo.rig import Viewpoint

MAX_OBJECTS = 20_000  # about 10 MB; beyond it, the lowest scores are forgotten
FORGOTTEN_SHARE = 0.05  # of the limit, forgotten at once so that it is seldom done
CLOSE_SECONDS = 1.0  # a row closes when its track has been unseen this long; if the track returns, it is matched anew
ALIGN_SECONDS = 0.25  # between alignments of a video, unless a track is new
LOOK_SECONDS = 1.0  # between the frames of a video that count as a hit or a miss; closer ones are no new evidence
EARLIER_LOOKS = 64  # remembered, so that a new object also loses score for the frames before it
MAX_EARLIER_MISSES = 2  # as it may just have arrived
EPOCH_SECONDS = 10.0  # a video's poses keep their error for about this long
EPOCH_SHIFT = 1.0  # m; a larger change of the alignment starts a new epoch
EPOCH_GROUND = 2.0  # so does a doubt about the ground's height that falls by this factor, as when parallax finds it
FEW_OBJECTS = 8  # a photo with no more may have been aligned a bay off, so the next one's shift is tried on it
LEAST_STD = 0.05  # m, added to every sighting so that exact poses give an invertible covariance


@dataclass
class _CameraState:
    frame: MapFrame
    stamp: float | None = None
    epoch: int = 0
    shift: complex | None = None
    aligned_at: float = -np.inf
    looked_at: float = -np.inf
    epoch_at: float = -np.inf
    epoch_ground_std: float = 0.0
    view: View | None = None  # of the previous photo
    rows: dict[int, int] = field(default_factory=dict)  # the open ones, by track

    def open_rows(self) -> np.ndarray:
        return np.fromiter(self.rows.values(), np.intp)


class ObjectMap:
    """Thread-safe, and shared by all the cameras of a vehicle.

    Args:
        limit: the most objects kept.
        id_offset: added to every identity.
        on_merge: told the identities of rows, and of the older objects that they have become part of.

    Attributes:
        version: changes with each frame.
        world_frame, stamp: those of the latest frame.
        forgotten: how many objects the limit has cost, or a change of the world frame that could not be followed.
    """

    def __init__(
        self,
        limit: int = MAX_OBJECTS,
        id_offset: int = 0,
        on_merge: Callable[[list[int], list[int]], None] | None = None,
    ) -> None:
        self._limit, self._on_merge, self._lock = limit, on_merge, threading.Lock()
        self._table = ObjectTable()
        self._cameras: dict[int, _CameraState] = {}
        self._looks: deque[tuple[int, View]] = deque(maxlen=EARLIER_LOOKS)
        self._map_from_world = Pose()
        self._tie: EarthTie | None = None
        self._restored: Objects | None = None
        self._last_id, self.version, self.forgotten = id_offset, 0, 0
        self.world_frame, self.stamp = "", 0.0

    def __len__(self) -> int:
        """The rows stored, whatever their score."""
        return len(self._table)

    def update(
        self,
        targets: Targets,
        class_names: Sequence[str],
        stamp: float,
        viewpoint: Viewpoint,
        camera: int = 0,
        bgr: np.ndarray | None = None,
    ) -> np.ndarray:
        """Adds a frame. Targets without a `track_id` are a photo's. With its picture, `bgr`, colours are compared too.

        Returns [N] the identity of each target's row, which `on_merge` may replace; 0 for a box that was predicted.
        """
        with self._lock:
            self.version += 1
            tracks, is_photo = targets.tracks, targets.tracks.track_id is None
            state = self._cameras.setdefault(camera, _CameraState(MapFrame(self._map_from_world)))
            detected = np.flatnonzero(getattr(tracks, "detected", np.ones(len(tracks), bool)))
            track_ids = -1 - self._last_id - detected if tracks.track_id is None else tracks.track_id[detected]
            interval, state.stamp = 0 if state.stamp is None else abs(stamp - state.stamp), stamp
            jumped = self._follow_world(state, stamp, viewpoint, track_ids, targets.positions[detected])
            view = View.of(viewpoint.camera, state.frame.pose)

            earlier = state.open_rows()
            rows, any_new = self._open_rows(state, camera, track_ids, stamp)
            if len(rows):
                self._add_sightings(rows, targets, detected, class_names, stamp, state.frame, view, jumped, bgr)
            self._table.watched[rows] += 1 if is_photo else min(interval / LOOK_SECONDS, 1)
            if is_photo:
                self._align_photo(state, rows, earlier, view)
            else:
                self._close_ended(state)
                if any_new or abs(stamp - state.aligned_at) >= ALIGN_SECONDS:
                    self._align_video(state, rows, view, targets.ground.std)
            if is_photo or abs(stamp - state.looked_at) >= LOOK_SECONDS:
                self._look(state, camera, view)
            ids = np.zeros(len(tracks), np.int64)
            ids[detected] = self._table.id[rows]
            self._forget_excess()
            return ids

    def close_tracks(self) -> None:
        """Settles every object that is still in view, as at the end of a flight."""
        with self._lock:
            self._close(np.flatnonzero(self._table.is_open))
            self.version += 1

    def restore(self, objects: Objects) -> None:
        """Takes up a list that had another `id_offset`. Call it before the first frame. It is placed at a fix."""
        with self._lock:
            self._restored = objects
            self.version += 1

    def objects(self, min_score: float = 0.0) -> Objects:
        """The list as it stands. Frames wait only while the table is copied."""
        with self._lock:
            table, tie, restored = self._table.copy(), self._tie, self._restored
            world_from_map = self._map_from_world.inverse()
        return list_objects(table, world_from_map, tie, restored, min_score)

    def _follow_world(
        self, state: _CameraState, stamp: float, viewpoint: Viewpoint, track_ids: np.ndarray, positions: np.ndarray
    ) -> bool:
        table, frame, anchor = self._table, state.frame, viewpoint.anchor
        rows = map(state.rows.get, track_ids.tolist())
        still = [index for index, row in enumerate(rows) if row is not None and not table.moving[row]]
        now = Moment(stamp, viewpoint.pose, viewpoint.world_frame, track_ids[still], positions[still])
        jumped = frame.follow(now, anchor, self._tie)
        if frame.is_lost:
            if self._tie is not None:
                raise CannotLocate(f"the world frame is now {now.world_frame!r}: objects wait for a fix to place it")
            self.forgotten += len(table)
            table.remove(np.flatnonzero(table.id))
            self._looks.clear()
            state.rows.clear()
            frame.is_lost = False
            self._cameras = {camera: each for camera, each in self._cameras.items() if each is state}
        if anchor is not None and (self._tie is None or anchor.yaw != self._tie.anchor.yaw):
            self._tie = EarthTie(anchor, frame.map_from_world)
            if self._restored is not None:
                add_objects(table, self._restored, self._tie)
                self._restored = None
        self._map_from_world, self.world_frame, self.stamp = frame.map_from_world, now.world_frame, stamp
        return jumped

    def _open_rows(
        self, state: _CameraState, camera: int, track_ids: np.ndarray, stamp: float
    ) -> tuple[np.ndarray, bool]:
        """The row of each track, and whether any is new."""
        table = self._table
        rows = np.array([state.rows.get(track, -1) for track in track_ids.tolist()], np.intp)
        if not (count := int(np.count_nonzero(is_new := rows < 0))):
            return rows, False
        rows[is_new] = new = table.new_rows(self._last_id + 1 + np.arange(count))
        self._last_id += count
        table.is_open[new], table.camera[new], table.track[new] = True, camera, track_ids[is_new]
        table.first_frame[new], table.painter[new] = self.version, camera
        table.since[new] = table.began[new] = stamp
        state.rows.update(zip(track_ids[is_new].tolist(), new.tolist(), strict=True))
        return rows, True

    def _add_sightings(
        self,
        rows: np.ndarray,
        targets: Targets,
        chosen: np.ndarray,
        class_names: Sequence[str],
        stamp: float,
        frame: MapFrame,
        view: View,
        jumped: bool,
        bgr: np.ndarray | None,
    ) -> None:
        table, turn, xyxy = self._table, frame.map_from_world.rotation, targets.tracks.xyxy[chosen]
        xyz = transform(frame.map_from_world, targets.positions[chosen])
        covariance = turn @ targets.position_covariances[chosen] @ turn.T
        flat = covariance[:, (0, 0, 1), (0, 1, 1)] + (LEAST_STD**2, 0, LEAST_STD**2)
        vertical = covariance[:, 2] + (0, 0, LEAST_STD**2)
        whole = view.cut_edges(xyxy).sum(1) == 0
        scale = np.abs(view.metres_a_pixel(xyz))
        sides = np.maximum(xyxy[:, 2:] - xyxy[:, :2], 1) * scale[:, None]
        columns = table.classes.columns(tuple(class_names))
        scores = np.zeros((len(rows), len(table.classes.names)))
        scores[:, columns] = targets.tracks.scores[chosen]
        distance_error = np.sqrt(covariance[:, 2, 2]) / (frame.pose.position[2] - xyz[:, 2])
        class_id, sizes = scores.argmax(1), sides.max(1)
        table.shown[rows] = np.maximum(
            table.shown[rows], np.where(whole, 1, table.classes.share_shown(class_id, sides))
        )
        penalties = table.classes.size_penalty(class_id, sizes, whole, distance_error)
        table.add_boxes(rows, scores, sizes, penalties, whole)
        if np.isfinite(colours := colours_of(bgr, xyxy)).all():
            table.add_colours(rows[whole], colours[whole])
        is_new = table.first_frame[rows] == self.version
        table.origin[rows[is_new]] = xyz[is_new, :2] @ (1, 1j)
        table.last_frame[rows], table.stamp[rows], table.seen_since_look[rows] = self.version, stamp, True

        if jumped:
            table.forget_places(rows, stamp)
        elif targets.tracks.track_id is not None:
            steps = steps_of(table, rows, xyz, vertical[:, :2] @ (1, 1j) / vertical[:, 2], xyxy, view)
            velocities = targets.velocities[chosen, :2] @ (1, 1j)
            spread = targets.velocity_covariances[chosen][:, (0, 0, 1), (0, 1, 1)] + (1e-6, 0, 1e-6)
            follow_motion(table, rows, stamp, steps, xyz, flat, velocities, spread)
        table.add_places(rows, xyz, flat, vertical, whole)
        table.box[rows] = xyxy
        table.found_at[rows] = np.maximum(table.found_at[rows], scale)

    def _align_video(self, state: _CameraState, rows: np.ndarray, view: View, ground_std: float) -> None:
        table, state.aligned_at = self._table, self.stamp
        rejoin(table, rows[table.moving[rows]], have_ended=False)
        shift = pair_rows(table, rows[~table.moving[rows] & ~table.continues[rows]], view, state.shift)
        is_over = abs(self.stamp - state.epoch_at) > EPOCH_SECONDS or EPOCH_GROUND * ground_std < state.epoch_ground_std
        if is_over or abs((shift or 0) - (state.shift or 0)) > EPOCH_SHIFT:
            state.epoch, state.epoch_at, state.epoch_ground_std = self.version, self.stamp, ground_std
        state.shift, table.epoch[rows] = shift, state.epoch

    def _align_photo(self, state: _CameraState, rows: np.ndarray, earlier: np.ndarray, view: View) -> None:
        """Also closes the rows of the photo before, which are `earlier`."""
        table = self._table
        is_doubtful = len(earlier) <= FEW_OBJECTS and (table.parent[earlier] >= 0).any()
        if not is_doubtful:
            self._close(earlier)
        state.shift = pair_rows(table, rows, view, state.shift, is_photo=True)
        if is_doubtful:
            if state.shift is not None and state.view is not None:
                pair_rows(table, earlier, state.view, state.shift, is_photo=True)
            self._close(earlier)
        state.view, table.epoch[rows] = view, self.version

    def _look(self, state: _CameraState, camera: int, view: View) -> None:
        """Counts a hit for each object seen since the previous look, and a miss for each other one in view."""
        table, state.looked_at = self._table, self.stamp
        self._looks.append((self.version, view))
        seen = np.flatnonzero(table.seen_since_look & (table.camera == camera))
        table.add_looks(seen, 1, 0)
        table.seen_since_look[seen] = False
        expected = (table.id > 0) & (table.parent < 0) & ~table.moving & ~table.seen_since_look
        expected[table.roots(seen)] = False
        below = complex(*state.frame.pose.position[:2])
        rows = np.flatnonzero(expected & (np.abs(table.place - below) < view.reach(table.found_at.max(initial=0))))
        missed = rows[view.shows(table.xyz(rows), table.size(rows), table.found_at[rows])]
        table.add_looks(missed, 0, 1)
        table.standing[missed] = False

    def _close_ended(self, state: _CameraState) -> None:
        table, rows = self._table, state.open_rows()
        self._close(rows[np.abs(self.stamp - table.stamp[rows]) > CLOSE_SECONDS])

    def _close(self, rows: np.ndarray) -> None:
        if not len(rows):
            return
        table = self._table
        for camera, track in zip(table.camera[rows].tolist(), table.track[rows].tolist(), strict=True):
            del self._cameras[camera].rows[track]
        rejoin(table, rows[table.track[rows] >= 0], have_ended=True)  # a photo has no tracks
        newcomers = table.unlink_newcomers(rows)
        table.is_open[rows] = False
        parents = table.roots(rows)
        together = table.seen_together(rows, parents)  # also a row without a parent, which is its own root
        repeats = np.ones(len(rows), bool)
        repeats[np.unique(parents * (self.version + 1) + table.last_frame[rows], return_index=True)[1]] = False
        together |= repeats
        new = rows[together]
        for row in new[table.parent[new] >= 0].tolist():  # it was aligned with an object that it is not
            table.correction[row] = self._cameras[int(table.camera[row])].shift or 0
        table.parent[new], table.continues[new] = -1, False
        if len(new := new[~table.moving[new] & (new[:, None] != newcomers).all(1)]) and self._looks:
            frames, views = zip(*self._looks, strict=True)
            earlier = View(*map(np.array, zip(*views, strict=True)))
            shown = earlier.shows(table.xyz(new), table.size(new), table.found_at[new])
            misses = (shown & (np.array(frames)[:, None] < table.first_frame[new])).sum(0)
            table.add_looks(new, 0, np.minimum(misses, MAX_EARLIER_MISSES))
        if len(rows := rows[~together]):
            parents = table.roots(rows)
            if self._on_merge:
                self._on_merge(table.id[rows].tolist(), table.id[parents].tolist())
            table.merge(rows, parents)

    def _forget_excess(self) -> None:
        table = self._table
        if (excess := len(table) - self._limit) > 0:
            settled = (table.id > 0) & ~table.is_open
            settled[table.roots(np.flatnonzero(table.is_open))] = False
            rows = np.flatnonzero(settled)
            rows = rows[np.argsort(table.judge(rows)[1])[: excess + int(FORGOTTEN_SHARE * self._limit)]]
            table.remove(rows)
            self.forgotten += len(rows)
