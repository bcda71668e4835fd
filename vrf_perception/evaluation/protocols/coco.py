"""COCO's protocol, computed by hotcoco, with the cap raised from 100 to 500 for crowded aerial frames."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import hotcoco
import numpy as np

from vrf_perception.datasets.records import Dataset, Record, to_xywh
from vrf_perception.detections import box_area
from vrf_perception.evaluation.results import Results
from vrf_perception.settings import MAX_DETECTIONS

CAPS = (1, 10, 100, MAX_DETECTIONS)
FRAMES_AT_ONCE = 8
SIZES = ("s", "m", "l")  # under 32², under 96², and larger, in square pixels


@dataclass(frozen=True, eq=False)
class CocoScores:
    """hotcoco's tables, in which -1 marks a class or size that has no objects.

    Attributes:
        precision: [10 IoU thresholds, 101 recalls, classes, all sizes and then `SIZES`].
        recall: [10 IoU thresholds, classes, `CAPS`].
    """

    precision: np.ndarray
    recall: np.ndarray

    def figures(self, classes: int | slice = slice(None)) -> dict[str, float | None]:
        precision, recall = self.precision[:, :, classes], self.recall[:, classes]
        tables = {"AP": precision[..., 0], "AP50": precision[0, ..., 0], "AP75": precision[5, ..., 0]}
        tables |= {f"AP{size}": precision[..., index] for index, size in enumerate(SIZES, 1)}
        tables |= {f"AR{cap}": recall[..., index] for index, cap in enumerate(CAPS)}
        return {name: table[table >= 0].mean() if (table >= 0).any() else None for name, table in tables.items()}


def score(dataset: Dataset, results: Sequence[Results]) -> CocoScores:
    """Frames go in a few at a time, since hotcoco needs ten times the memory for a row as for its outcome."""
    settings = hotcoco.Params("bbox")
    settings.max_dets = list(CAPS)
    categories = [{"id": index, "name": str(index)} for index in range(len(dataset.class_names))]
    stream, serial = hotcoco.StreamingEval(categories, params=settings), itertools.count(1)
    for start in range(0, len(dataset), FRAMES_AT_ONCE):
        images, objects, found = [], [], []
        for image in range(start, min(start + FRAMES_AT_ONCE, len(dataset))):
            record, rows = dataset.records[image], results[image]
            images.append({"id": image, "width": record.width, "height": record.height})
            objects += [entry | {"id": next(serial), "image_id": image} for entry in _annotations(record)]
            table = np.column_stack((np.full(len(rows), image), to_xywh(rows.xyxy), rows.score, rows.class_id))
            found.append(table[rows.class_id >= 0])
        stream.update(images, objects, np.concatenate(found))
    evaluator = stream.finalize()
    evaluator.accumulate()
    tables = evaluator.eval
    assert tables is not None
    return CocoScores(np.asarray(tables["precision"])[..., -1], np.asarray(tables["recall"])[:, :, 0])


def _annotations(record: Record) -> Iterator[dict[str, Any]]:
    crowds = record.ignored_class >= 0
    objects = record.xyxy, record.class_id, box_area(record.xyxy) if record.area is None else record.area
    ignored = record.ignored[crowds], record.ignored_class[crowds], box_area(record.ignored[crowds])
    for is_crowd, (xyxy, class_id, areas) in enumerate((objects, ignored)):
        for box, category, area in zip(to_xywh(xyxy).tolist(), class_id.tolist(), areas.tolist(), strict=True):
            yield {"bbox": box, "category_id": category, "area": area, "iscrowd": is_crowd}
