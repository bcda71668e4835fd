"""All training boxes in one table, used to sample rare classes and to tell top-down images from oblique ones."""

from collections.abc import Sequence

import numpy as np

from vrf_perception.datasets.records import REGION, Record
from vrf_perception.evaluation.protocols import matching

TOP_DOWN_OBJECTS = 8  # the fewest objects from which perspective is estimated
TOP_DOWN_GROWTH = 0.3  # the largest change of log size, from top to bottom, in a top-down image


class Annotations:
    """Boxes as fractions of their image. Image i has rows `first[i]` to `first[i + 1]`; ignored areas have `REGION`."""

    def __init__(self, records: Sequence[Record], with_ignored: bool) -> None:
        boxes, labels = [], []
        for record in records:
            ignored = record.ignored if with_ignored else record.ignored[:0]
            xyxy = (np.concatenate((record.xyxy, ignored)) / ((record.width, record.height) * 2)).clip(0, 1)
            real = (xyxy[:, 2:] > xyxy[:, :2]).all(1)
            boxes.append(xyxy[real])
            labels.append(np.concatenate((record.class_id, np.full(len(ignored), REGION)))[real])
        self.boxes, self.labels = np.concatenate(boxes), np.concatenate(labels)
        self.counts = np.array([len(rows) for rows in labels])
        self.first = np.concatenate(([0], self.counts.cumsum()))
        class_counts = np.bincount(self.labels - REGION)[self.labels - REGION]
        self._rarity = np.concatenate(([0], ((self.labels != REGION) / class_counts).cumsum()))

    def rows(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """All rows of these images, and for each the place of its image in `images`."""
        owner = np.repeat(np.arange(len(images)), self.counts[images])
        return self.first[images][owner] + matching.places(owner), owner

    def draw_rare(self, images: np.ndarray, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Objects drawn from `images`, every class being as likely: their images' places, and their centres."""
        low, high = self._rarity[self.first[images]], self._rarity[self.first[images + 1]]
        if not (high > low).any():
            return rng.integers(len(images), size=count), np.full((count, 2), 0.5)
        places = rng.choice(len(images), count, p=(high - low) / (high - low).sum())
        rows = np.searchsorted(self._rarity, rng.uniform(low[places], high[places]), "right") - 1
        boxes = self.boxes[rows.clip(max=len(self.boxes) - 1)]
        return places, (boxes[:, :2] + boxes[:, 2:]) / 2


def looks_top_down(record: Record) -> bool:
    """Whether the boxes show no perspective. In an oblique view, objects of one class grow towards the bottom.

    An image with too few objects to tell, or with all of them at one height, counts as oblique.
    """
    size = record.xyxy[:, 2:] - record.xyxy[:, :2]
    real = (size > 0).all(1)
    if real.sum() < TOP_DOWN_OBJECTS:
        return False
    classes = np.unique(record.class_id[real], return_inverse=True)[1]

    def within_class(values: np.ndarray) -> np.ndarray:
        return values - (np.bincount(classes, values) / np.bincount(classes))[classes]

    height = within_class(record.xyxy[real][:, 1::2].mean(1) / record.height)
    if height.std() < 0.1:
        return False
    growth = height @ within_class(np.log(size[real]).mean(1)) / (height @ height)  # of log size, top to bottom
    return bool(abs(growth) < TOP_DOWN_GROWTH)
