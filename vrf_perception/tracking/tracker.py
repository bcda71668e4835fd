"""The tracker: predict, associate, correct, start and report, once a frame."""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vrf_perception.detections import Detections
from vrf_perception.errors import ConfigError, DataError
from vrf_perception.settings import ROWS
from vrf_perception.stamps import Step, Timeline
from vrf_perception.tracking.camera_motion import CameraMotion, Warp
from vrf_perception.tracking.clutter import Clutter
from vrf_perception.tracking.image_motion import ImageMotion
from vrf_perception.tracking.matching import match
from vrf_perception.tracking.registration import register
from vrf_perception.tracking.table import TrackTable, centres, to_boxes, to_shapes

WEAKEST_SCORE = 0.1  # the detector's threshold that suits the tracker
MAX_TRACKS = 2000  # bounds the memory and the time of a frame
SHORTEST_STEP = 1e-3  # seconds; velocities are divided by the step
USUAL_STEP = 1 / 30  # seconds; assumed between frames until their stamps have shown an interval
PAUSE = 3.0  # a gap of this many frame intervals is a pause in the stream, and not a slow camera
PROVEN_HITS = 3  # a track matched in this many frames is confirmed as real
UNPROVEN_MISSES = 3  # an unconfirmed track ends after this many misses in a row
FINDABLE = 0.3  # drop a lost track once its position variance exceeds this share of the image area per detection
MISS_EVIDENCE = 1.0  # existence log odds that an unconfirmed track loses by a miss
HIT_EVIDENCE = 0.5  # share of a match's log odds that a track gains; under 1, since a detector repeats its errors
COAST_MISSES = 2  # frames for which a missed object is still reported; after that it is probably hidden
COAST_SPREAD = 0.25  # a predicted box is reported while its standard deviation is under this share of its side
EDGE = 0.15  # a box this near the frame's edge, as a share of its side, may be cut by it
LEAST_VIEW = (640, 480)  # pixels; assumed of a frame whose size is not known


@dataclass(frozen=True, eq=False)
class Tracks(Detections):
    """Detections whose `track_id` is set and whose `scores` are the mean over the track's recent frames.

    Attributes:
        detected: [N] bool. True where the box is the detector's own, false where a missed object's is predicted.
    """

    track_id: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    detected: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))

    def __getitem__(self, rows: Any) -> Tracks:
        rows = np.atleast_1d(np.arange(len(self))[rows])
        return Tracks(self.xyxy[rows], self.scores[rows], self.track_id[rows], self.detected[rows])


@dataclass(eq=False)
class _State:
    """All that passes from one frame to the next, but for the count of identities."""

    tracks: TrackTable
    camera: CameraMotion = field(default_factory=CameraMotion)
    image_motion: ImageMotion = field(default_factory=ImageMotion)
    clutter: Clutter = field(default_factory=Clutter)
    extent: np.ndarray = field(default_factory=lambda: np.ones(2))  # the frame's size, or as far as any box has reached
    sized: bool = False  # whether `extent` is the frame's true size
    interval: float = math.inf  # seconds between the last two frames whose stamps were in order
    in_order: bool = True  # whether the last frame's stamp was

    @classmethod
    def empty(cls, classes: int) -> _State:
        return cls(TrackTable.start(np.zeros((0, 4)), np.zeros((0, classes), np.float32), np.zeros(0)))


class Tracker:
    """Gives each object an identity that lasts through camera motion, missed detections and dropped frames.

    Args:
        new_track_score: the lowest score that starts a track. Weaker boxes only keep existing tracks alive. Raising it
            gives fewer false tracks and finds faint objects later.
        lost_track_seconds: how long an unseen object is remembered. Raising it recovers identities after longer
            occlusions, at more risk of giving one to a newcomer.
        coast_seconds: how long a missed object is still reported, at its predicted place, while that place is certain.
            0 reports detected boxes only.

    Attributes:
        resets: how often the frames have forced a fresh start: time began again, the classes changed, or the picture
            turned between landscape and portrait. Calls of `reset` do not count.
    """

    def __init__(
        self, new_track_score: float = 0.25, lost_track_seconds: float = 8.0, coast_seconds: float = 0.5
    ) -> None:
        self.new_track_score: float = ROWS["new_track_score"].parse(new_track_score)
        if self.new_track_score is None:
            raise ConfigError("new_track_score must be a number: Tracker does not know the detector's threshold")
        self.lost_track_seconds: float = ROWS["lost_track_seconds"].parse(lost_track_seconds)
        self.coast_seconds: float = ROWS["coast_seconds"].parse(coast_seconds)
        self.resets = self._last_id = 0
        self.reset()

    def reset(self) -> None:
        """Forgets every track. Identities are never used twice, so a follower cannot latch on to another object."""
        self._timeline = Timeline()
        self._state = self._before_jump = _State.empty(classes=1)

    def __len__(self) -> int:
        """The number of tracks remembered, lost ones included."""
        return len(self._state.tracks)

    def update(
        self, detections: Detections, stamp: float, image: np.ndarray | None = None, size: tuple[int, int] | None = None
    ) -> Tracks:
        """The objects of this frame: the tracked rows of `detections` in their order, then briefly missed objects.

        Args:
            stamp: when the frame was taken, in seconds. One that is over a second earlier than the last starts afresh,
                and the old tracks return if the next stamp shows that it was a stray.
            image: the frame, BGR or grey. It shows the camera's motion when there are too few boxes to.
            size: the frame's width and height, where there is no `image`. Tracks follow a change of size.
        """
        if not math.isfinite(stamp):
            raise DataError(f"stamp must be a finite number of seconds, not {stamp}")
        if not (np.isfinite(detections.xyxy).all() and np.isfinite(detections.scores).all()):
            raise DataError("detections must be finite")
        size = size if image is None else (image.shape[1], image.shape[0])
        if size is not None and not (len(size) == 2 and all(0 < side < math.inf for side in size)):
            raise DataError(f"size must be a positive width and height, not {size}")
        seconds, paused = self._follow_time(stamp)
        self._follow_format(detections, size)
        shapes, confidence = to_shapes(detections.xyxy), detections.confidence

        # 1. Predict: move each track by its own velocity, and by the camera's motion.
        self._advance(seconds, paused, shapes, image)

        # 2. Associate boxes with tracks.
        tracks, scores = self._state.tracks, detections.scores if len(detections) else self._state.tracks.scores[:0]
        rows, columns, odds, jumped = match(tracks, shapes, scores, self._state.camera.view)

        # 3. Correct the matched tracks, and update the odds that each track is a real object.
        if jumped.any():
            tracks.allow_for_jump(rows[jumped], shapes[columns[jumped]])
        tracks.correct(rows, shapes[columns], scores[columns])
        self._weigh_evidence(rows, odds)

        # 4. Start a track on each confident box that is left.
        unmatched = confidence >= np.float32(self.new_track_score)
        unmatched[columns] = False
        new = np.flatnonzero(unmatched)
        source = np.concatenate([np.full(len(tracks), -1), new])  # each track's row of `detections`
        source[rows] = columns
        if len(new):
            self._state.tracks += TrackTable.start(
                shapes[new], scores[new], self._state.clutter.log_odds(confidence[new])
            )

        # 5. Report the tracks that are probably real, and name those that are reported for the first time.
        return self._report(detections, source, coast=len(rows) > 0)

    def _start_afresh(self, classes: int) -> None:
        self.resets += 1
        self._state = _State.empty(classes)

    def _follow_time(self, stamp: float) -> tuple[float, bool]:
        """The seconds since the last frame, and whether the stream paused for them."""
        step, seconds = self._timeline.advance(stamp)
        if step in (Step.GAP, Step.RESTART):
            self._before_jump = copy.deepcopy(self._state)
        if step is Step.RESTART:
            self._start_afresh(self._state.tracks.scores.shape[1])
            return math.inf, True
        if step is Step.RETURN:
            self._state = self._before_jump
        state = self._state
        was_in_order, state.in_order = state.in_order, seconds > 0
        if not state.in_order or (step is Step.NEXT and not was_in_order):
            # A late or frozen stamp does not tell how far objects have moved, and nor does the step away from it.
            return (state.interval if math.isfinite(state.interval) else USUAL_STEP), False
        paused = step is Step.GAP and seconds >= PAUSE * state.interval
        state.interval = max(seconds, SHORTEST_STEP)
        return state.interval, paused

    def _follow_format(self, detections: Detections, size: tuple[int, int] | None) -> None:
        """Takes up the frame's classes and size. Without a size, the frame reaches as far as any box has."""
        state, classes = self._state, self._state.tracks.scores.shape[1]
        if len(detections) and detections.scores.shape[1] != classes:
            if len(state.tracks):
                self._start_afresh(detections.scores.shape[1])
            self._state.tracks = _State.empty(detections.scores.shape[1]).tracks
        elif size is not None and state.sized and (size[0] - size[1]) * (state.extent[0] - state.extent[1]) < 0:
            self._start_afresh(classes)
        state = self._state
        if size is not None:
            if state.sized and (state.extent != size).any():
                state.tracks.rescale(size / state.extent)
                state.camera.rescale(math.hypot(*size) / math.hypot(*state.extent))
            state.extent = state.camera.view = np.array(size, float)
            state.sized = True
        elif len(detections) and not state.sized:
            state.extent = np.maximum(state.extent, detections.xyxy[:, 2:].max(0))
            state.camera.view = np.maximum(state.extent, LEAST_VIEW)

    def _advance(self, seconds: float, paused: bool, shapes: np.ndarray, image: np.ndarray | None) -> None:
        """Drops the tracks that have ended, and moves the others to where they should be now."""
        tracks, camera = self._state.tracks, self._state.camera
        alive = (tracks.unseen + seconds <= self.lost_track_seconds) | ((tracks.misses == 0) & (not paused))
        findable = tracks.variance[:, 0] * len(shapes) < FINDABLE * camera.view.prod()
        alive &= ((tracks.hits >= PROVEN_HITS) & findable) | (tracks.misses < UNPROVEN_MISSES)
        rows = np.flatnonzero(alive)
        if len(rows) > MAX_TRACKS:
            rows = np.sort(rows[np.argsort(tracks.unseen[rows], kind="stable")[:MAX_TRACKS]])
        if len(rows) < len(tracks):
            self._state.tracks = tracks = tracks[rows]
        flow = self._state.image_motion.measure(image)
        if paused and seconds > self.lost_track_seconds:
            return

        before = tracks.shapes[:, :2].copy()
        was_cut = self._at_edge(tracks.shapes)
        tracks.predict(seconds)
        expected = prior = camera.expect(seconds)
        if flow is not None:
            points, shifts, variance = flow
            vague = Warp(expected.terms, expected.covariance * 100)
            prior = vague.given(camera.basis(points), shifts, np.full(len(points), 1 / variance))
        warp = register(tracks, shapes, camera, prior)
        camera.learn(expected, warp, seconds)
        basis = camera.basis(centres(tracks.shapes))
        tracks.follow_camera(warp.shift(basis), camera.stretch(warp, basis), warp.variance(basis))
        tracks.allow_for_cut(was_cut | self._at_edge(tracks.shapes), tracks.shapes[:, :2] - before)

    def _at_edge(self, shapes: np.ndarray) -> np.ndarray:
        """[N, 2] whether the frame's edge is near, along each axis."""
        half = self._state.extent / 2
        return np.abs(shapes[:, :2] - half) + (0.5 + EDGE) * np.exp(shapes[:, 2:]) > half

    def _weigh_evidence(self, rows: np.ndarray, odds: np.ndarray) -> None:
        tracks = self._state.tracks
        unproven = tracks.hits < PROVEN_HITS
        tracks.existence_log_odds[rows] += HIT_EVIDENCE * odds
        tracks.existence_log_odds[unproven & (tracks.misses > 0)] -= MISS_EVIDENCE
        self._state.clutter.learn(
            real=tracks.scores[(tracks.hits == PROVEN_HITS) & (tracks.misses == 0)].max(1),
            false=tracks.scores[unproven & (tracks.misses == UNPROVEN_MISSES)].max(1),
        )

    def _report(self, detections: Detections, source: np.ndarray, coast: bool) -> Tracks:
        tracks = self._state.tracks
        seen = np.flatnonzero((source >= 0) & ((tracks.existence_log_odds > 0) | (tracks.hits >= PROVEN_HITS)))
        seen = seen[np.argsort(source[seen])]
        recent = (source < 0) & (tracks.misses <= COAST_MISSES) & (tracks.unseen <= self.coast_seconds)
        missed = np.flatnonzero(recent & (tracks.hits >= PROVEN_HITS) & coast)
        shapes = tracks.shapes[missed]
        certain = (tracks.variance[missed, :2] < (COAST_SPREAD * np.exp(shapes[:, 2:])) ** 2).all(1)
        certain &= ~self._at_edge(shapes).any(1)
        rows = np.concatenate([seen, missed[certain]])
        unnamed = rows[tracks.ids[rows] == 0]
        tracks.ids[unnamed] = self._last_id + 1 + np.arange(len(unnamed))
        self._last_id += len(unnamed)
        xyxy = np.concatenate([detections.xyxy[source[seen]], to_boxes(shapes[certain])])
        return Tracks(xyxy, tracks.scores[rows], tracks.ids[rows], source[rows] >= 0)
