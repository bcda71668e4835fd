"""Scores a detector, or results that exist already, without ROS."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from tqdm import tqdm

from vrf_perception.datasets.records import Dataset
from vrf_perception.errors import DataError
from vrf_perception.evaluation.classes import EVERYTHING, ClassMap, Criteria
from vrf_perception.evaluation.results import Results
from vrf_perception.evaluation.scoring import Evaluation, score
from vrf_perception.evaluation.submission import are_tracks, read_results
from vrf_perception.media.contrast import AutoContrast
from vrf_perception.media.images import read_image
from vrf_perception.media.sources import read_ahead
from vrf_perception.media.video import DEFAULT_FPS
from vrf_perception.settings import Settings

if TYPE_CHECKING:
    from vrf_perception.inference import Detector


def evaluate(
    detector: Detector, dataset: Dataset, criteria: Criteria = EVERYTHING, progress: bool = False
) -> Evaluation:
    """Runs the detector over the data set at the evaluation threshold, tracks if it is video, and scores both."""
    dataset = criteria.select(dataset)
    results, tracks = detect(detector, dataset, criteria, progress)
    dataset = dataclasses.replace(dataset, class_names=dataset.class_names or tuple(detector.class_names))
    evaluation = score(dataset, results, tracks, detector.description)
    evaluation.flight_threshold = detector.threshold
    return evaluation


def evaluate_results(folder: Path, dataset: Dataset, criteria: Criteria = EVERYTHING) -> Evaluation:
    """Scores a folder in the challenge's format, all of its rows. Rows with identities are scored as tracks too."""
    if not dataset.labelled:
        raise DataError(f"{dataset.name} has no annotations to score {folder} against")
    results = read_results(folder, dataset)
    return score(criteria.select(dataset), results, results if are_tracks(results) else None, f"results in {folder}")


def detect(
    detector: Detector, dataset: Dataset, criteria: Criteria = EVERYTHING, progress: bool = False
) -> tuple[list[Results], list[Results] | None]:
    """Each record's rows and, for video, its tracks, which start at the detector's own threshold as in flight."""
    from vrf_perception.pipeline import Pipeline  # it loads SciPy, which scoring alone can do without
    from vrf_perception.shared_detector import SharedDetector

    class_map = ClassMap(detector.class_names, dataset, criteria)
    flight_threshold, is_video = detector.threshold, dataset.is_video
    results, tracks, sequence = [], [], None
    settings = Settings(
        threshold=criteria.threshold,
        classes=detector.classes or (),
        tracking=is_video,
        new_track_score=flight_threshold,
    )
    frames = zip(read_ahead(_pictures(dataset)), (record.frame / DEFAULT_FPS for record in dataset), strict=True)
    try:
        pipeline = Pipeline(settings, SharedDetector(settings, lambda **_: detector))
        answers = zip(dataset, pipeline.detect_stream(frames), strict=True)
        for record, result in tqdm(
            answers, "detecting", len(dataset), False, unit="frame", disable=not progress or None
        ):
            results.append(class_map.rows(result.candidates))
            if is_video:
                if record.sequence != sequence:
                    pipeline.reset()
                    sequence = record.sequence
                tracks.append(class_map.objects(pipeline.track(result).boxes))
    finally:
        detector.threshold = flight_threshold
    return results, tracks if is_video else None


def _pictures(dataset: Dataset) -> Iterator[np.ndarray]:
    """The frames of a sequence share one 16-bit range, as a camera's do in the node."""
    for _, records in itertools.groupby(dataset, lambda record: record.sequence or record.name):
        contrast = AutoContrast()
        yield from (read_image(str(record.path), contrast) for record in records)
