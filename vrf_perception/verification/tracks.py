"""The second look in flight: by track, on a thread of its own, and within a share of the time."""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from vrf_perception.tracking import Tracks
from vrf_perception.verification.candidates import crop, is_busy

if TYPE_CHECKING:
    from vrf_perception.verification.verifier import Verifier

TIME_SHARE = 0.03  # of the time, for all cameras together
HIDDEN_BELOW = 0.5  # times the threshold, which is also where an object is no longer listed
MEMORY = 60.0  # seconds for which the verdict on a track outlives its last sighting


@dataclass
class _Verdict:
    """The sum of a track's evidence over its `looks`, and when the track was last there."""

    seen: float
    evidence: float = 0.0
    looks: int = 0


class TrackVerifier:
    """Call it with each frame's tracks. It never waits: a track keeps the detector's score until its first look.

    Args:
        cameras: how many share the time.
    """

    def __init__(self, cameras: int = 1, clock: Callable[[], float] = time.monotonic) -> None:
        self._share, self._clock = TIME_SHARE / cameras, clock
        self._verdicts: dict[int, _Verdict] = {}
        self._thread = ThreadPoolExecutor(1, "verify")  # it starts with the first look
        self._looking: tuple[_Verdict, Future[float]] | None = None
        self._rested_at = 0.0

    def __call__(self, verifier: Verifier, bgr: np.ndarray, tracks: Tracks, threshold: float) -> Tracks:
        """The tracks with verified scores for people, less those that have turned out to be none."""
        self._collect()
        if is_busy(tracks, verifier.columns):  # this saves the look
            return tracks
        rows = np.flatnonzero(np.isin(tracks.class_id, verifier.columns))
        verdicts = self._verdicts_of(tracks.track_id[rows].tolist())
        if self._looking is None and self._clock() >= self._rested_at:
            self._look_at_next(verifier, bgr, tracks[rows], verdicts)

        judged = rows[[verdict.looks > 0 for verdict in verdicts]]
        evidence = np.array([verdict.evidence / verdict.looks for verdict in verdicts if verdict.looks])
        if is_busy(tracks, verifier.columns, tracks.confidence[judged][evidence > 0]):
            return tracks
        verified = verifier.head.scores(evidence, tracks.confidence[judged])
        scores, shown = tracks.scores.copy(), np.ones(len(tracks), bool)
        scores[judged] *= (verified / tracks.confidence[judged])[:, None]
        shown[judged] = verified >= HIDDEN_BELOW * threshold
        return replace(tracks, scores=scores)[shown]

    def _collect(self) -> None:
        """Takes in a look that has ended, and raises what it raised."""
        if self._looking is not None and self._looking[1].done():
            (verdict, look), self._looking = self._looking, None
            verdict.evidence += look.result()
            verdict.looks += 1

    def _verdicts_of(self, identities: list[int]) -> list[_Verdict]:
        now = self._clock()
        for identity in identities:
            self._verdicts.setdefault(identity, _Verdict(now)).seen = now
        self._verdicts = {identity: each for identity, each in self._verdicts.items() if now - each.seen <= MEMORY}
        return [self._verdicts[identity] for identity in identities]

    def _look_at_next(self, verifier: Verifier, bgr: np.ndarray, people: Tracks, verdicts: list[_Verdict]) -> None:
        """The one with the fewest looks goes first, so that new tracks are judged soon and old ones grow surer."""
        if in_view := np.flatnonzero(_in_view(people, bgr)).tolist():
            row = min(in_view, key=lambda row: verdicts[row].looks)
            self._looking = verdicts[row], self._thread.submit(self._look, verifier, crop(bgr, people.xyxy[row]))

    def _look(self, verifier: Verifier, picture: np.ndarray) -> float:
        began = self._clock()
        try:
            return float(verifier.evidence([picture])[0])
        finally:
            self._rested_at = began + (self._clock() - began) / self._share


def _in_view(tracks: Tracks, bgr: np.ndarray) -> np.ndarray:
    """Which tracks were detected in this frame, and have their centre in it."""
    centres = (tracks.xyxy[:, :2] + tracks.xyxy[:, 2:]) / 2
    return tracks.detected & ((centres >= 0) & (centres < bgr.shape[1::-1])).all(1)
