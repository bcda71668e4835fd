"""HOTA, MOTA and IDF1, computed by motrics on what VisDrone's MOT toolkit would score."""

import itertools
from collections.abc import Iterator, Sequence

import motrics
import numpy as np

from vrf_perception.datasets.records import OTHER, REGION, Dataset, Record
from vrf_perception.evaluation.protocols.matching import places
from vrf_perception.evaluation.protocols.visdrone import outside
from vrf_perception.evaluation.results import Results

VISDRONE_CLASSES = ("car", "bus", "truck", "pedestrian", "van")


def score(dataset: Dataset, tracks: Sequence[Results]) -> dict[str, float | None]:
    """Each class of each sequence is matched on its own; the counts are then pooled, as TrackEval pools sequences."""
    parts = list(_parts(dataset, tracks))
    if not parts:
        return dict.fromkeys(("HOTA", "DetA", "AssA", "MOTA", "IDF1"))
    found = np.array([part.hota.hota_tp_alphas for part in parts])  # [parts, IoU thresholds]
    wrong = np.array([np.add(part.hota.hota_fn_alphas, part.hota.hota_fp_alphas) for part in parts])
    detection = found.sum(0) / (found + wrong).sum(0)
    association = (found * [part.hota.assa_alphas for part in parts]).sum(0) / np.maximum(found.sum(0), 1)
    errors = sum(part.clear.num_misses + part.clear.num_false_positives + part.clear.num_switches for part in parts)
    objects, rows = sum(part.identity.num_gt for part in parts), sum(part.identity.num_pred for part in parts)
    return {
        "HOTA": np.sqrt(detection * association).mean(),
        "DetA": detection.mean(),
        "AssA": association.mean(),
        "MOTA": 1 - errors / objects,
        "IDF1": 2 * sum(part.identity.idtp for part in parts) / (objects + rows),
    }


def _parts(dataset: Dataset, tracks: Sequence[Results]) -> Iterator[motrics.EvaluationResult]:
    names = VISDRONE_CLASSES if dataset.format == "visdrone-video" else dataset.class_names
    for _, frames in itertools.groupby(zip(dataset, tracks, strict=True), lambda frame: frame[0].sequence):
        truth, found = [], []
        for record, rows in frames:
            objects = Results(record.xyxy, np.ones(len(record.xyxy)), record.class_id, record.track_id)
            truth.append(_counted(objects, record))
            found.append(_counted(rows, record))
        for class_id in map(dataset.class_names.index, names):
            if any((objects.class_id == class_id).any() for objects in truth):
                yield motrics.evaluate(_frames(truth, class_id), _frames(found, class_id))


def _counted(rows: Results, record: Record) -> Results:
    return rows[outside(rows.xyxy, record, (REGION, OTHER))]


def _frames(frames: Sequence[Results], class_id: int) -> motrics.Frames:
    """Of an identity that a frame lists twice, as a few real annotations do, the first box counts."""
    ids, boxes = [], []
    for rows in frames:
        assert rows.track_id is not None
        chosen = np.flatnonzero(rows.class_id == class_id)
        chosen = chosen[places(rows.track_id[chosen]) == 0]
        ids.append(rows.track_id[chosen].tolist())
        boxes.append(rows.xyxy[chosen])
    return motrics.Frames(ids=ids, boxes=boxes)
