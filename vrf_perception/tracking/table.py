"""What is remembered about each track, and its Kalman filter.

A box is a `shape`: centre x, centre y, log width, log height. Each of the four has its own Kalman filter, whose state
x is the value and its rate. The rate is the object's own motion, with the camera's taken out, so a parked car's is
zero. Lengths are in box sizes (the root of the box's area), so little here depends on the resolution.

The model is constant velocity, with a rate that decays over a time τ. For a step of dt seconds:

    F = [[1, t], [0, d]]    where d = exp(-dt / τ) and t = τ (1 - d), which is nearly dt
    Q = q [[t² dt / 3, d t dt / 2], [d t dt / 2, t]] + [[w dt, 0], [0, 0]]
    predict:  x = F x,  P = F P Fᵀ + Q
    correct:  innovation y = z - H x with H = [1, 0],  S = H P Hᵀ + R,  K = P Hᵀ / S,  x = x + K y,  P = (I - K H) P

q is the process noise of the rate, and w that of the value. P is [[variance, covariance], [covariance, rate_variance]].
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vrf_perception.detections import Detections
from vrf_perception.media import appearance

# Measurement noise R, as standard deviations of a detected box. They fall in a straight line as its score rises.
CENTRE_NOISE = 0.1  # share of the box's side, at a score of 0
SIZE_NOISE = 0.155  # of a log side, at a score of 0
SURE_NOISE = 0.3  # share of those two that is left at a score of 1
PIXEL_NOISE = 0.6  # pixels, on top of both: tiny boxes are no more exact than the pixel grid
# Process noise Q.
WANDER = 0.08  # box sizes per root second: a centre moves as its object turns or is partly hidden
SIZE_WANDER = 0.1  # of a log side per root second, for the same reasons
ACCELERATION = 0.2  # box sizes per second per root second
MANOEUVRE = 0.3  # per root second: process noise proportional to speed, since a turn changes a fast velocity more
GROWTH = 0.05  # of a log side, per second (a new track's) and per root second: objects approach and recede slowly
INITIAL_SPEED = 1.5  # box sizes per second, the standard deviation of a new track's: a brisk walk or town traffic
SPEED_MEMORY = 5.0  # seconds, the τ of a centre: a lost track must not fly on for ever
GROWTH_MEMORY = 1.0  # seconds, the τ of a size: nor grow for ever
PARALLAX = 0.03  # share of the camera's motion that an object may not follow, since the ground is not flat
CUT_MARGIN = 0.05  # share of its length, plus a pixel, within which a box's side is taken to be the frame's edge
SCORE_FRAMES = 50  # frames over which scores are averaged, so that neither class nor rank flickers
COLOUR_RATE = 0.2  # share by which a box that scores 1 changes a track's colours; a half-hidden, weak one does less


def to_shapes(xyxy: np.ndarray) -> np.ndarray:
    xyxy = np.asarray(xyxy, np.float64)
    return np.concatenate([(xyxy[:, :2] + xyxy[:, 2:]) / 2, np.log(np.maximum(xyxy[:, 2:] - xyxy[:, :2], 1))], 1)


def to_boxes(shapes: np.ndarray) -> np.ndarray:
    half = np.exp(shapes[:, 2:]) / 2
    return np.concatenate([shapes[:, :2] - half, shapes[:, :2] + half], 1)


def centres(shapes: np.ndarray) -> np.ndarray:
    """[N] x + iy."""
    return shapes[:, 0] + 1j * shapes[:, 1]


def measurement_variance(shapes: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    """[N, 4] R: the variance of a detected box about the true one."""
    sides, share = np.exp(2 * shapes[:, 2:]), (1 - (1 - SURE_NOISE) * confidence[:, None]) ** 2
    centre = CENTRE_NOISE**2 * share * sides + PIXEL_NOISE**2
    return np.concatenate([centre, SIZE_NOISE**2 * share + 4 * PIXEL_NOISE**2 / sides], 1)


class Measurements(NamedTuple):
    """One frame's detections, as the tracks see them."""

    shapes: np.ndarray  # [M, 4] z
    variance: np.ndarray  # [M, 4] R
    scores: np.ndarray  # [M, classes]
    confidence: np.ndarray  # [M] the best of the scores
    cut: np.ndarray  # [M, 4] which of left, top, right and bottom lie on the frame's edge
    colours: np.ndarray  # [M, features] NaN without a picture

    @classmethod
    def of(cls, detections: Detections, image: np.ndarray | None, frame_size: np.ndarray) -> Measurements:
        xyxy, confidence = detections.xyxy, detections.confidence.clip(0, 1)
        shapes = to_shapes(xyxy)
        cut = np.abs(xyxy - (0, 0, *frame_size)) < 1 + CUT_MARGIN * np.exp(shapes[:, [2, 3, 2, 3]])
        variance = measurement_variance(shapes, confidence)
        return cls(shapes, variance, detections.scores, confidence, cut, appearance.describe(image, xyxy))

    def take(self, rows: np.ndarray) -> Measurements:
        return Measurements(*(column.take(rows, 0) for column in self))


@dataclass(eq=False)
class TrackTable:
    """One row a track."""

    shapes: np.ndarray  # [N, 4]
    rates: np.ndarray  # [N, 4] change of the shapes per second
    variance: np.ndarray  # [N, 4] of the shapes
    covariance: np.ndarray  # [N, 4] of shape and rate
    rate_variance: np.ndarray  # [N, 4]
    scores: np.ndarray  # [N, classes] a running mean
    scored: np.ndarray  # frames in that mean
    colours: np.ndarray  # [N, features] a running mean; NaN until seen in a picture
    ids: np.ndarray  # 0 while the track is tentative
    evidence: np.ndarray  # that a tentative track is a real object
    unseen: np.ndarray  # seconds since the last match
    hits: np.ndarray  # frames in which it was matched
    misses: np.ndarray  # frames since the last match

    @classmethod
    def start(cls, boxes: Measurements) -> TrackTable:
        count = len(boxes.shapes)
        rate_variance = np.full((count, 4), GROWTH**2)
        rate_variance[:, :2] = INITIAL_SPEED**2 * np.exp(boxes.shapes[:, 2:3] + boxes.shapes[:, 3:])
        return cls(
            shapes=boxes.shapes,
            rates=np.zeros((count, 4)),
            variance=boxes.variance,
            covariance=np.zeros((count, 4)),
            rate_variance=rate_variance,
            scores=boxes.scores,
            scored=np.ones(count, np.float32),
            colours=boxes.colours,
            ids=np.zeros(count, np.int64),
            evidence=np.zeros(count),
            unseen=np.zeros(count),
            hits=np.ones(count, np.int64),
            misses=np.zeros(count, np.int64),
        )

    @classmethod
    def empty(cls, classes: int) -> TrackTable:
        return cls.start(Measurements.of(Detections.empty(classes), None, np.ones(2)))

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: np.ndarray) -> TrackTable:
        return TrackTable(*(column.take(rows, 0) for column in vars(self).values()))

    def __add__(self, other: TrackTable) -> TrackTable:
        return TrackTable(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    def predict(self, seconds: float) -> None:
        """The Kalman prediction: moves each track by its own motion."""
        area = np.exp(self.shapes[:, 2] + self.shapes[:, 3])
        q, w = np.full((len(self), 4), GROWTH**2), np.full((len(self), 4), SIZE_WANDER**2)
        q[:, 0] = q[:, 1] = ACCELERATION**2 * area + MANOEUVRE**2 * np.abs(centres(self.rates)) ** 2
        w[:, 0] = w[:, 1] = WANDER**2 * area
        tau = np.array([SPEED_MEMORY, SPEED_MEMORY, GROWTH_MEMORY, GROWTH_MEMORY])
        d = np.exp(-seconds / tau)
        t = tau * (1 - d)
        self.shapes += t * self.rates  # x = F x
        self.rates *= d
        fp01 = self.covariance + t * self.rate_variance  # the upper right element of F P
        self.variance += t * (self.covariance + fp01) + (w + q * t**2 / 3) * seconds  # P = F P Fᵀ + Q
        self.covariance = d * (fp01 + q * t * seconds / 2)
        self.rate_variance = d**2 * self.rate_variance + q * t
        self.unseen += seconds

    def follow_camera(self, shift: np.ndarray, stretch: np.ndarray, variance: np.ndarray) -> None:
        """Moves each track as the ground under it moved: by `shift`, turned and scaled by `1 + stretch` (complex)."""
        self.shapes[:, 0] += shift.real
        self.shapes[:, 1] += shift.imag
        zoom = np.abs(1 + stretch) + 1e-12
        self.shapes[:, 2:] += np.log(zoom.clip(0.5, 2))[:, None]
        velocity = centres(self.rates) * (1 + stretch) / zoom
        self.rates[:, 0], self.rates[:, 1] = velocity.real, velocity.imag
        self.variance[:, :2] += (variance + PARALLAX**2 * np.abs(shift) ** 2)[:, None]

    def rescale(self, factors: np.ndarray) -> None:
        """Changes to the pixels of a frame that is `factors` times as wide and as high."""
        self.shapes[:, :2] *= factors
        self.shapes[:, 2:] += np.log(factors)
        self.rates[:, :2] *= factors
        for moment in (self.variance, self.covariance, self.rate_variance):
            moment[:, :2] *= factors**2

    def allow_for_jump(self, rows: np.ndarray, shapes: np.ndarray) -> None:
        """Lets the filters of `rows` take the jump to `shapes` as a new velocity."""
        jump = np.abs(centres(shapes - self.shapes[rows]))[:, None] ** 2
        seconds = self.unseen[rows, None]
        self.variance[rows, :2] += jump
        self.covariance[rows, :2] += jump / seconds
        self.rate_variance[rows, :2] += jump / seconds**2

    def correct(self, rows: np.ndarray, predicted: np.ndarray, measured: np.ndarray, r: np.ndarray) -> None:
        """The Kalman correction of the `predicted` shapes of `rows`, by `measured` ones whose variance is `r`."""
        variance, covariance = self.variance[rows], self.covariance[rows]
        s = variance + r
        innovation_over_s = (measured - predicted) / s
        self.shapes[rows] = predicted + variance * innovation_over_s  # x = x + K y, with K = [variance, covariance] / S
        self.rates[rows] += covariance * innovation_over_s
        self.variance[rows] = variance * r / s  # P = (I - K H) P
        self.covariance[rows] = covariance * r / s
        self.rate_variance[rows] -= covariance**2 / s
        self.hits[rows] += 1
        self.misses += 1
        self.misses[rows] = self.unseen[rows] = 0

    def average_colours(self, rows: np.ndarray, colours: np.ndarray, confidence: np.ndarray) -> None:
        """Takes this frame's colours into the running means of `rows`."""
        known, rate = self.colours[rows], np.maximum(COLOUR_RATE * confidence, 1 / self.hits[rows]).astype(np.float32)
        mixed = known + (colours - known) * rate[:, None]
        self.colours[rows] = np.where(np.isnan(mixed), np.fmax(known, colours), mixed)  # fmax takes the known one

    def average_scores(self, rows: np.ndarray, scores: np.ndarray | float) -> None:
        """Takes this frame's scores into the running means of `rows`."""
        self.scored[rows] = frames = np.minimum(self.scored[rows] + 1, SCORE_FRAMES)
        self.scores[rows] += (scores - self.scores[rows]) / frames[:, None]
