"""Scores a checkpoint through `Detector`, the class that the node runs."""

import logging
import math

from tqdm import tqdm

from vrf_perception.datasets.records import Dataset
from vrf_perception.evaluation.classes import ClassMap, Criteria
from vrf_perception.evaluation.mistakes import Mistakes
from vrf_perception.evaluation.protocols import ultralytics
from vrf_perception.evaluation.protocols.matching import Overlaps
from vrf_perception.evaluation.results import EVALUATION_THRESHOLD, Results
from vrf_perception.evaluation.scoring import in_percent
from vrf_perception.inference.detector import Detector
from vrf_perception.media.images import read_image
from vrf_perception.media.sources import read_ahead
from vrf_perception.networks.checkpoint import Checkpoint

MIN_THRESHOLD = 0.05  # a network that has learnt nothing must not flood its user with boxes
FEWEST_IMAGES = 20  # no score and no threshold is taken from fewer


def validate(checkpoint: Checkpoint, dataset: Dataset, resolution: int, device: str) -> dict[str, float]:
    """`AP` and `AP50` in percent by the Ultralytics 8.0 metric, and the `threshold` with the best F1."""
    results = detect(checkpoint, dataset, resolution, device, EVALUATION_THRESHOLD)
    figures = in_percent(ultralytics.score(Overlaps(dataset.records, results)))
    threshold = max(MIN_THRESHOLD, math.floor(100 * Mistakes(dataset, results).threshold) / 100)
    return {"AP": figures["AP"] or 0.0, "AP50": figures["AP50"] or 0.0, "threshold": threshold}


def detect(checkpoint: Checkpoint, dataset: Dataset, resolution: int, device: str, threshold: float) -> list[Results]:
    """Each image's boxes, under the data's classes."""
    class_map = ClassMap(checkpoint.class_names, dataset, Criteria(threshold))
    records = tqdm(dataset.records, "validating", unit=" images", leave=False, disable=None)
    frames = read_ahead(read_image(str(record.path)) for record in records)
    # The detector's line about its back end would read as the training step's, and a low threshold fills its cap.
    detector_log = logging.getLogger(Detector.__module__)
    detector_log.disabled = True
    try:
        detector = Detector(None, resolution, "fp32", device, "eager", threshold, checkpoint)
        results = [class_map.rows(found) for found in detector.stream(frames)]
    finally:
        detector_log.disabled = False
    detector.close()
    return results
