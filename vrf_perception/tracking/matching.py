"""Assigns boxes to tracks by likelihood, which needs no overlap between them."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from vrf_perception.tracking.table import TrackTable, measurement_variance

GATE, LEEWAY = 3.0, 1.5  # a pair is not considered beyond this Mahalanobis distance, plus this many box sizes
FREEDOM = 5.0  # degrees of freedom of the Student's t that innovations follow: a detector's errors have heavy tails
NEW_OBJECTS = 0.37  # expected in a frame, for each unit of log width and log height; a match must be likelier
CLASS_COST = 2.0  # log odds lost by a pair whose scores have no class in common
# A jump is the motion of an object far faster than its size suggests, which its Kalman filter does not expect.
JUMP_SPEED = 0.2  # view diagonals a second
JUMP_SECONDS = 0.15  # over longer steps a jump cannot be told from another object
JUMP_CHANCE = 0.03  # for a new track; it falls as the track ages


class Matches(NamedTuple):
    rows: np.ndarray  # of the tracks
    columns: np.ndarray  # of the boxes
    odds: np.ndarray  # log odds against the box being a new object
    jumped: np.ndarray  # whether the object moved as its filter did not expect


def match(tracks: TrackTable, shapes: np.ndarray, scores: np.ndarray, view: np.ndarray) -> Matches:
    """The most likely pairs, each track and each box in one at most."""
    variance = tracks.variance + measurement_variance(tracks.shapes)
    # Gate: keep the pairs that are near enough, by the innovation's variance S or by a jump's.
    spread = np.maximum(variance[:, 0], variance[:, 1])
    jump = spread + (JUMP_SPEED * np.hypot(*view) * np.minimum(tracks.unseen, JUMP_SECONDS)) ** 2 * (tracks.misses <= 1)
    distances = cdist(tracks.shapes[:, :2], shapes[:, :2], "sqeuclidean")
    leeway = LEEWAY**2 * np.exp(tracks.shapes[:, 2] + tracks.shapes[:, 3])
    near = np.flatnonzero(distances < (GATE**2 * jump + leeway)[:, None])
    rows, columns = np.divmod(near, max(len(shapes), 1))

    # The likelihood ratio of each pair against a new object, from squared Mahalanobis distances of place and size.
    errors = (shapes.take(columns, 0) - tracks.shapes.take(rows, 0)) ** 2 / variance.take(rows, 0)
    usual = _density(errors[:, 0] + errors[:, 1], np.sqrt(variance[:, 0] * variance[:, 1])[rows])
    jumping = (JUMP_CHANCE / tracks.hits**2)[rows] * _density(distances.take(near) / jump[rows], jump[rows])
    alike = _density(errors[:, 2] + errors[:, 3], np.sqrt(variance[:, 2] * variance[:, 3])[rows])
    present = -np.logaddexp(0, -tracks.existence_log_odds) - np.log1p(tracks.misses)
    odds = np.log((usual + jumping) * alike * (scores.max(1) * view.prod() / NEW_OBJECTS)[columns] + 1e-300)
    odds += present[rows]

    likely = np.flatnonzero(odds > 0)
    agreement = np.einsum("ij,ij->i", _unit(tracks.scores)[rows[likely]], _unit(scores)[columns[likely]])
    odds[likely] -= CLASS_COST * (1 - agreement)
    likely = likely[odds[likely] > 0]
    chosen = likely[_assign(rows[likely], columns[likely], odds[likely])]
    return Matches(rows[chosen], columns[chosen], odds[chosen], jumping[chosen] > usual[chosen])


def _density(squared_error: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Student's t over a plane; `squared_error` is the squared Mahalanobis distance."""
    return (1 + squared_error / FREEDOM) ** (-FREEDOM / 2 - 1) / (2 * np.pi * variance)


def _unit(scores: np.ndarray) -> np.ndarray:
    return scores / np.sqrt(np.einsum("ij,ij->i", scores, scores) + 1e-12)[:, None]


def _assign(rows: np.ndarray, columns: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Which pairs to take for the greatest total gain, with each row and column used once at most."""
    chosen = (np.bincount(rows)[rows] == 1) & (np.bincount(columns)[columns] == 1)
    contested = np.flatnonzero(~chosen)
    if len(contested):
        row, column = (np.cumsum(np.bincount(side) > 0)[side] - 1 for side in (rows[contested], columns[contested]))
        matrix = np.zeros((row.max() + 1, column.max() + 1))
        matrix[row, column] = -gains[contested]
        best_rows, best_columns = linear_sum_assignment(matrix)
        partner = np.full(len(matrix), -1)
        partner[best_rows] = best_columns
        chosen[contested] = partner[row] == column
    return chosen
