import dataclasses

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from sample_data import CAR, dataset, random_scene, record, results

from vrf_perception.datasets.records import REGION, to_xywh
from vrf_perception.detections import box_area
from vrf_perception.evaluation.scoring import score

A, B = (100, 500, 20, 20, CAR), (200, 500, 20, 20, CAR)


def by_pycocotools(data, found):
    annotations, rows = [], []
    for image, (frame, its) in enumerate(zip(data, found, strict=True)):
        crowds = frame.ignored_class >= 0
        xyxy, classes = np.r_[frame.xyxy, frame.ignored[crowds]], np.r_[frame.class_id, frame.ignored_class[crowds]]
        areas = np.r_[frame.area, box_area(frame.ignored[crowds])]
        for index, box in enumerate(to_xywh(xyxy).tolist()):
            details = {"category_id": classes[index], "area": areas[index], "iscrowd": int(index >= len(frame.xyxy))}
            annotations.append({"id": len(annotations) + 1, "image_id": image, "bbox": box, **details})
        rows.append(np.c_[np.full(len(its), image), to_xywh(its.xyxy), its.score, its.class_id])
    coco = COCO()
    images, categories = ([{"id": index} for index in range(len(items))] for items in (data, data.class_names))
    coco.dataset = {"info": {}, "images": images, "categories": categories, "annotations": annotations}
    coco.createIndex()
    evaluator = COCOeval(coco, coco.loadRes(np.concatenate(rows)), "bbox")
    evaluator.params.maxDets = [1, 100, 500]
    evaluator.evaluate(), evaluator.accumulate(), evaluator.summarize()
    table = evaluator.eval["precision"][..., 0, -1]  # stats[0] is wired to a cap of 100
    names = ("AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR100", "AR500")
    return dict(zip(names, 100 * np.r_[table[table >= 0].mean(), evaluator.stats[1:9]], strict=True))


@pytest.mark.parametrize(("seed", "classes"), [(0, 3), (1, 3), (2, 1)])
def test_coco_equals_pycocotools(seed, classes):
    data, found = random_scene(seed, classes=classes)
    data = dataclasses.replace(data, records=[dataclasses.replace(r, area=0.7 * box_area(r.xyxy)) for r in data])
    ours, theirs = score(data, found).figures["coco"], by_pycocotools(data, found)
    assert 5 < ours["AP"] < 90
    assert {name: ours[name] for name in theirs} == pytest.approx(theirs, abs=6e-4)


def ultralytics(objects, *rows, ignored=()):
    return score(dataset(record(objects, ignored)), [results(*rows)]).figures["ultralytics"]


def test_ultralytics_never_reaches_100_and_credits_recall_that_was_not_reached():
    assert ultralytics([A], (*A, 0.9))["AP"] == 99.5
    assert ultralytics([A, B], (*A, 0.9))["AP"] == 75  # 1 up to recall 1/2, then a line down to 0


def test_ultralytics_gives_a_row_no_second_choice():
    near, far = (0, 0, 20, 20, CAR), (5, 0, 20, 20, CAR)
    data, rows = dataset(record([near, far])), [results((*near, 0.9), (1, 0, 20, 20, CAR, 0.8))]
    figures = score(data, rows).figures
    assert figures["coco"]["AP50"] == 100
    assert figures["ultralytics"]["AP50"] == pytest.approx(62.5, abs=0.3)  # 1 up to recall 1/2, then from 1/2 to 0


def test_ultralytics_keeps_the_best_300_and_knows_no_regions():
    assert ultralytics([A], (*A, 0.1), *[(*B, 0.9)] * 300)["AP"] == 0
    assert ultralytics([A], (*A, 0.1), *[(*B, 0.9)] * 299)["AP"] > 0
    assert ultralytics([A], (*B, 0.9), (*A, 0.5), ignored=[(150, 450, 100, 100, REGION)])["AP"] == 49.75


def test_nothing_found_scores_zero_and_a_size_without_objects_has_no_figure():
    figures = score(dataset(record([A])), [results()]).figures
    assert [figures[name]["AP"] for name in ("coco", "visdrone", "ultralytics")] == [0, 0, 0]
    assert (figures["coco"]["APs"], figures["coco"]["APl"]) == (0, None)
