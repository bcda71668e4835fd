"""Scores results under every protocol."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vrf_perception.datasets.records import Dataset
from vrf_perception.evaluation.protocols import ultralytics, visdrone
from vrf_perception.evaluation.protocols.matching import Overlaps
from vrf_perception.evaluation.results import Results


@dataclass(eq=False)
class Evaluation:
    """Results, and how good they are.

    Attributes:
        results: one for each record.
        tracks: likewise, if a tracker ran.
        figures: what `--json` prints: a dict a protocol, in percent. Data without labels has no protocol's.
        curves: by class, COCO's precision at IoU 0.5 for recalls 0, 0.01, ..., 1.
        flight_threshold: the threshold at which the detector normally runs, where that is known.
        latency_ms: for each record, from a replay; NaN where no answer came.
        stamps: for each record, from a replay, in nanoseconds.
        answered: the stamps that got an answer.
    """

    dataset: Dataset
    results: Sequence[Results]
    tracks: Sequence[Results] | None
    figures: dict[str, Any]
    curves: dict[str, np.ndarray] = field(default_factory=dict)
    flight_threshold: float | None = None
    latency_ms: np.ndarray | None = None
    stamps: Sequence[int] = ()
    answered: Collection[int] = ()


def score(
    dataset: Dataset, results: Sequence[Results], tracks: Sequence[Results] | None = None, subject: str = ""
) -> Evaluation:
    """`subject` says where the results came from. Tracks are scored if the data has identities."""
    from vrf_perception.evaluation.protocols import coco, tracking  # the eval extra, which training can do without

    class_id = np.concatenate([record.class_id for record in dataset])
    data = {"name": dataset.name, "format": dataset.format, "frames": len(dataset), "objects": len(class_id)}
    figures: dict[str, Any] = {"data": data, "subject": subject, "detections": sum(map(len, results))}
    evaluation = Evaluation(dataset, results, tracks, figures)
    if not len(class_id):
        return evaluation
    by_coco, overlaps = coco.score(dataset, results), Overlaps(dataset.records, results)
    figures["coco"] = in_percent(by_coco.figures())
    figures["visdrone"] = in_percent(visdrone.score(dataset, results, overlaps))
    figures["ultralytics"] = in_percent(ultralytics.score(overlaps))
    if tracks is not None and dataset.has_identities:
        figures["tracking"] = in_percent(tracking.score(dataset, tracks))
    figures["coco_by_class"] = {}
    for index, count in zip(*np.unique(class_id, return_counts=True), strict=True):
        name = dataset.class_names[index]
        figures["coco_by_class"][name] = {"objects": int(count)} | in_percent(by_coco.figures(index))
        evaluation.curves[name] = by_coco.precision[0, :, index, 0]
    return evaluation


def in_percent(fractions: Mapping[str, float | None]) -> dict[str, float | None]:
    return {name: None if value is None else round(100 * float(value), 3) for name, value in fractions.items()}
