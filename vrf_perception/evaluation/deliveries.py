"""Scores the detections that a node published, and their latency, from a replay or from a recording."""

import dataclasses
import posixpath
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from vrf_perception.bags.reading import Bag
from vrf_perception.datasets.records import Dataset, Record
from vrf_perception.detections import Detections
from vrf_perception.errors import DataError
from vrf_perception.evaluation.classes import ClassMap, Criteria
from vrf_perception.evaluation.protocols import coco
from vrf_perception.evaluation.results import Results
from vrf_perception.evaluation.scoring import Evaluation, in_percent, score
from vrf_perception.messages.reading import NANOSECONDS, parse_boxes, stamp_of
from vrf_perception.messages.typestore import DETECTIONS, LABEL_INFO

Truth = tuple[Dataset, list[int]]
"""The frames that a bag describes, and the stamp of each."""

NOT_DETECTIONS = ("ground_truth", "tracks")  # words in the names of other Detection2DArray topics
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
        self._objects: dict[int, Results] = {}  # one row an object, under its best class
        self.tracks: dict[int, Results] = {}
        self._live: dict[int, tuple[float, Results]] = {}  # with the time of arrival

    def add_answer(self, stamp: int, received: float, detections: Detections) -> None:
        """Without ground truth there is no curve to draw, so each object is kept once, under its best class."""
        self.received[stamp] = received
        self._objects[stamp] = self._classes.objects(detections)
        self._results[stamp] = self._classes.rows(detections) if self._dataset.labelled else self._objects[stamp]

    def add_tracks(self, stamp: int, tracks: Detections) -> None:
        self.tracks[stamp] = self._classes.objects(tracks)

    def add_live(self, stamp: int, received: float, boxes: Detections) -> None:
        self._live[stamp] = received, self._classes.objects(boxes)

    def evaluate(self, mode: str, subject: str, flight_threshold: float | None = None) -> Evaluation:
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
            streaming = score(dataset, self._latest(dataset, stamps, self._results)).figures
            evaluation.figures["streaming"] = {name: streaming[name] for name in ("coco", "visdrone", "ultralytics")}
        evaluation.flight_threshold = flight_threshold
        if self._live and self.sent:
            evaluation.figures["live_tracks"] = self._live_figures(dataset, stamps, flight_threshold or 0)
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
            timing["latency_ms"] = _percentiles_ms([self.received[stamp] - self.sent[stamp] for stamp in answered])
        return timing

    def _live_figures(self, dataset: Dataset, stamps: list[int], threshold: float) -> dict[str, Any]:
        """Counts a message only if it arrived before the next frame was sent.

        Its AP stands beside that of the detections on their own frames, however late, and of the newest detections.
        All three have one row an object, from the flight's `threshold` up; a track may have sunk below it since.
        """
        sent, live = np.array(list(self.sent.values())), self._live
        due = dict(zip(self.sent, np.append(sent[1:], sent[-1] + np.diff(sent[-2:]).sum()), strict=True))
        delays = [live[stamp][0] - at for stamp, at in self.sent.items() if stamp in live]
        in_time = {stamp: rows for stamp, (at, rows) in live.items() if at < due.get(stamp, -np.inf)}
        figures: dict[str, Any] = {"frames": len(sent), "answered": len(delays), "in_time": len(in_time)}
        if delays:
            figures["latency_ms"] = _percentiles_ms(delays)

        def as_flown(rows: Results) -> Results:
            return rows if rows.track_id is not None else rows[rows.score >= np.float32(threshold)]

        own = [(record, stamp) for record, stamp in zip(dataset, stamps, strict=True) if stamp in self.received]
        answered = dataclasses.replace(dataset, records=[record for record, _ in own])
        if any(len(record.xyxy) for record in answered):
            for name, frames, rows in (
                ("own_frames", answered, [self._objects[stamp] for _, stamp in own]),
                ("newest_detections", dataset, self._latest(dataset, stamps, self._objects)),
                ("coco", dataset, [in_time.get(stamp, Results.empty()) for stamp in stamps]),
            ):
                figures[name] = in_percent(coco.score(frames, list(map(as_flown, rows))).figures())
        return figures

    def _latest(self, dataset: Dataset, stamps: list[int], results: dict[int, Results]) -> list[Results]:
        """For each frame, the last answer from its sequence that had arrived when the frame was sent."""
        answers = sorted(self.received, key=self.received.__getitem__)
        sent = [self.sent.get(stamp, -np.inf) for stamp in stamps]
        available = np.searchsorted([self.received[stamp] for stamp in answers], sent, "right")
        sequence = {stamp: record.sequence for stamp, record in zip(stamps, dataset, strict=True)}
        latest = []
        for record, count in zip(dataset, available.tolist(), strict=True):
            usable = count > 0 and sequence.get(answers[count - 1], record.sequence) == record.sequence
            latest.append(results[answers[count - 1]] if usable else Results.empty())
        return latest


def _percentiles_ms(seconds: Sequence[float]) -> dict[str, float]:
    return {name: round(1000 * float(np.percentile(seconds, q)), 3) for name, q in PERCENTILES.items()}


def evaluate_recording(
    bag: Bag, truth: Truth | None, criteria: Criteria, topic: str | None = None, image_topic: str | None = None
) -> Evaluation:
    """Scores a bag in which a node's detections were recorded. It needs no ROS.

    Latency runs from when the recorder got a frame until it got the answer, if it recorded both.
    """
    topic = bag.choose(topic, (DETECTIONS,), "--recorded", NOT_DETECTIONS)
    if topic is None:
        raise DataError(f"{bag.path} holds no recorded detections; its topics are {', '.join(bag.types) or 'none'}")
    beside = (posixpath.join(posixpath.dirname(topic), name) for name in ("tracks", "live_tracks", "label_info"))
    tracks_topic, live_topic, labels_topic = beside
    class_names = _class_names(bag, labels_topic, topic, tracks_topic, live_topic)
    class_names = class_names or (truth[0].class_names if truth else ())
    deliveries = Deliveries(bag.name, truth, class_names or ("object",), criteria)
    image_topic = bag.image_topic(image_topic)
    numbers: dict[str, int] = {}
    for name, time, data in bag.messages(topic, tracks_topic, live_topic, image_topic or topic):
        stamp = stamp_of(data)
        if name == image_topic:
            deliveries.sent[stamp] = time / NANOSECONDS
            continue
        found = parse_boxes(data).detections(class_names or ("object",), numbers)
        if name == topic:
            if stamp in deliveries.received:
                raise DataError(f"{bag.path}: stamps repeat on {topic}, so answers cannot be paired with frames")
            deliveries.add_answer(stamp, time / NANOSECONDS, found)
        if name == tracks_topic and (found.track_id is not None or not len(found)):
            deliveries.add_tracks(stamp, found)
        if name == live_topic:
            deliveries.add_live(stamp, time / NANOSECONDS, found)
    if (stamps := truth[1] if truth else deliveries.sent) and deliveries.received.keys().isdisjoint(stamps):
        raise DataError(f"no message on {topic} has the stamp of a frame: a detector must copy each frame's header")
    return deliveries.evaluate("recorded", f"{topic} in {bag.path}")


def _class_names(bag: Bag, labels_topic: str, *topics: str) -> tuple[str, ...]:
    """From label_info if that was recorded, and otherwise the names that occur."""
    for _, _, data in bag.messages(labels_topic):
        return tuple(entry.class_name for entry in bag.decode(data, LABEL_INFO).class_map)
    return tuple(sorted({name for _, _, data in bag.messages(*topics) for name in parse_boxes(data).hypotheses}))
