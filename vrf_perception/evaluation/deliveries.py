"""What a node delivered, and when: the score of a replay or of a recording."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from vrf_perception.datasets.records import Dataset, Record
from vrf_perception.detections import Detections
from vrf_perception.evaluation.classes import ClassMap, Criteria
from vrf_perception.evaluation.results import Results
from vrf_perception.evaluation.scoring import Evaluation, score

Truth = tuple[Dataset, list[int]]
"""The frames that a bag describes, and the stamp of each."""

PERCENTILES = {"p50": 50, "p90": 90, "p99": 99, "max": 100}


class Deliveries:
    """Collects answers by their frames' stamps. It keeps boxes and times, never pictures.

    Attributes:
        sent, received: seconds on one clock, by stamp.
        failed: the stamps of the frames that the node could not read.
    """

    def __init__(self, name: str, truth: Truth | None, class_names: Sequence[str], criteria: Criteria) -> None:
        dataset, self._stamps = truth or (Dataset(name, "bag", (), ()), [])
        self._dataset = criteria.select(dataset) if dataset.labelled else dataset
        self._classes = ClassMap(class_names, self._dataset, criteria)
        self.sent: dict[int, float] = {}
        self.received: dict[int, float] = {}
        self.failed: set[int] = set()
        self._results: dict[int, Results] = {}
        self.tracks: dict[int, Results] = {}

    def add_answer(self, stamp: int, received: float, detections: Detections) -> None:
        """Without ground truth there is no curve to draw, so each object is kept once, under its best class."""
        self.received[stamp] = received
        self._results[stamp] = (self._classes.rows if self._dataset.labelled else self._classes.objects)(detections)

    def add_tracks(self, stamp: int, tracks: Detections) -> None:
        self.tracks[stamp] = self._classes.objects(tracks)

    def evaluate(self, mode: str, subject: str) -> Evaluation:
        """A frame without an answer counts as one in which nothing was found."""
        dataset, stamps = self._frames()
        results = [self._results.get(stamp, Results.empty()) for stamp in stamps]
        tracks = [self.tracks.get(stamp, Results.empty()) for stamp in stamps] if self.tracks else None
        evaluation = score(dataset, results, tracks, subject)
        delays = [self.received.get(stamp, np.nan) - self.sent.get(stamp, np.nan) for stamp in stamps]
        evaluation.stamps, evaluation.answered, evaluation.latency_ms = stamps, self.received, 1000 * np.array(delays)
        evaluation.figures["replay"] = {"mode": mode} | self._timing(list(self.sent) or stamps)
        if "coco" not in evaluation.figures:
            counts = Counter(dataset.class_names[index] for rows in results for index in rows.class_id.tolist())
            evaluation.figures["detections_by_class"] = dict(counts.most_common())
        elif mode != "lockstep" and self.sent:
            streaming = score(dataset, self._latest(dataset, stamps)).figures
            evaluation.figures["streaming"] = {name: streaming[name] for name in ("coco", "visdrone", "ultralytics")}
        return evaluation

    def _frames(self) -> Truth:
        dataset, stamps = self._dataset, self._stamps
        if not stamps:
            stamps, name = list(self.sent or self.received), dataset.name
            records = [Record(f"{name}/{n:07d}", None, 0, 0, sequence=name, frame=n) for n in range(1, len(stamps) + 1)]
            dataset = dataclasses.replace(dataset, records=records)
        return dataclasses.replace(dataset, class_names=self._classes.class_names), stamps

    def _timing(self, stamps: list[int]) -> dict[str, Any]:
        answered = [stamp for stamp in stamps if stamp in self.received]
        dropped = len(stamps) - len(answered) - len(self.failed)
        counts = {"frames": len(stamps), "answered": len(answered), "dropped": dropped, "failed": len(self.failed)}
        timing: dict[str, Any] = counts | {"drop_rate": round(100 * dropped / len(stamps), 3)}
        if answered and self.sent:
            delays = [1000 * (self.received[stamp] - self.sent[stamp]) for stamp in answered]
            timing["latency_ms"] = {name: round(float(np.percentile(delays, q)), 3) for name, q in PERCENTILES.items()}
        return timing

    def _latest(self, dataset: Dataset, stamps: list[int]) -> list[Results]:
        """For each frame, the last answer from its sequence that had arrived when the frame was sent."""
        answers = sorted(self.received, key=self.received.__getitem__)
        sent = [self.sent.get(stamp, -np.inf) for stamp in stamps]
        available = np.searchsorted([self.received[stamp] for stamp in answers], sent, "right")
        sequence = {stamp: record.sequence for stamp, record in zip(stamps, dataset, strict=True)}
        latest = []
        for record, count in zip(dataset, available.tolist(), strict=True):
            usable = count > 0 and sequence.get(answers[count - 1], record.sequence) == record.sequence
            latest.append(self._results[answers[count - 1]] if usable else Results.empty())
        return latest
