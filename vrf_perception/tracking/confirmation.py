"""Decides when a tentative track is a real object, which is then reported under an identity.

Each sighting adds its score's margin over `new_track_score` to the track's evidence, and each miss takes that
threshold away: a cumulative sum (CUSUM) test. How much evidence is enough depends on the scene. New objects arrive in
proportion to those already there, while a detector's false boxes do not. So a modest box is probably real in a car
park, and probably a shadow beside one person on an empty square.
"""

import numpy as np

from vrf_perception.detections import Detections, best_scores, box_area, box_intersection
from vrf_perception.tracking.table import TrackTable

SURE_SCORE = 0.8  # a box that scores this needs no more evidence
CROWDED_EVIDENCE = 0.03  # sum of score margins that confirms a track in a crowd
SPARSE_EVIDENCE = 1.6  # and that is needed on top of it in an empty scene
HALF_SPARSE = 2.8  # expected objects in view at which half of SPARSE_EVIDENCE is needed
INDEPENDENT_SECONDS = 0.2  # the frame interval that those sums are for; closer frames repeat the same error
DUPLICATE = 0.6  # share of its score that a box inside a better one loses in an empty scene, as it is likely a part
FADED = 0.4  # share of `new_track_score` under which a confirmed track is remembered but not reported
# Some detectors flicker: their false boxes score well, but last one frame.
LASTING_HITS = 3  # sightings that chance does not string together
BANDS = 5  # equal ranges of score, each counted on its own, since weak boxes flicker more
PRIOR = (3.0, 1.0)  # lasting and flickering boxes assumed before any is seen, so that the first frame is reported
MEMORY = 100.0  # boxes remembered in each band, so that the odds follow a change of scene
_BAND_EDGES = np.arange(1, BANDS, dtype=np.float32) / BANDS


class Confirmation:
    """Weighs the evidence for tentative tracks, and learns how often a new box is seen again."""

    def __init__(self) -> None:
        self._counts = np.zeros((2, BANDS))  # of new boxes that lasted, and that flickered

    def confirm(
        self,
        tracks: TrackTable,
        detections: Detections,
        source: np.ndarray,
        threshold: float,
        objects: float,
        seconds: float,
    ) -> np.ndarray:
        """Updates the tracks' evidence, and gives the rows of those that this frame confirms.

        Args:
            source: [tracks] each track's row of `detections`, or -1 if it was missed.
            objects: how many the frame is expected to hold.
            seconds: since the previous frame. It is infinite for the first, whose boxes need no evidence.
        """
        self._learn(tracks)
        # 1 in an empty scene, and falling steeply, so that a street with ten objects is already a crowd.
        sparseness = 1 / (1 + (objects / HALF_SPARSE) ** 4)
        if not len(rows := np.flatnonzero(tracks.ids == 0)):
            return rows
        seen = source[rows] >= 0
        score = np.append(detections.confidence, 0)[source[rows]]
        if sparseness > 0.01:  # a crowd's overlaps would take long, and change nothing
            overlap = _overlap_with_better(detections.xyxy, detections.confidence, source[rows[seen]])
            score[seen] *= 1 - DUPLICATE * sparseness * (2 * overlap - 1).clip(0)  # neighbours overlap by up to half
        tracks.evidence[rows] = np.maximum(tracks.evidence[rows] + score - threshold, 0)

        needed = (CROWDED_EVIDENCE + SPARSE_EVIDENCE * sparseness) * np.sqrt(INDEPENDENT_SECONDS / seconds)
        lasting = self.existence(tracks)[rows] > 0.5
        return rows[seen & lasting & ((tracks.evidence[rows] >= needed) | (score >= SURE_SCORE))]

    def existence(self, tracks: TrackTable) -> np.ndarray:
        """[tracks] the probability that each is more than a flicker."""
        young, existence = (tracks.hits < LASTING_HITS).nonzero()[0], np.ones(len(tracks))
        if len(young):
            lasted, flickered = self._counts[0] + PRIOR[0], self._counts[1] + PRIOR[1]
            existence[young] = (lasted / (lasted + flickered))[_band(tracks.scores[young])]
        return existence

    def _learn(self, tracks: TrackTable) -> None:
        """Counts the new tracks that have just been seen a second time (row 0), or missed at once (row 1)."""
        rows = np.flatnonzero(np.where(tracks.misses == 0, tracks.hits == 2, tracks.hits + tracks.misses == 2))
        if len(rows):
            np.add.at(self._counts, (tracks.misses[rows], _band(tracks.scores[rows])), 1)
            self._counts /= np.maximum(self._counts.sum(0) / MEMORY, 1)


def credible(xyxy: np.ndarray, score: np.ndarray, threshold: float) -> np.ndarray:
    """[N] which confirmed tracks are worth reporting now. A weak one on top of a better one is mostly its duplicate."""
    reported = score >= threshold
    weak = np.flatnonzero(~reported)
    if len(weak):
        reported[weak] = score[weak] >= threshold * (FADED + (1 - FADED) * _overlap_with_better(xyxy, score, weak))
    return reported


def _band(scores: np.ndarray) -> np.ndarray:
    return np.searchsorted(_BAND_EDGES, best_scores(scores), "right")


def _overlap_with_better(xyxy: np.ndarray, score: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """[rows] the most that each box shares with any box that scores higher, as a share of the smaller of the two."""
    area = box_area(xyxy)
    shared = box_intersection(xyxy[rows], xyxy) / np.minimum(area[rows, None], area).clip(1)
    return shared.max(1, where=score > score[rows, None], initial=0)
