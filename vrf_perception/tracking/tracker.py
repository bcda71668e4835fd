"""The tracker: predict, associate, correct, start and report, once a frame."""

from __future__ import annotations

import copy
import math
import statistics
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vrf_perception.detections import Detections, best_scores
from vrf_perception.errors import ConfigError, DataError
from vrf_perception.media import appearance
from vrf_perception.media.image_motion import Motion
from vrf_perception.media.pyramid import Pyramid
from vrf_perception.settings import ROWS
from vrf_perception.stamps import Step, Timeline
from vrf_perception.tracking.camera_motion import CameraMotion, Warp
from vrf_perception.tracking.confirmation import Confirmation, credible
from vrf_perception.tracking.matching import match
from vrf_perception.tracking.registration import register
from vrf_perception.tracking.table import Measurements, TrackTable, centres, to_boxes

WEAKEST_SCORE = 0.1  # the detector's threshold that suits the tracker
MAX_TRACKS = 2000  # bounds the memory and the time of a frame
SHORTEST_STEP = 1e-3  # seconds; velocities are divided by the step
USUAL_STEP = 1 / 30  # seconds; assumed between frames until their stamps have shown an interval
RECENT_STEPS = 7  # the frame interval is the median of this many, so that jitter and dropped frames do not move it
CATCHING_UP = 1.5  # stamps that lag are catching up, not jittering, in a step of this many frame intervals
PAUSE = 3.0  # a gap of this many frame intervals is a pause in the stream, and not a slow camera
TENTATIVE_MISSES = 3  # a track that is tentative, or was seen only once, ends after this many misses in a row
FINDABLE = 0.3  # drop a lost track once its position variance exceeds this share of the image area per detection
COAST_MISSES = 8  # frames for which a missed object is still reported; after that it is probably hidden
COAST_SPREAD = 0.4  # a predicted box is reported while its standard deviation is under this share of its side
SCENE_OBJECTS = 8  # a change of scene is only judged between frames with this many objects, so not by chance
SAME_SCENE = 0.25  # share of them that must be found again, in their own colours, where optical flow finds nothing
LEAST_VIEW = (640, 480)  # pixels; assumed of a frame whose size is not known


@dataclass(frozen=True, eq=False)
class Tracks(Detections):
    """Detections whose `track_id` is set, whose boxes are smoothed, and whose `scores` are means over recent frames.

    Attributes:
        detected: [N] bool. True where the detector saw the object in this frame, false where its box is predicted.
    """

    track_id: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    detected: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))

    def __getitem__(self, rows: Any) -> Tracks:
        rows = [rows] if isinstance(rows, int | np.integer) else rows
        return Tracks(self.xyxy[rows], self.scores[rows], self.track_id[rows], self.detected[rows])


@dataclass(eq=False)
class _State:
    """All that passes from one frame to the next, but for the count of identities."""

    tracks: TrackTable
    camera: CameraMotion = field(default_factory=CameraMotion)
    pyramid: Pyramid | None = None  # of the previous frame
    confirmation: Confirmation = field(default_factory=Confirmation)
    extent: np.ndarray = field(default_factory=lambda: np.ones(2))  # the frame's size, or as far as any box has reached
    sized: bool = False  # whether `extent` is the frame's true size
    steps: deque[float] = field(default_factory=lambda: deque(maxlen=RECENT_STEPS))  # seconds between frames
    lag: float = 0.0  # seconds by which late and frozen stamps have fallen behind the tracks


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
        resets: how often the frames have forced a fresh start: time began again, the classes or the scene changed,
            or the picture turned between landscape and portrait. Calls of `reset` do not count.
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
        self._state = self._before_jump = _State(TrackTable.empty(classes=1))

    def __len__(self) -> int:
        """The number of tracks remembered, lost ones included."""
        return len(self._state.tracks)

    def update(
        self,
        detections: Detections,
        stamp: float,
        image: np.ndarray | None = None,
        size: tuple[int, int] | None = None,
        pyramid: Pyramid | None = None,
    ) -> Tracks:
        """The objects of this frame: the tracked rows of `detections` in their order, then briefly missed objects.

        Args:
            stamp: when the frame was taken, in seconds. One that is over a second earlier than the last starts afresh,
                and the old tracks return if the next stamp shows that it was a stray.
            image: the frame, BGR or grey. It shows the camera's motion and each object's colours.
            size: the frame's width and height, where there is no `image`. Tracks follow a change of size.
            pyramid: that of `image`, if others use it too.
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
        pyramid = None if image is None else pyramid or Pyramid(image)
        flow = None if pyramid is None else pyramid.motion_since(self._state.pyramid)
        tracks = self._track(detections, image, flow, seconds, paused)
        self._state.pyramid = pyramid
        return tracks

    def _track(
        self, detections: Detections, image: np.ndarray | None, flow: Motion | None, seconds: float, paused: bool
    ) -> Tracks:
        state, threshold = self._state, np.float32(self.new_track_score)
        detections = detections if len(detections) else Detections.empty(state.tracks.scores.shape[1])
        boxes = Measurements.of(detections, image, state.extent)
        confident = boxes.confidence >= threshold
        objects = float(boxes.confidence[confident].sum())  # expected in view, taking scores as probabilities

        # 1. Predict: move each track by its own velocity, and by the camera's motion.
        self._drop_ended(seconds, paused, int(confident.sum()))
        self._predict(seconds, boxes.shapes[confident], flow)

        # 2. Associate boxes with tracks. After a cut to another scene or camera, any match is chance: start afresh.
        tracks, existence = state.tracks, state.confirmation.existence(state.tracks)
        rows, columns, predicted, measured, jumped = match(tracks, boxes, state.camera.view, objects, existence)
        expected = min(confident.sum(), ((tracks.ids > 0) & (tracks.misses == 0)).sum())
        if image is not None and flow is None and expected >= SCENE_OBJECTS:
            found_again = appearance.count_alike(tracks.colours[rows], boxes.colours[columns])
            if found_again < SAME_SCENE * expected:
                self._start_afresh(boxes.scores.shape[1])
                self._follow_format(detections, (image.shape[1], image.shape[0]))
                return self._track(detections, image, None, math.inf, paused=True)

        # 3. Correct the matched tracks.
        if jumped.any():
            tracks.allow_for_jump(rows[jumped], measured[jumped])
        tracks.correct(rows, predicted, measured, boxes.variance[columns])
        tracks.average_scores(rows, boxes.scores[columns])
        if image is not None:
            tracks.average_colours(rows, boxes.colours[columns], boxes.confidence[columns])

        # 4. Start a tentative track on each confident box that is left.
        confident[columns] = False
        new = np.flatnonzero(confident)
        source = np.concatenate([np.full(len(state.tracks), -1), new])  # each track's row of `detections`
        source[rows] = columns
        if len(new):
            state.tracks += TrackTable.start(boxes.take(new))

        # 5. Give an identity to each track that now has enough evidence, and report those that have one.
        confirmed = state.confirmation.confirm(state.tracks, detections, source, float(threshold), objects, seconds)
        if len(confirmed):
            state.tracks.ids[confirmed[np.argsort(source[confirmed])]] = self._last_id + 1 + np.arange(len(confirmed))
            self._last_id += len(confirmed)
        missed = self._missed_in_view()
        state.tracks.average_scores(missed, 0)
        return self._report(detections, boxes, source, missed if len(rows) else missed[:0])

    def _start_afresh(self, classes: int) -> None:
        self.resets += 1
        self._state = _State(TrackTable.empty(classes))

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
        interval = statistics.median_low(state.steps or [math.inf])
        if seconds <= 0:  # a late or frozen stamp does not tell how far objects have moved
            assumed = interval if math.isfinite(interval) else USUAL_STEP
            state.lag += assumed - seconds
            return assumed, False
        if state.lag and seconds > CATCHING_UP * interval:  # that time has been counted already
            counted = min(state.lag, seconds - interval)
            seconds, state.lag = seconds - counted, state.lag - counted
        paused = step is Step.GAP and seconds >= PAUSE * interval
        seconds = max(seconds, SHORTEST_STEP)
        state.steps.append(seconds)
        return seconds, paused

    def _follow_format(self, detections: Detections, size: tuple[int, int] | None) -> None:
        """Takes up the frame's classes and size. Without a size, the frame reaches as far as any box has."""
        state, classes = self._state, self._state.tracks.scores.shape[1]
        if len(detections) and detections.scores.shape[1] != classes:
            if len(state.tracks):
                self._start_afresh(detections.scores.shape[1])
            self._state.tracks = TrackTable.empty(detections.scores.shape[1])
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

    def _drop_ended(self, seconds: float, paused: bool, boxes: int) -> None:
        tracks = self._state.tracks
        alive = (tracks.unseen + seconds <= self.lost_track_seconds) | ((tracks.misses == 0) & (not paused))
        findable = tracks.variance[:, 0] * boxes < FINDABLE * self._state.camera.view.prod()
        alive &= ((tracks.ids > 0) & (tracks.hits > 1) & findable) | (tracks.misses < TENTATIVE_MISSES)
        rows = np.flatnonzero(alive)
        if len(rows) > MAX_TRACKS:
            rows = np.sort(rows[np.argsort(tracks.unseen[rows], kind="stable")[:MAX_TRACKS]])
        if len(rows) < len(tracks):
            self._state.tracks = tracks[rows]

    def _predict(self, seconds: float, shapes: np.ndarray, flow: Motion | None) -> None:
        """Moves the tracks to where they should be now. The camera's motion is `flow`, or else found in `shapes`."""
        tracks, camera = self._state.tracks, self._state.camera
        if not len(tracks) and seconds > self.lost_track_seconds:
            return
        tracks.predict(seconds)
        expected = camera.expect(seconds)
        if flow is None:
            warp = register(tracks, shapes, camera, expected)
        else:
            vague = Warp(expected.terms, expected.covariance * 100)  # the picture is believed even if the camera jerks
            warp = vague.given(camera.basis(flow.starts), flow.ends - flow.starts, 1 / flow.variance)
            camera.unexplained = 0
        camera.learn(expected, warp, seconds)
        basis = camera.basis(centres(tracks.shapes))
        tracks.follow_camera(warp.shift(basis), camera.stretch(warp, basis), warp.variance(basis))

    def _missed_in_view(self) -> np.ndarray:
        """The rows of the lasting tracks that have just been missed, although they should be wholly in the frame."""
        tracks = self._state.tracks
        if not len(rows := np.flatnonzero((tracks.hits > 1) & (tracks.misses > 0) & (tracks.misses <= COAST_MISSES))):
            return rows
        rows = rows[self._state.confirmation.existence(tracks)[rows] > 0.5]
        xyxy = to_boxes(tracks.shapes[rows])
        return rows[((xyxy[:, :2] > 0) & (xyxy[:, 2:] < self._state.extent)).all(1)]

    def _report(self, detections: Detections, boxes: Measurements, source: np.ndarray, missed: np.ndarray) -> Tracks:
        tracks = self._state.tracks
        seen = np.flatnonzero((tracks.ids > 0) & (source >= 0))
        seen = seen[np.argsort(source[seen])]
        certain = (tracks.variance[missed, :2] < (COAST_SPREAD * np.exp(tracks.shapes[missed, 2:])) ** 2).all(1)
        recent = tracks.unseen[missed] <= self.coast_seconds
        rows = np.concatenate([seen, missed[(tracks.ids[missed] > 0) & certain & recent]])

        # A track may reach past the frame's edge, but its box ends there, as the detector's does.
        xyxy, own = to_boxes(tracks.shapes[rows]), detections.xyxy[source[seen]]
        lowest, highest = np.minimum(own[:, None, :2], 0), np.maximum(own[:, None, 2:], self._state.extent)
        inside = np.minimum(np.maximum(xyxy[: len(seen)].reshape(-1, 2, 2), lowest), highest).reshape(-1, 4)
        xyxy[: len(seen)] = np.where(boxes.cut[source[seen]], own, inside)

        mean_or_latest = np.maximum(best_scores(tracks.scores[rows]), np.append(boxes.confidence, 0)[source[rows]])
        kept = credible(xyxy, mean_or_latest.astype(np.float32), self.new_track_score)
        rows = rows[kept]
        return Tracks(xyxy[kept], tracks.scores[rows], tracks.ids[rows], source[rows] >= 0)
