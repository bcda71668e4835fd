"""What is remembered about each track, and its Kalman filter.

A box is a `shape`: centre x, centre y, log width, log height. Each of the four has its own two-state filter. Its rate
is the object's own motion, with the camera's taken out, so a parked car's is zero. Lengths scale with the box, so
little here depends on the resolution.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

CENTRE_NOISE = 0.04  # of a detected box, as a share of its side
SIZE_NOISE = 0.07  # of a log side
PIXEL_NOISE = 0.4
WANDER = 0.08  # sizes per root second; a size is the root of the box's area
SIZE_WANDER = 0.18
INITIAL_SPEED = 1.5  # sizes per second
INITIAL_GROWTH = 0.15  # of a log side, per second
ACCELERATION = 0.3  # sizes per second per root second
MANOEUVRE = 0.3  # the same, as a share of the speed
GROWTH_CHANGE = 0.1
SPEED_MEMORY = 5.0  # seconds
GROWTH_MEMORY = 1.0
PARALLAX = 0.04  # share of the camera's motion that a point may not follow
CUT = 0.5  # share of its motion by which a box at the frame's edge may grow or shrink
VOTES = 20  # the class is the mean of about this many latest frames


def to_shapes(xyxy: np.ndarray) -> np.ndarray:
    xyxy = xyxy.astype(np.float64)
    return np.hstack([(xyxy[:, :2] + xyxy[:, 2:]) / 2, np.log(np.maximum(xyxy[:, 2:] - xyxy[:, :2], 1))])


def to_boxes(shapes: np.ndarray) -> np.ndarray:
    half = np.exp(shapes[:, 2:]) / 2
    return np.hstack([shapes[:, :2] - half, shapes[:, :2] + half])


def centres(shapes: np.ndarray) -> np.ndarray:
    """[N] x + iy."""
    return shapes[:, 0] + 1j * shapes[:, 1]


def detection_variance(shapes: np.ndarray) -> np.ndarray:
    """[N, 4] how far a detector's box is expected to be from the true one."""
    sides = np.exp(2 * shapes[:, 2:])
    return np.hstack([CENTRE_NOISE**2 * sides + PIXEL_NOISE**2, SIZE_NOISE**2 + 4 * PIXEL_NOISE**2 / sides])


@dataclass(eq=False)
class TrackTable:
    """One row a track."""

    shapes: np.ndarray  # [N, 4]
    rates: np.ndarray  # [N, 4] per second
    variance: np.ndarray  # [N, 4] of the shapes
    covariance: np.ndarray  # [N, 4] of shape and rate
    rate_variance: np.ndarray  # [N, 4]
    scores: np.ndarray  # [N, classes]
    ids: np.ndarray  # 0 until first reported
    unseen: np.ndarray  # seconds since the last match
    hits: np.ndarray
    misses: np.ndarray  # since the last match
    belief: np.ndarray  # log odds that the object is real

    @classmethod
    def start(cls, shapes: np.ndarray, scores: np.ndarray, belief: np.ndarray) -> TrackTable:
        count = len(shapes)
        rate_variance = np.full((count, 4), INITIAL_GROWTH**2)
        rate_variance[:, :2] = INITIAL_SPEED**2 * np.exp(shapes[:, 2:3] + shapes[:, 3:])
        return cls(
            shapes=shapes,
            rates=np.zeros((count, 4)),
            variance=detection_variance(shapes),
            covariance=np.zeros((count, 4)),
            rate_variance=rate_variance,
            scores=scores,
            ids=np.zeros(count, np.int64),
            unseen=np.zeros(count),
            hits=np.ones(count, np.int64),
            misses=np.zeros(count, np.int64),
            belief=belief,
        )

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: np.ndarray) -> TrackTable:
        return TrackTable(*(column.take(rows, 0) for column in vars(self).values()))

    def __add__(self, other: TrackTable) -> TrackTable:
        return TrackTable(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    def predict(self, seconds: float) -> None:
        """Moves each track by its own motion."""
        area = np.exp(self.shapes[:, 2] + self.shapes[:, 3])
        change, wander = np.full((len(self), 4), GROWTH_CHANGE**2), np.full((len(self), 4), SIZE_WANDER**2)
        change[:, 0] = change[:, 1] = ACCELERATION**2 * area + MANOEUVRE**2 * np.abs(centres(self.rates)) ** 2
        wander[:, 0] = wander[:, 1] = WANDER**2 * area
        memory = np.array([SPEED_MEMORY, SPEED_MEMORY, GROWTH_MEMORY, GROWTH_MEMORY])
        kept = np.exp(-seconds / memory)
        travel = memory * (1 - kept)
        carried = self.covariance + travel * self.rate_variance
        self.shapes += travel * self.rates
        self.rates *= kept
        self.variance += travel * (self.covariance + carried) + (wander + change * travel**2 / 3) * seconds
        self.covariance = kept * (carried + change * travel * seconds / 2)
        self.rate_variance = kept**2 * self.rate_variance + change * travel
        self.unseen += seconds

    def follow_camera(self, shift: np.ndarray, stretch: np.ndarray, variance: np.ndarray) -> None:
        """Moves each track as the ground under it moved: by `shift`, turned and scaled by `1 + stretch` (complex)."""
        self.shapes[:, 0] += shift.real
        self.shapes[:, 1] += shift.imag
        self.shapes[:, 2:] += np.log(np.abs(1 + stretch).clip(0.5, 2))[:, None]
        velocity = centres(self.rates) * np.exp(1j * np.angle(1 + stretch))
        self.rates[:, 0], self.rates[:, 1] = velocity.real, velocity.imag
        self.variance[:, :2] += (variance + PARALLAX**2 * np.abs(shift) ** 2)[:, None]

    def allow_for_cut(self, cut: np.ndarray, motion: np.ndarray) -> None:
        """A box that the frame's edge cuts ([N, 2], by axis) changes size as it moves ([N, 2] pixels)."""
        change = (CUT * cut * motion) ** 2
        self.variance[:, :2] += change / 4
        self.variance[:, 2:] += np.minimum(change * np.exp(-2 * self.shapes[:, 2:]), 0.5)

    def allow_for_dart(self, rows: np.ndarray, shapes: np.ndarray) -> None:
        """Lets the filters of `rows` take the jump to `shapes` as a new velocity."""
        jump = np.abs(centres(shapes - self.shapes[rows]))[:, None] ** 2
        seconds = self.unseen[rows, None]
        self.variance[rows, :2] += jump
        self.covariance[rows, :2] += jump / seconds
        self.rate_variance[rows, :2] += jump / seconds**2

    def correct(self, rows: np.ndarray, shapes: np.ndarray, scores: np.ndarray) -> None:
        """Folds in the detections that were matched to `rows`."""
        variance, covariance = self.variance[rows], self.covariance[rows]
        noise = detection_variance(shapes)
        total = variance + noise
        surprise = (shapes - self.shapes[rows]) / total
        self.shapes[rows] += variance * surprise
        self.rates[rows] += covariance * surprise
        self.variance[rows] = variance * noise / total
        self.covariance[rows] = covariance * noise / total
        self.rate_variance[rows] -= covariance**2 / total
        self.hits[rows] += 1
        self.scores[rows] += (scores - self.scores[rows]) / np.minimum(self.hits[rows], VOTES)[:, None]
        self.misses += 1
        self.misses[rows] = self.unseen[rows] = 0
