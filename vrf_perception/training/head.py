"""Fits the head of `verify` to the detectors' own right and wrong candidates, and scores it on places left out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import cv2
import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from vrf_perception.datasets.records import Dataset, Record
from vrf_perception.detections import Detections
from vrf_perception.evaluation.protocols import centres
from vrf_perception.inference.detector import Detector
from vrf_perception.inference.layout import plan
from vrf_perception.media.images import read_image
from vrf_perception.verification.candidates import (
    CONTEXT,
    CROP_SIDE,
    Candidates,
    crop,
    find_candidates,
    is_busy,
    person_columns,
    rescored,
)
from vrf_perception.verification.head import Head, clues

ON_A_PERSON, OFF_ANY_PERSON = 0.4, 1.0  # distances, in a person's size; a candidate between the two teaches nothing
LABELLED_CROPS = 300  # drawn from a data set's people, and from its other objects, so that missed ones teach too
JITTER = 0.07  # of such a crop's box, in its size, as a detector's boxes are off
WEIGHT_DECAY = 0.3  # strong, since the features must serve places that were never seen

Features = Callable[[Sequence[np.ndarray]], np.ndarray]


@dataclass(frozen=True, eq=False)
class Picture:
    """One model's boxes in one picture. `record` holds only its people, and `features` are the candidates'."""

    model: str
    record: Record
    found: Detections
    columns: list[int]
    candidates: Candidates
    features: np.ndarray

    def labels(self, nearer: float, farther: float) -> tuple[np.ndarray, np.ndarray]:
        """Which candidates are `nearer` than that to a person, and which are known: those, or `farther` from all."""
        boxes = self.found.xyxy[self.candidates.best]
        apart = centres.distances(boxes, self.record.xyxy).min(1, initial=np.inf)
        is_person = apart < nearer
        return is_person, is_person | ((apart >= farther) & ~centres.is_ignored(boxes, self.record))

    def is_busy(self, head: Head) -> bool:
        return is_busy(self.found, self.columns, self.candidates.scores[head.evidence(self.features) > 0])

    def verified(self, head: Head) -> Detections:
        if self.is_busy(head):
            return self.found
        scores = head.scores(head.evidence(self.features), self.candidates.scores)
        return rescored(self.found, self.columns, self.candidates, scores)


@dataclass(eq=False)
class Place:
    """Pictures that resemble one another, and so are left out together. `examples` are features with their labels."""

    pictures: list[Picture] = field(default_factory=list)
    examples: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)

    def add_candidates(self, dataset: Dataset, detector: Detector, features: Features) -> None:
        """The detector's threshold must be `CANDIDATE_SCORE`."""
        columns = person_columns(detector.class_names)
        for record in dataset:
            bgr = read_image(str(record.path))
            found = detector(bgr)
            pixels = plan((record.height, record.width), detector.resolution, detector.tiles).pixels
            candidates = find_candidates(found, columns, pixels)
            described = features([crop(bgr, box) for box in found.xyxy[candidates.best]])
            people = replace(record, xyxy=record.xyxy[_is_person(record, dataset)])
            picture = Picture(detector.model, people, found, columns, candidates, described)
            is_person, is_known = picture.labels(ON_A_PERSON, OFF_ANY_PERSON)
            self.pictures.append(picture)
            self.examples.append((described[is_known], is_person[is_known]))

    def add_labelled(self, dataset: Dataset, features: Features) -> None:
        """Crops of the data's own boxes, turned at random."""
        rng = np.random.default_rng(0)
        is_person = np.concatenate([_is_person(record, dataset) for record in dataset])
        boxes = np.concatenate([record.xyxy for record in dataset])
        owners = np.repeat(np.arange(len(dataset)), [len(record.xyxy) for record in dataset])
        kinds = [rows for rows in (np.flatnonzero(is_person), np.flatnonzero(~is_person)) if len(rows)]
        drawn = np.array([row for rows in kinds for row in rng.choice(rows, LABELLED_CROPS)], np.intp)
        for owner in np.unique(owners[drawn]):
            rows = drawn[owners[drawn] == owner]
            bgr = read_image(str(dataset.records[owner].path))
            self.examples.append((features([_turned(bgr, box, rng) for box in boxes[rows]]), is_person[rows]))

    def average_precision(self, model: str, head: Head | None) -> float:
        """Of the model's people in percent, with the head's second look or without any."""
        pictures = [picture for picture in self.pictures if picture.model == model]
        found = [picture.verified(head) if head else picture.found for picture in pictures]
        scores = [boxes.scores[:, pictures[0].columns].max(1) for boxes in found]
        records = [picture.record for picture in pictures]
        return 100 * centres.average_precision(records, [boxes.xyxy for boxes in found], scores)


def fit_head(places: Sequence[Place]) -> tuple[Head, list[Head]]:
    """The head of all the places, and for each place the head that never saw it. The latter give the calibration."""
    uncalibrated = np.zeros(4)
    blind = [Head(_fit_crops([other for other in places if other is not place]), uncalibrated) for place in places]
    calibration = _calibrate(places, blind)
    return Head(_fit_crops(places), calibration), [Head(head.crop, calibration) for head in blind]


def _fit_crops(places: Sequence[Place]) -> np.ndarray:
    """People weigh as much as all the rest. Within each of the two, a place weighs as the root of its size."""
    features = np.concatenate([rows for place in places for rows, _ in place.examples])
    by_place = [np.concatenate([labels for _, labels in place.examples]).astype(int) for place in places]
    labels = np.concatenate(by_place)
    weights = np.concatenate([np.bincount(each)[each] ** -0.5 for each in by_place])
    weights /= np.bincount(labels, weights)[labels]
    mean, spread = features.mean(0), features.std(0)
    fitted = _logistic_regression((features - mean) / spread, labels, weights, WEIGHT_DECAY)
    slopes = fitted[:-1] / spread
    return np.append(slopes, fitted[-1] - slopes @ mean)


def _calibrate(places: Sequence[Place], blind: Sequence[Head]) -> np.ndarray:
    """Each place counts the same, with its own share of real people, but for its pictures of streets."""
    inputs, labels, weights = [], [], []
    for place, head in zip(places, blind, strict=True):
        count = sum(len(picture.features) for picture in place.pictures)
        for picture in place.pictures:
            if not picture.is_busy(head):
                is_person, is_known = picture.labels(centres.REACH, centres.REACH)
                inputs.append(clues(head.evidence(picture.features), picture.candidates.scores)[is_known])
                labels.append(is_person[is_known])
                weights.append(np.ones(is_known.sum()) / count)
    return _logistic_regression(np.concatenate(inputs), np.concatenate(labels), np.concatenate(weights), 0.0)


def _logistic_regression(inputs: np.ndarray, labels: np.ndarray, weights: np.ndarray, decay: float) -> np.ndarray:
    """The slopes, and then the bias."""
    weights = weights / weights.sum()

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        slopes = values[:-1]
        odds = inputs @ slopes.astype(inputs.dtype) + values[-1]
        loss = weights @ (np.logaddexp(0, odds) - labels * odds) + decay / 2 * slopes @ slopes
        errors = weights * (expit(odds) - labels)
        return loss, np.append(errors.astype(inputs.dtype) @ inputs + decay * slopes, errors.sum())

    start = np.zeros(inputs.shape[1] + 1)
    return minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", tol=1e-6).x


def _is_person(record: Record, dataset: Dataset) -> np.ndarray:
    return np.isin(record.class_id, person_columns(dataset.class_names))


def _turned(bgr: np.ndarray, box: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A crop at a random angle, cut from a wider one so that its corners are filled."""
    moved = box + rng.normal(0, JITTER * (box[2:] - box[:2]).max(), 4)
    wide = crop(bgr, moved.clip(0, bgr.shape[1::-1] * 2), 1.5 * CONTEXT)
    middle = (len(wide) - 1) / 2
    turn = cv2.getRotationMatrix2D((middle, middle), rng.uniform(0, 360), 1)
    turn[:, 2] = turn[:, 2] - (len(wide) - CROP_SIDE) / 2
    return cv2.warpAffine(wide, turn, (CROP_SIDE, CROP_SIDE), flags=cv2.INTER_CUBIC)
