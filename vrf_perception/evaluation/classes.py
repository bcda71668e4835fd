"""Matches a model's classes to a data set's."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from vrf_perception.class_names import find_classes
from vrf_perception.datasets.records import Dataset
from vrf_perception.detections import Detections
from vrf_perception.errors import ConfigError
from vrf_perception.evaluation.results import EVALUATION_THRESHOLD, Results, best_rows

log = logging.getLogger("vrf_perception")


@dataclass(frozen=True)
class Criteria:
    """What is scored.

    Attributes:
        threshold: the lowest score kept. Raising it cuts the precision-recall curve short and lowers AP.
        mapping: model class to data class, for those whose names differ.
        classes: the data's classes to score; empty for all of them.
    """

    threshold: float = EVALUATION_THRESHOLD
    mapping: Mapping[str, str] = field(default_factory=dict)
    classes: Sequence[str] = ()

    def select(self, dataset: Dataset) -> Dataset:
        """The data set without the objects of the classes that are not scored."""
        if not self.classes:
            return dataset
        wanted = [_index(name, dataset.class_names, "data") for name in self.classes]
        records = []
        for record in dataset:
            keep = np.isin(record.class_id, wanted)
            columns = {name: getattr(record, name) for name in ("xyxy", "class_id", "track_id", "area")}
            kept = {name: column[keep] for name, column in columns.items() if column is not None}
            records.append(dataclasses.replace(record, **kept))
        return dataclasses.replace(dataset, records=records)


EVERYTHING = Criteria()  # every class, down to the evaluation threshold


class ClassMap:
    """Turns a model's detections into rows of the data's classes. Classes that the data lacks are dropped."""

    def __init__(self, model_classes: Sequence[str], dataset: Dataset, criteria: Criteria) -> None:
        self.class_names = dataset.class_names or tuple(model_classes)
        self._threshold = criteria.threshold
        target, count = find_classes(model_classes, self.class_names), len(self.class_names)
        unnamed = all(name.strip() == str(index) for index, name in enumerate(self.class_names))
        if unnamed and max(target) < 0 and count <= len(target) and not criteria.mapping:
            log.warning("The data does not name its classes, so they are taken as: %s", ", ".join(model_classes))
            target = [index if index < count else -1 for index in range(len(target))]
        for source, name in criteria.mapping.items():
            target[_index(source, model_classes, "model")] = _index(name, self.class_names, "data")
        if criteria.classes:
            wanted = [_index(name, self.class_names, "data") for name in criteria.classes]
            target = [index if index in wanted else -1 for index in target]
        if max(target) < 0:
            raise ConfigError(
                f"none of the model's classes ({', '.join(model_classes)}) is one of the data's "
                f"({', '.join(self.class_names[:20])}): pair them with --map MODEL_CLASS=DATA_CLASS"
            )
        present = {index for record in dataset for index in record.class_id.tolist()}
        if missing := [self.class_names[index] for index in sorted(present - set(target))]:
            log.warning("The model has no class for %s, which will score 0: see --map, --classes", ", ".join(missing))
        self._target = np.array(target)

    def rows(self, detections: Detections) -> Results:
        """Where several classes map to one, the best of their scores counts."""
        scores = np.zeros((len(detections), len(self.class_names)), np.float32)
        for source, target in enumerate(self._target):
            if target >= 0:
                np.maximum(scores[:, target], detections.scores[:, source], out=scores[:, target])
        return best_rows(Detections(detections.xyxy, scores), self._threshold)

    def objects(self, detections: Detections) -> Results:
        """One row an object or track, under its best class."""
        xyxy, score = detections.xyxy.astype(np.float64), detections.confidence.astype(np.float64)
        rows = Results(xyxy, score, self._target[detections.class_id], detections.track_id)
        return rows[rows.class_id >= 0] if len(rows) else Results.empty()


def _index(name: str, names: Sequence[str], owner: str) -> int:
    if (index := find_classes([name], names)[0]) < 0:
        raise ConfigError(f"the {owner} has no class {name!r}: choose from {', '.join(names)}")
    return index
