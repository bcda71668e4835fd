"""Assigns boxes to tracks by likelihood, which needs no overlap between them."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from vrf_perception.detections import best_scores
from vrf_perception.media import appearance
from vrf_perception.tracking.table import Measurements, TrackTable, to_boxes, to_shapes

GATE, LEEWAY = 3.0, 1.5  # a pair is not considered beyond this Mahalanobis distance, plus this many box sizes
# A match must be likelier than the box being new or false. Both are counts a frame, per unit of log width and height.
NEW_OBJECTS = 0.005  # for each object in view, so a lost track is sought further afield in an empty scene
FALSE_BOXES = 0.2  # at a score of 0.5; the count goes with the square of the odds against the score
CLASS_COST = 3.0  # log odds lost by a pair whose scores have no class in common
PRIORITY = 15.0  # log odds, times both scores, that give a confirmed track the best box of its object, not a duplicate
# A jump is the motion of an object far faster than its size suggests, which its Kalman filter does not expect.
JUMP_SPEED = 0.2  # view diagonals a second
JUMP_SECONDS = 0.15  # over longer steps a jump cannot be told from another object
JUMP_CHANCE = 0.01  # for a new track; it falls as the track ages


class Matches(NamedTuple):
    rows: np.ndarray  # of the tracks
    columns: np.ndarray  # of the boxes
    predicted: np.ndarray  # [N, 4] the tracks' shapes, and
    measured: np.ndarray  # [N, 4] the boxes', both extended where the frame's edge cuts the box
    jumped: np.ndarray  # whether the object moved as its filter did not expect


def match(tracks: TrackTable, boxes: Measurements, view: np.ndarray, objects: float, existence: np.ndarray) -> Matches:
    """The most likely pairs, each track and each box in one at most.

    Args:
        view: the frame's width and height.
        objects: how many the frame is expected to hold.
        existence: [tracks] the probability that each is real.
    """
    # Gate: keep the pairs that are near enough, by the track's variance or by a jump's.
    spread = np.maximum(tracks.variance[:, 0], tracks.variance[:, 1])
    jump = spread + (JUMP_SPEED * np.hypot(*view) * np.minimum(tracks.unseen, JUMP_SECONDS)) ** 2 * (tracks.misses <= 1)
    leeway = LEEWAY**2 * np.exp(tracks.shapes[:, 2] + tracks.shapes[:, 3])
    rows, columns = _within(tracks.shapes[:, :2], GATE**2 * jump + leeway, boxes.shapes[:, :2])

    # The likelihood of each pair, from the squared Mahalanobis distances of its place and of its size.
    predicted, measured = tracks.shapes.take(rows, 0), boxes.shapes.take(columns, 0)
    distances = (measured[:, 0] - predicted[:, 0]) ** 2 + (measured[:, 1] - predicted[:, 1]) ** 2
    _extend_past_edge(predicted, measured, boxes.cut.take(columns, 0))
    s = tracks.variance.take(rows, 0) + boxes.variance.take(columns, 0)
    errors = (measured - predicted) ** 2 / s
    usual = _density(errors[:, 0] + errors[:, 1], np.sqrt(s[:, 0] * s[:, 1]))
    jumping = (JUMP_CHANCE / tracks.hits**2)[rows] * _density(distances / jump[rows], jump[rows])
    alike = _density(errors[:, 2] + errors[:, 3], np.sqrt(s[:, 2] * s[:, 3]))

    # Its log odds against a new or false box, given how likely the track is to be detected, its class and its colours.
    track_score = best_scores(tracks.scores)
    detectable = existence * track_score * tracks.hits / (tracks.hits + tracks.misses)
    odds_against = (1 - boxes.confidence) / (boxes.confidence + 1e-3)
    unrelated = (NEW_OBJECTS * max(objects, 1) + FALSE_BOXES * odds_against**2) / view.prod()
    odds = (usual + jumping) * alike * detectable[rows] / unrelated[columns]
    likely = np.flatnonzero(odds > 1)
    rows, columns, odds = rows[likely], columns[likely], np.log(odds[likely])
    odds -= CLASS_COST * (
        1 - np.einsum("ij,ij->i", _unit(tracks.scores).take(rows, 0), _unit(boxes.scores).take(columns, 0))
    )
    odds += appearance.log_likelihood_ratio(tracks.colours.take(rows, 0), boxes.colours.take(columns, 0))

    gains = odds + PRIORITY * (track_score * (tracks.ids > 0))[rows] * boxes.confidence[columns]
    kept = np.flatnonzero(odds > 0)
    chosen = kept[_assign(rows[kept], columns[kept], gains[kept])]
    pairs = likely[chosen]
    return Matches(rows[chosen], columns[chosen], predicted[pairs], measured[pairs], jumping[pairs] > usual[pairs])


def _within(centres: np.ndarray, squared_radii: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows of each circle and each point inside it. |c - p|² < r² is tested as one product of matrices."""
    circles = np.array(
        [*-2 * centres.T, np.ones(len(centres)), np.einsum("ij,ij->i", centres, centres) - squared_radii]
    )
    lifted = np.array([*points.T, np.einsum("ij,ij->i", points, points), np.ones(len(points))])
    return np.divmod(np.flatnonzero(circles.T @ lifted < 0), max(len(points), 1))


def _extend_past_edge(predicted: np.ndarray, measured: np.ndarray, cut: np.ndarray) -> None:
    """Where the frame's edge cuts a measured box, moves that side of both shapes to the outer of the two, in place.

    Such a side says nothing about the object, which so keeps its size and its speed as it enters or leaves the view.
    """
    rows = np.flatnonzero(cut[:, 0] | cut[:, 1] | cut[:, 2] | cut[:, 3])
    if len(rows):
        pair = to_boxes(np.concatenate([predicted[rows], measured[rows]])).reshape(2, -1, 4)
        outer = np.where([True, True, False, False], np.minimum(*pair), np.maximum(*pair))
        predicted[rows], measured[rows] = to_shapes(np.where(cut[rows], outer, pair).reshape(-1, 4)).reshape(2, -1, 4)


def _density(squared_error: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Student's t with four degrees of freedom, over a plane: a detector's errors have heavy tails.

    `squared_error` is the squared Mahalanobis distance.
    """
    base = 1 + squared_error / 4
    return 1 / (base * base * base * (2 * np.pi * variance))  # a power would take ten times as long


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
