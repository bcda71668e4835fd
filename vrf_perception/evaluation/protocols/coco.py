"""COCO's protocol, computed by hotcoco, with the cap raised from 100 to 500 for crowded aerial frames."""

from collections.abc import Sequence
from dataclasses import dataclass

import hotcoco
import numpy as np

from vrf_perception.datasets.records import Dataset, to_xywh
from vrf_perception.detections import box_area
from vrf_perception.evaluation.results import Results
from vrf_perception.settings import MAX_DETECTIONS

CAPS = (1, 10, 100, MAX_DETECTIONS)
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
    truth, found = [], []
    for image, (record, rows) in enumerate(zip(dataset, results, strict=True), 1):
        area = box_area(record.xyxy) if record.area is None else record.area
        crowds = record.ignored_class >= 0
        crowd_xyxy = record.ignored[crowds]
        truth.append(_columns(image, record.xyxy, record.class_id, area, 0))
        truth.append(_columns(image, crowd_xyxy, record.ignored_class[crowds], box_area(crowd_xyxy), 1))
        found.append(_columns(image, rows.xyxy, rows.score, rows.class_id)[rows.class_id >= 0])
    objects = np.concatenate(truth)
    images = [{"id": image, "width": r.width, "height": r.height} for image, r in enumerate(dataset, 1)]
    categories = [{"id": index, "name": str(index)} for index in range(len(dataset.class_names))]
    image_id, class_id, crowd = objects[:, [0, 5, 7]].astype(np.int64).T
    coco = hotcoco.COCO.from_arrays(
        images, categories, image_id, class_id, objects[:, 1:5], area=objects[:, 6], iscrowd=crowd
    )
    evaluator = hotcoco.COCOeval(coco, coco.load_res(np.concatenate(found)), "bbox")
    evaluator.params.max_dets = list(CAPS)
    evaluator.evaluate()
    evaluator.accumulate()
    tables = evaluator.eval
    assert tables is not None
    return CocoScores(np.asarray(tables["precision"])[..., -1], np.asarray(tables["recall"])[:, :, 0])


def _columns(image: int, xyxy: np.ndarray, *more: np.ndarray | int) -> np.ndarray:
    return np.column_stack(np.broadcast_arrays(image, *to_xywh(xyxy).T, *more))
