"""The tracker: predict, associate, correct, start and report, once a frame."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vrf_perception.detections import Detections
from vrf_perception.errors import ConfigError, DataError
from vrf_perception.settings import ROWS
from vrf_perception.tracking.camera_motion import CameraMotion, Warp
from vrf_perception.tracking.clutter import Clutter
from vrf_perception.tracking.image_motion import ImageMotion
from vrf_perception.tracking.matching import match
from vrf_perception.tracking.registration import register
from vrf_perception.tracking.table import TrackTable, centres, to_boxes, to_shapes

WEAKEST_SCORE = 0.1  # the detector's threshold that suits the tracker
MAX_TRACKS = 2000  # bounds the memory and the time of a frame
SHORTEST_STEP = 1e-3  # seconds; velocities are divided by the step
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


class Tracker:
    """Gives each object an identity that lasts through camera motion, missed detections and dropped frames.

    Args:
        new_track_score: the lowest score that starts a track. Weaker boxes only keep existing tracks alive. Raising it
            gives fewer false tracks and finds faint objects later.
        lost_track_seconds: how long an unseen object is remembered. Raising it recovers identities after longer
            occlusions, at more risk of giving one to a newcomer.
        coast_seconds: how long a missed object is still reported, at its predicted place, while that place is certain.
            0 reports detected boxes only.
    """

    def __init__(
        self, new_track_score: float = 0.25, lost_track_seconds: float = 8.0, coast_seconds: float = 0.5
    ) -> None:
        self.new_track_score: float = ROWS["new_track_score"].parse(new_track_score)
        if self.new_track_score is None:
            raise ConfigError("new_track_score must be a number: Tracker does not know the detector's threshold")
        self.lost_track_seconds: float = ROWS["lost_track_seconds"].parse(lost_track_seconds)
        self.coast_seconds: float = ROWS["coast_seconds"].parse(coast_seconds)
        self._last_id = 0
        self.reset()

    def reset(self, classes: int = 1) -> None:
        """Forgets every track. Identities are never used twice, so a follower cannot latch on to another object."""
        self._tracks = TrackTable.start(np.zeros((0, 4)), np.zeros((0, classes), np.float32), np.zeros(0))
        self._camera, self._image_motion, self._clutter = CameraMotion(), ImageMotion(), Clutter()
        self._extent, self._stamp = np.ones(2), -math.inf

    def __len__(self) -> int:
        """The number of tracks remembered, lost ones included."""
        return len(self._tracks)

    def update(self, detections: Detections, stamp: float, image: np.ndarray | None = None) -> Tracks:
        """The objects of this frame: the tracked rows of `detections` in their order, then briefly missed objects.

        Args:
            stamp: when the frame was taken, in seconds. An earlier stamp than the last resets the tracker.
            image: the frame, BGR or grey. It shows the camera's motion when there are too few boxes to.
        """
        if not math.isfinite(stamp):
            raise DataError(f"stamp must be a finite number of seconds, not {stamp}")
        if not (np.isfinite(detections.xyxy).all() and np.isfinite(detections.scores).all()):
            raise DataError("detections must be finite")
        seconds, classes = stamp - self._stamp, detections.scores.shape[1]
        if seconds < 0 or (len(detections) and classes != self._tracks.scores.shape[1]):
            self.reset(classes)
        self._stamp = stamp
        shapes, confidence = to_shapes(detections.xyxy), detections.confidence

        # 1. Predict: move each track by its own velocity, and by the camera's motion.
        self._measure_view(detections.xyxy, image)
        self._advance(max(seconds, SHORTEST_STEP), shapes, image)

        # 2. Associate boxes with tracks.
        tracks, scores = self._tracks, detections.scores if len(detections) else self._tracks.scores[:0]
        rows, columns, odds, jumped = match(tracks, shapes, scores, self._camera.view)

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
            self._tracks += TrackTable.start(shapes[new], scores[new], self._clutter.log_odds(confidence[new]))

        # 5. Report the tracks that are probably real, and name those that are reported for the first time.
        return self._report(detections, source, coast=len(rows) > 0)

    def _measure_view(self, xyxy: np.ndarray, image: np.ndarray | None) -> None:
        """Without a picture, the frame is taken to reach as far as any box has."""
        if image is not None:
            self._extent = self._camera.view = np.array(image.shape[1::-1], float)
        elif len(xyxy):
            self._extent = np.maximum(self._extent, xyxy[:, 2:].max(0))
            self._camera.view = np.maximum(self._extent, LEAST_VIEW)

    def _advance(self, seconds: float, shapes: np.ndarray, image: np.ndarray | None) -> None:
        """Drops the tracks that have ended, and moves the others to where they should be now."""
        tracks, camera = self._tracks, self._camera
        alive = tracks.unseen + seconds <= self.lost_track_seconds
        findable = tracks.variance[:, 0] * len(shapes) < FINDABLE * camera.view.prod()
        alive &= ((tracks.hits >= PROVEN_HITS) & findable) | (tracks.misses < UNPROVEN_MISSES)
        rows = np.flatnonzero(alive)
        if len(rows) > MAX_TRACKS:
            rows = np.sort(rows[np.argsort(tracks.unseen[rows], kind="stable")[:MAX_TRACKS]])
        if len(rows) < len(tracks):
            self._tracks = tracks = tracks[rows]
        flow = self._image_motion.measure(image)
        if seconds > self.lost_track_seconds:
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
        half = self._extent / 2
        return np.abs(shapes[:, :2] - half) + (0.5 + EDGE) * np.exp(shapes[:, 2:]) > half

    def _weigh_evidence(self, rows: np.ndarray, odds: np.ndarray) -> None:
        tracks = self._tracks
        unproven = tracks.hits < PROVEN_HITS
        tracks.existence_log_odds[rows] += HIT_EVIDENCE * odds
        tracks.existence_log_odds[unproven & (tracks.misses > 0)] -= MISS_EVIDENCE
        self._clutter.learn(
            real=tracks.scores[(tracks.hits == PROVEN_HITS) & (tracks.misses == 0)].max(1),
            false=tracks.scores[unproven & (tracks.misses == UNPROVEN_MISSES)].max(1),
        )

    def _report(self, detections: Detections, source: np.ndarray, coast: bool) -> Tracks:
        tracks = self._tracks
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
