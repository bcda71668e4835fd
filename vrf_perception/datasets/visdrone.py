"""VisDrone's DET, VID and MOT folders. VID and MOT share one layout."""

from functools import partial
from pathlib import Path

import numpy as np

from vrf_perception.datasets import files
from vrf_perception.datasets.records import OTHER, REGION, Dataset, Record, to_xyxy
from vrf_perception.datasets.sequences import SequenceRows, sequence_records
from vrf_perception.errors import DataError
from vrf_perception.media.images import image_size, list_images

CLASSES = ("pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle", "bus", "motor")
IMAGE_LAYOUT = "left,top,width,height,score,category,truncation,occlusion"
VIDEO_LAYOUT = f"frame,id,{IMAGE_LAYOUT}"

_CLASS_OF_CATEGORY = np.array([REGION, *range(len(CLASSES)), OTHER])


def find(path: Path) -> files.Splits:
    """`path` is a split's folder, its images/ or sequences/ folder, or one sequence."""
    if path.parent.name.lower() == "sequences" and files.has_images(path):
        return {"all": partial(read_sequences, path.parents[1], [path])}
    root = path.parent if path.name.lower() in ("images", "sequences") else path
    if sequences := [folder for folder in files.entries(files.child(root, "sequences")) if folder.is_dir()]:
        return {files.split_name(root.name): partial(read_sequences, root, sequences)}
    images = {image.stem for image in files.entries(files.child(root, "images"))}
    annotations = [file for name, file in _annotations(root).items() if name in images]
    first = next((line for file in annotations for _, line in files.numbered_lines(file)), ",")
    is_yolo = "," not in first and len(first.split()) == 5  # some mirrors keep YOLO labels under annotations/
    if annotations and not is_yolo:
        return {files.split_name(root.name): partial(read_images, root)}
    return {}


def read_images(root: Path) -> Dataset:
    images, annotations = files.by_stem(list_images(files.child(root, "images"))), _annotations(root)
    files.note_left_out(len(annotations.keys() - images.keys()), "files", root)
    records = []
    for name, path in images.items():
        if name not in annotations:
            raise DataError(f"{path} has no annotations/{name}.txt; an image without objects needs an empty file")
        xyxy, class_id, ignored = _parse(files.read_table(annotations[name], IMAGE_LAYOUT, optional=2), 0)
        objects = xyxy[~ignored], class_id[~ignored]
        records.append(Record(name, path, *image_size(path), *objects, xyxy[ignored], class_id[ignored]))
    return Dataset(root.name, "visdrone-det", CLASSES, records)


def read_sequences(root: Path, sequences: list[Path]) -> Dataset:
    annotations = _annotations(root)
    records = []
    for folder in sequences:
        rows = None
        if annotations:  # the challenge's test split has none
            if folder.name not in annotations:
                raise DataError(f"{folder} has no annotations/{folder.name}.txt")
            table = files.read_table(annotations[folder.name], VIDEO_LAYOUT, optional=2)
            rows = SequenceRows(table.whole(0, "frame", 1), table.whole(1, "id", -1), *_parse(table, 2))
        records += sequence_records(folder, rows)
    name = sequences[0].name if len(sequences) == 1 else root.name
    return Dataset(name, "visdrone-video", CLASSES if annotations else (), records)


def _annotations(root: Path) -> dict[str, Path]:
    return files.text_files(files.child(root, "annotations"))


def _parse(table: files.NumberTable, column: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Boxes, classes and which rows are ignored, from the six columns that start at `column`."""
    class_id = _CLASS_OF_CATEGORY[table.whole(column + 5, "category", 0, len(CLASSES) + 1)]
    counted = table.whole(column + 4, "score of a ground-truth box", 0, 1)
    return to_xyxy(table.xywh(column)), class_id, (class_id < 0) | (counted == 0)
