"""Finds the camera's motion from boxes alone, where no picture shows it, before any box is matched to a track.

Each pairing of a track with a box of its size proposes a shift. The true pairings agree with their neighbours, so the
proposal with the most support seeds a fit of the whole field, which is refined with soft matches.
"""

from dataclasses import dataclass

import numpy as np

from vrf_perception.tracking.camera_motion import CameraMotion, Warp
from vrf_perception.tracking.table import TrackTable, centres, measurement_variance

ANCHORS = 32  # tracks that take part; more cost time and add little to a fit of five terms
CANDIDATES = 4  # boxes tried for each anchor
SEEN_ODDS = 3.0  # odds that an anchor is detected again
SIZE_SPREAD = 0.5  # standard deviation of log sides among unrelated boxes
SEEDS = 12  # anchors whose pairings may seed the fit; one true pairing is enough
ROUNDS = 3  # of expectation-maximisation
# A wider search runs when the camera has moved as nothing predicted.
EXPLAINED = 0.6  # it runs when the fit explains less than this share of the anchors
SEARCH_CANDIDATES = 24  # boxes that it tries for each anchor
SEARCH_WIDENING = 25.0  # multiplies the expected motion's variance
SEARCH_TURNS = np.arange(-45, 46, 3)  # degrees
CELLS = 64  # across the pans that are searched, which reach one view radius each way
SEARCH_COST = 4.0  # log odds by which it must win, since a wide search finds agreement by chance too


@dataclass(frozen=True, eq=False)
class _Pairings:
    """Anchors along the first axis, their candidate boxes along the second."""

    basis: np.ndarray  # [A, 5]
    noise: np.ndarray  # [A] variance of a true pairing's shift along each axis
    shifts: np.ndarray  # [A, K] complex
    odds: np.ndarray  # [A, K] times the density of the shift gives the odds that the pairing is true


def register(tracks: TrackTable, shapes: np.ndarray, camera: CameraMotion, expected: Warp) -> Warp:
    """The motion that best carries the tracks onto the boxes `shapes`. It may be far from `expected`."""
    anchors = _choose_anchors(tracks)
    if not len(anchors) or not len(shapes):
        return expected
    known = tracks.shapes[anchors]
    variance = tracks.variance[anchors] + measurement_variance(known, tracks.scores[anchors].max(1).clip(0, 1))
    misfit = sum((shapes[:, side] - known[:, side, None]) ** 2 / variance[:, side, None] for side in (2, 3))
    alike = SIZE_SPREAD**2 / np.sqrt(variance[:, 2:3] * variance[:, 3:]) / (1 + misfit / 6) ** 4
    everything = _Pairings(
        basis=camera.basis(centres(known)),
        noise=variance[:, :2].mean(1),
        shifts=centres(shapes) - centres(known)[:, None],
        odds=SEEN_ODDS * alike * camera.view.prod() / len(shapes),
    )
    warp, support, explained = _fit(everything, expected, CANDIDATES)
    enough = min(len(anchors), len(shapes))
    camera.unexplained = camera.unexplained + 1 if explained < EXPLAINED * enough and enough >= 3 else 0
    if camera.unexplained.bit_count() == 1:  # the search is slow, so one that keeps failing is tried ever more rarely
        for guess in (Warp(expected.terms, expected.covariance * SEARCH_WIDENING), _vote(everything, camera, expected)):
            other, other_support, _ = _fit(everything, guess, SEARCH_CANDIDATES)
            if other_support > support + SEARCH_COST:
                warp, support = other, other_support
    return warp


def _choose_anchors(tracks: TrackTable) -> np.ndarray:
    """Tracks seen just now, the confirmed ones first."""
    recent = np.flatnonzero(tracks.misses <= tracks.misses.min(initial=1 << 30) + 1)
    if len(recent) <= ANCHORS:
        return recent
    pool = recent[tracks.ids[recent] > 0]
    pool = pool if len(pool) >= ANCHORS else recent[np.argsort(-tracks.scores[recent].max(1))[:ANCHORS]]
    return pool[np.arange(ANCHORS) * len(pool) // ANCHORS]


def _vote(pairs: _Pairings, camera: CameraMotion, expected: Warp) -> Warp:
    """The turn and pan on which most pairings agree, by a Hough transform, for a camera that has swung round."""
    anchor, box = np.nonzero(pairs.odds > pairs.odds.max(1, keepdims=True) / 4)
    weights = 1 / np.sqrt(np.bincount(anchor)[anchor])
    turns = np.exp(1j * np.radians(SEARCH_TURNS)) - 1
    innovations = (pairs.shifts[anchor, box] - expected.shift(pairs.basis)[anchor]) / camera.radius
    pans = (innovations - turns[:, None] * pairs.basis[anchor, 1]).astype(np.complex64).view(np.float32)  # x, y, x, ...
    cells = ((pans + 1) * (CELLS / 2)).clip(-1, CELLS).astype(np.intp) + 1  # the outermost cells collect the rest
    side = CELLS + 2
    index = (np.arange(len(turns))[:, None] * side + cells[:, ::2]) * side + cells[:, 1::2]
    votes: np.ndarray = np.bincount(index.ravel(), np.tile(weights, len(turns)), len(turns) * side**2)
    votes = votes.reshape(-1, side, side)
    votes = votes[:, 2:-2] + votes[:, 3:-1]
    votes = votes[..., 2:-2] + votes[..., 3:-1]
    turn, x, y = np.unravel_index(votes.argmax(), votes.shape)
    change = np.array([complex(x + 2, y + 2) * 2 / CELLS - 1 - 1j, turns[turn], 0, 0, 0]) * camera.radius
    doubt = np.diag(np.array([1, 1, 0, 0, 0]) * (camera.radius / CELLS) ** 2)
    return Warp(expected.terms + change, expected.covariance + doubt)


def _squared(offsets: np.ndarray) -> np.ndarray:
    return offsets.real**2 + offsets.imag**2


def _bell(offsets: np.ndarray, variance: np.ndarray) -> np.ndarray:
    return np.exp(-np.minimum(_squared(offsets) / (2 * variance), 40)) / (2 * np.pi * variance)


def _fit(pairs: _Pairings, prior: Warp, candidates: int) -> tuple[Warp, float, float]:
    """The fitted motion, its log odds, and how many anchors it explains."""
    basis, noise = pairs.basis, pairs.noise
    spread = (prior.variance(basis) + noise)[:, None]
    innovations = _squared(pairs.shifts - prior.shift(basis)[:, None]) / spread
    plausible = pairs.odds / (spread * 2 * np.pi * (1 + innovations / 2) ** 2)  # Student's t: cameras jerk
    best = (
        np.arange(len(basis))[:, None],
        np.argpartition(-plausible, min(candidates, plausible.shape[1]) - 1)[:, :candidates],
    )
    pairs = _Pairings(basis, noise, pairs.shifts[best], pairs.odds[best])
    seed = _seed(pairs, prior, plausible[best], np.maximum((2 + innovations[best]) / 4, 1))
    if seed is None:
        return prior, 0.0, 0.0

    likelihood, prior = seed
    for _ in range(ROUNDS):
        total = likelihood.sum(1) + 1e-300
        mean = (likelihood * pairs.shifts).sum(1) / total
        scatter = (likelihood * _squared(pairs.shifts - mean[:, None])).sum(1) / total / 2
        warp = prior.given(basis, mean, total / (1 + total) / (noise + scatter))
        offsets = pairs.shifts - warp.shift(basis)[:, None]
        likelihood = pairs.odds * _bell(offsets, (noise + warp.variance(basis))[:, None])
    total = likelihood.sum(1)
    return warp, float(np.log1p(total).sum()), float((total / (1 + total)).sum())


def _seed(pairs: _Pairings, prior: Warp, plausible: np.ndarray, jerk: np.ndarray) -> tuple[np.ndarray, Warp] | None:
    """Each pairing's odds if the best-supported one is true, and the prior widened to suit; None if none is likely.

    `jerk` [A, K] is how many times the prior's variance each pairing would imply.
    """
    count = min(len(pairs.basis), SEEDS)
    seeds = np.arange(count) * len(pairs.basis) // count
    apart = pairs.basis - pairs.basis[seeds, None]
    drift = prior.variance(apart.reshape(-1, apart.shape[2])).reshape(count, 1, -1)  # between seed and anchor
    tolerance = (pairs.noise + pairs.noise[seeds, None])[:, None] + jerk[seeds, :, None] * drift
    residuals = pairs.shifts - prior.shift(pairs.basis)[:, None]
    support = pairs.odds * _bell(residuals - residuals[seeds, :, None, None], tolerance[..., None])  # [S, K, A, K]
    support[np.arange(count), :, seeds] = 0
    votes = np.log1p(support.sum(3)).sum(2) + np.log(plausible[seeds] + 1e-300)
    seed, box = np.unravel_index(votes.argmax(), votes.shape)
    if votes[seed, box] < 0:
        return None
    support[seed, box, seeds[seed], box] = 10
    return support[seed, box], Warp(prior.terms, prior.covariance * jerk[seeds[seed], box])
