"""One small scene, saved in each of the layouts that the readers know, and builders for scoring tests."""

import json

import cv2
import numpy as np

from vrf_perception.datasets import Dataset, Record
from vrf_perception.datasets.records import REGION, to_xyxy
from vrf_perception.datasets.visdrone import CLASSES
from vrf_perception.evaluation.results import Results

WIDTH, HEIGHT = 200, 100
CAR, BUS = CLASSES.index("car"), CLASSES.index("bus")
XYXY = [[10, 20, 40, 60], [100, 50, 150, 75]]  # a car and a bus
VISDRONE_TEXT = "10,20,30,40,1,4,0,0\n0,0,50,10,0,0,0,0\n100,50,50,25,1,9,0,1\n160,10,20,20,0,11,0,0\n"
YOLO_TEXT = "0 0.125 0.4 0.15 0.4\n1 0.625 0.625 0.25 0.25\n"


def write(path, content=None):
    """Text, or else a picture."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_bytes(content.encode())
    else:
        bgr = np.full((HEIGHT, WIDTH, 3), 90, np.uint8) if content is None else content
        path.write_bytes(cv2.imencode(path.suffix.lower(), bgr)[1].tobytes())
    return path


def visdrone_det(root):
    """Image a has the scene and b has nothing."""
    for name, text in (("a", VISDRONE_TEXT), ("b", "")):
        write(root / "images" / f"{name}.jpg")
        write(root / "annotations" / f"{name}.txt", text)
    return root


def visdrone_video(root, sequences=("uav1", "uav2")):
    """Frames 1 and 2 of each sequence have the scene, and 3 has nothing. Rows are by identity, as in the real files."""
    for name in sequences:
        rows = [f"{frame},{track},{row}" for track, row in enumerate(VISDRONE_TEXT.split()) for frame in (1, 2)]
        write(root / "annotations" / f"{name}.txt", "\n".join(rows))
        for frame in (1, 2, 3):
            write(root / "sequences" / name / f"{frame:07d}.jpg")
    return root


def coco_json(file_name="a.jpg", **changes):
    annotations = [
        {"id": 1, "image_id": 7, "category_id": 3, "bbox": [10, 20, 30, 40], "area": 900},
        {"id": 2, "image_id": 7, "category_id": 6, "bbox": [100, 50, 50, 25], "iscrowd": 0},
        {"id": 3, "image_id": 7, "category_id": 3, "bbox": [0, 0, 50, 10], "iscrowd": 1},
    ]
    images = [{"id": 7, "file_name": file_name, "width": WIDTH, "height": HEIGHT}]
    categories = [{"id": 6, "name": "bus"}, {"id": 3, "name": "car"}]
    return json.dumps({"images": images, "annotations": annotations, "categories": categories} | changes)


def record(objects=(), ignored=(), name="frame", size=(1000, 1000), **fields):
    """From rows of left, top, width, height and class."""
    objects, ignored = (np.array(rows, float).reshape(-1, 5) for rows in (objects, ignored))
    truth = to_xyxy(objects), objects[:, 4].astype(int), to_xyxy(ignored), ignored[:, 4].astype(int)
    return Record(name, None, *size, *truth, **fields)


def results(*rows, track_id=None):
    """From rows of left, top, width, height, class and score."""
    rows = np.array(rows, float).reshape(-1, 6)
    return Results(to_xyxy(rows), rows[:, 5], rows[:, 4].astype(int), track_id and np.array(track_id))


def dataset(*records, class_names=CLASSES, format="visdrone-det"):
    return Dataset("sample", format, tuple(class_names), records)


def random_scene(seed, frames=12, classes=3):
    """Objects of every size with crowds and regions, and rows that are near misses, duplicates and ties."""
    rng = np.random.default_rng(seed)
    records, found = [], []
    for frame in range(frames):
        count = rng.integers(1, 25)
        boxes = np.c_[
            rng.integers(0, 400, (count, 2)), rng.integers(4, 140, (count, 2)), rng.integers(0, classes, count)
        ]
        ignored = [[*rng.integers(0, 400, 2), 90, 90, kind] for kind in (REGION, rng.integers(0, classes))]
        rows = np.concatenate([boxes, ignored[1:]])[rng.integers(0, count + 1, 130 if frame else 0)].astype(float)
        rows[:, :4] += rng.normal(0, 0.08, (len(rows), 4)) * np.tile(rows[:, 2:4], 2)
        rows[:, 4] = np.where(rng.random(len(rows)) < 0.15, rng.integers(0, classes, len(rows)), rows[:, 4])
        records.append(record(boxes, ignored, f"frame{frame}"))
        found.append(results(*np.c_[rows, rng.integers(1, 60, len(rows)) / 60]))
    return dataset(*records, class_names=CLASSES[: classes + 1]), found
