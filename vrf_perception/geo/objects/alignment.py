"""Pairs what a camera sees now with the objects that are stored, after aligning the two.

Most of a position's error is shared by the whole frame, and can be twice the distance between parked cars. So the shift
between the two patterns is found first, by a Hough vote of all possible pairs. The best shifts are scored by a
log-likelihood ratio against "all of these are new":

    score = Σ pairs (gain - residual² / 2σ²) - the mean over those pairs of the shift's cost - Σ stored objects missed

A pair's gain includes the likeness of its sizes and its colours. In a full car park, only they tell the bays apart.
The winner is refined to a similarity transform, and the Hungarian method makes the pairs. Stored objects of
another pass may need another shift, which a further round finds. Points are complex numbers,
east + i north, and a covariance is its three numbers (xx, xy, yy).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial import cKDTree

from vrf_perception.geo.objects.colours import likeness

NEIGHBOURS = 16  # stored objects considered for each sighting: in a full car park, those within 8 m
GATE = 3.5  # the largest Mahalanobis distance of a pair before aligning
PASS_DRIFT = 2.5  # m: the standard deviation between two passes, beyond what poses state, as GNSS errors wander
DRIFT_SECONDS = 5.0  # the errors of two tracked frames are independent after this long
LEAST_DRIFT = 0.15  # the share of their variance by which even successive frames differ
PLACE_ERROR = (0.3, 0.05)  # m, and a share of its size: how far an object's centre is off once frames are aligned
CUT_ERROR = 0.25  # the same as a share of its size, if the frame's edge has cut every box of it
UNSHARED = 0.2  # the share of a position's standard deviation that no shift removes
SIZE_RATIO_ERROR = 0.3  # of the logarithm of two sizes of one object, as its box depends on its heading
SPARSEST = 1 / 5000  # new objects a square metre for each of their family in view, where no stored ones suggest more
BUSY = 8  # objects in view beyond which that grows no further, as a frame with more also shows more ground
MISS_COST = 2.5  # log odds against a shift, for each sure object that it puts in view without a partner
SAME_SHIFT_BONUS = 2.0  # log odds for the neighbouring frame's shift, which decides between the bays of a regular row
VOTE_CELL = 1.5  # m; about the spread of the true pairs' shifts, and under the width of a parking bay
SHIFTS = 6  # the number of the vote's peaks that are scored
SIMILARITY_ERROR = 0.05  # the prior standard deviation of the rotation in radians, and of the scale
ROUNDS = 3  # a frame may overlap several earlier passes, each with a shift of its own
ALIGNED_SHARE = 0.25  # of a frame's objects that must pair up before their shift is applied to the others
UNLIKE_SHARE = 0.1  # of its gain that a pair of unlike colours keeps once the shift is known, as a tree may hide one
FAMILY_DISTANCE = 1e6  # m along a third axis, which keeps families apart in the search for neighbours


class Pattern(NamedTuple):
    """Objects, one row each.

    Attributes:
        place: the best estimate of where each is.
        layout: where it is relative to its neighbours, which is more exact.
        epoch: layouts of one epoch share their error.
        whole: whether any of its boxes was whole.
        first_frame: when it was first seen. A partner must be older.
        last_frame: when the camera that is being aligned last saw it. Two things in one frame are two objects.
    """

    place: np.ndarray
    covariance: np.ndarray
    layout: np.ndarray
    epoch: np.ndarray
    family: np.ndarray
    size: np.ndarray
    whole: np.ndarray
    score: np.ndarray
    colours: np.ndarray
    stamp: np.ndarray
    first_frame: np.ndarray
    last_frame: np.ndarray


class _Pairs(NamedTuple):
    """[seen, NEIGHBOURS] each. `gain` is -inf for a pair that cannot be."""

    stored: np.ndarray
    shift: np.ndarray
    precision: np.ndarray  # 1 / σ²
    gain: np.ndarray
    shift_cost: np.ndarray
    likeness: np.ndarray  # the part of `gain` that is due to colour


class _Claims(NamedTuple):
    """[shifts, seen] each: the best pair of each sighting under each shift."""

    stored: np.ndarray
    gain: np.ndarray
    cost: np.ndarray


def align(
    seen: Pattern, stored: Pattern, in_view: Callable[[np.ndarray], np.ndarray], usual_shift: complex | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """The row of `stored` for each of `seen`, or -1; and where all of `seen` are in the layout, if enough pair up.

    Args:
        in_view: says which of the stored objects the frame should show, if they are at the given places [..., stored].
        usual_shift: that of the frame before, or after.
    """
    pairs = _possible_pairs(seen, stored)
    epochs, epoch = np.unique(stored.epoch, return_inverse=True)
    partners, layout, waiting = np.full(len(seen.place), -1), None, np.ones(len(epochs), bool)
    miss_costs = MISS_COST * stored.score
    unpaired, known = np.bincount(epoch, in_view(stored.place) * miss_costs), usual_shift
    for turn in range(ROUNDS):
        gain = np.where((partners < 0)[:, None] & waiting[epoch[pairs.stored]], pairs.gain, -np.inf)
        if not (gain > 0).any():
            break
        pairs = pairs._replace(gain=gain)
        shifts = _vote(pairs, epoch[pairs.stored], known)
        claims = _claims(pairs, shifts, len(epoch))
        claimed = epoch[claims.stored]
        gains, costs = (_sums(claimed, each, len(epochs)) for each in (claims.gain, claims.gain * claims.cost))
        missed = in_view(stored.layout - shifts[:, None]) & (_sums(claims.stored, claims.gain, len(epoch)) == 0)
        fits = gains - _sums(epoch, missed * miss_costs, len(epochs)) + unpaired  # [shifts, epochs]

        # Together, the epochs pay for a shift once. After the first round, the known shift has been paid for.
        cost = np.column_stack([costs, costs.sum(1)]) / np.maximum(np.column_stack([gains, gains.sum(1)]), 1e-9)
        if known is not None:
            is_known = np.abs(shifts - known) < VOTE_CELL / 2
            cost[is_known] -= cost[is_known] if turn else SAME_SHIFT_BONUS
        together = np.where(gains.any(1), np.maximum(fits, 0).sum(1) - cost[:, -1], 0)
        if together[best := together.argmax()] <= 0:
            break

        # An epoch takes a shift of its own if that fits better, even without the sightings that others explain.
        taken = np.minimum(claims.gain, claims.gain[best]) * (claimed != claimed[best])
        alone = np.where(gains > 0, fits - cost[:, :-1] - _sums(claimed, taken, len(epochs)), -np.inf)
        least_fit, main = np.maximum(alone.max(0), 0), np.where(gains[best] > 0, fits[best], -np.inf).argmax()
        best = best if fits[best, main] >= least_fit[main] else alone[:, main].argmax()
        agree = (gains[best] > 0) & (fits[best] >= (least_fit if turn < ROUNDS - 1 else 0))
        agree[main] = True

        agreeing = pairs._replace(gain=np.where(agree[epoch[pairs.stored]], gain, -np.inf))
        shift = _refine(agreeing, seen.place, shifts[best])
        rows, columns = _assign(agreeing, shift)
        partners[rows], known = columns, shifts[best]
        if layout is None and len(rows) >= max(2, ALIGNED_SHARE * len(partners)):
            layout = seen.place + shift
        waiting &= ~agree
    return partners, layout


def reach(covariance: np.ndarray) -> np.ndarray:
    """The farthest, in metres, that a partner with the same covariance can be."""
    return GATE * np.sqrt(2 * eigenvalues(covariance)[1] + PASS_DRIFT**2)


def eigenvalues(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The smaller and the larger."""
    xx, xy, yy = covariance[..., 0], covariance[..., 1], covariance[..., 2]
    mean, half_gap = (xx + yy) / 2, np.hypot((xx - yy) / 2, xy)
    return mean - half_gap, mean + half_gap


def squared_mahalanobis(offset: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    xx, xy, yy, x, y = covariance[..., 0], covariance[..., 1], covariance[..., 2], offset.real, offset.imag
    return (yy * x * x - 2 * xy * x * y + xx * y * y) / (xx * yy - xy * xy)


def _possible_pairs(seen: Pattern, stored: Pattern) -> _Pairs:
    here, there = (np.column_stack([p.place.real, p.place.imag, FAMILY_DISTANCE * p.family]) for p in (seen, stored))
    distance, near = cKDTree(there).query(here, range(1, min(NEIGHBOURS, len(there)) + 1))
    own_error, their_error = (_place_variance(pattern) for pattern in (seen, stored))
    variance = own_error[:, None] + their_error[near]
    apart = np.clip(np.abs(seen.stamp[:, None] - stored.stamp[near]) / DRIFT_SECONDS, LEAST_DRIFT, 1)
    covariance = (seen.covariance[:, None] + stored.covariance[near]) * apart[..., None]
    covariance[..., ::2] += (PASS_DRIFT**2 * apart + variance)[..., None]
    squared = squared_mahalanobis(stored.place[near] - seen.place[:, None], covariance)
    spread = np.sqrt(covariance[..., 0] * covariance[..., 2] - covariance[..., 1] ** 2)
    close = (squared < GATE**2) & (distance < FAMILY_DISTANCE)

    searched = np.pi * np.minimum(GATE**2 * spread.max(1), distance[:, -1] ** 2 if len(there) > NEIGHBOURS else np.inf)
    least_density = SPARSEST * np.minimum(np.bincount(seen.family)[seen.family], BUSY)
    density = np.maximum((close.sum(1) - 1) / np.maximum(searched, 1), least_density)
    size_ratio = np.log(seen.size[:, None] / stored.size[near]) * (seen.whole[:, None] & stored.whole[near])
    gain = (
        -np.log(2 * np.pi * variance * density[:, None])
        - (size_ratio / SIZE_RATIO_ERROR) ** 2 / 2
        + np.log(seen.score[:, None] * stored.score[near] + 0.1) / 2  # false boxes say little about the shift
    )
    possible = close & (np.maximum(stored.first_frame, stored.last_frame)[near] < seen.first_frame[:, None])
    shift_cost = squared / 2 + np.log(spread / variance)
    shift = stored.layout[near] - seen.place[:, None]
    alike = likeness(stored.colours[near], seen.colours[:, None])
    return _Pairs(near, shift, 1 / variance, np.where(possible, gain + alike, -np.inf), shift_cost, alike)


def _place_variance(pattern: Pattern) -> np.ndarray:
    """The smaller eigenvalue leaves out the ground's height, whose error shifts a frame without distorting it."""
    own = PLACE_ERROR[0] + np.where(pattern.whole, PLACE_ERROR[1], CUT_ERROR) * pattern.size
    return own**2 + UNSHARED**2 * eigenvalues(pattern.covariance)[0]


def _vote(pairs: _Pairs, epoch: np.ndarray, known: complex | None) -> np.ndarray:
    """The likeliest shifts, the likeliest of each of the main epochs, and the `known` one.

    A second grid, half a cell aside, catches a peak that the first one splits.
    """
    usable = pairs.gain > 0
    shift, gain, cost, epoch = (np.tile(each[usable], 2) for each in (pairs.shift, pairs.gain, pairs.shift_cost, epoch))
    second = np.arange(len(shift)) >= len(shift) // 2
    scaled = shift / VOTE_CELL + second * (0.5 + 0.5j)
    key = (np.floor(scaled.real) * 2**20 + np.floor(scaled.imag)) * 2 + second
    _, first, cell = np.unique(key * (epoch.max() + 1) + epoch, return_index=True, return_inverse=True)
    votes, east, north, costs = (np.bincount(cell, gain * each) for each in (1, shift.real, shift.imag, cost))
    ranked = np.argsort(costs / votes - votes)
    leaders = np.sort(np.unique(epoch[first[ranked]], return_index=True)[1])
    best = ranked[np.union1d(np.arange(min(SHIFTS, len(ranked))), leaders[:SHIFTS])]
    return np.append((east[best] + 1j * north[best]) / votes[best], [] if known is None else known)


def _sums(groups: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """[shifts, count] the sum of each shift's `values` in each group."""
    cells = groups + count * np.arange(len(values))[:, None]
    return np.bincount(cells.ravel(), values.ravel(), count * len(values)).reshape(-1, count)


def _gains(pairs: _Pairs, shift: np.ndarray) -> np.ndarray:
    residual = pairs.shift - shift
    return pairs.gain - (residual.real**2 + residual.imag**2) * pairs.precision / 2


def _claims(pairs: _Pairs, shifts: np.ndarray, count: int) -> _Claims:
    gains = _gains(pairs, shifts[:, None, None])
    best, rows, which = gains.argmax(2), np.arange(gains.shape[1]), np.arange(len(shifts))[:, None]
    gain, stored = np.maximum(gains[which, rows, best], 0), pairs.stored[rows, best]
    order, winner = gain.argsort(1), np.zeros((len(shifts), count), np.intp)
    winner[which, stored[which, order]] = order  # of several that claim one object, the last one written is the best
    return _Claims(stored, gain * (winner[which, stored] == rows), pairs.shift_cost[rows, best])


def _refine(pairs: _Pairs, places: np.ndarray, shift: complex) -> np.ndarray:
    """[seen] the shift of each, from a similarity transform that is fitted to the pairs by ridge regression."""
    shifts, rows = np.full(len(places), shift), np.arange(len(places))
    for _ in range(2):
        gains = _gains(pairs, shifts[:, None])
        best = gains.argmax(1)
        weight = pairs.precision[rows, best] * np.clip(gains[rows, best], 0, 1)
        if not weight.any():
            break
        found, arm = pairs.shift[rows, best], places - weight @ places / weight.sum()
        slope = weight @ (found * arm.conj()) / (weight @ np.abs(arm) ** 2 + SIMILARITY_ERROR**-2)
        shifts = weight @ found / weight.sum() + slope * arm
    return shifts


def _assign(pairs: _Pairs, shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    gains = _gains(pairs, shifts[:, None])
    gains = np.maximum(gains, UNLIKE_SHARE * (gains - pairs.likeness))
    rows, slots = np.nonzero(gains > 0)
    stored, columns = np.unique(pairs.stored[rows, slots], return_inverse=True)
    table = np.zeros((len(gains), len(stored)))
    table[rows, columns] = gains[rows, slots]
    rows, columns = linear_sum_assignment(table, maximize=True)
    paired = table[rows, columns] > 0
    return rows[paired], stored[columns[paired]]
