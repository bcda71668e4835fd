"""COCO JSON, laid out as COCO itself, Roboflow or CVAT export it."""

import json
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vrf_perception.datasets import files
from vrf_perception.datasets.records import Dataset, Record, to_xyxy
from vrf_perception.errors import DataError

NOT_DETECTION = ("captions", "person_keypoints", "stuff", "panoptic", "image_info", "notes")


def find(path: Path) -> files.Splits:
    """`path` is an annotation file, or a folder that holds some, directly or under annotations/."""
    if path.is_file():
        return {files.split_name(path.stem): partial(read, path)} if path.suffix.lower() == ".json" else {}
    found = defaultdict(list)
    for file in files.entries(files.child(path, "annotations")) + files.entries(path):
        is_candidate = file.suffix.lower() == ".json" and not file.name.startswith(NOT_DETECTION)
        if is_candidate and b'"categories"' in file.read_bytes():
            split = files.split_name(file.stem)
            found[files.split_name(path.name) if split == "all" else split].append(file)
    return {split: partial(_read_only_one, candidates) for split, candidates in found.items()}


def read(file: Path) -> Dataset:
    try:
        content = json.loads(files.read_text(file))
    except json.JSONDecodeError as error:
        raise DataError(f"{file}:{error.lineno}: not valid JSON: {error.msg}") from None
    try:
        return _dataset(file, content)
    except DataError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"the key {error} is missing" if isinstance(error, KeyError) else error
        raise DataError(f"{file} is not COCO ground truth, with images, annotations and categories: {cause}") from None


def _read_only_one(candidates: list[Path]) -> Dataset:
    if len(candidates) > 1:
        raise DataError(f"several COCO files could be meant; name one of {', '.join(map(str, candidates[:5]))}")
    return read(candidates[0])


def _dataset(file: Path, content: dict[str, Any]) -> Dataset:
    categories = sorted(content["categories"], key=lambda category: int(category["id"]))
    named = {
        category["id"]: "" if category["name"] is None else str(category["name"]).strip() for category in categories
    }
    if not all(named.values()):
        raise DataError(f"{file}: a category has no name")
    class_names = tuple(dict.fromkeys(named.values()))  # Roboflow may list a class a second time, as its own parent
    class_of = {category: class_names.index(name) for category, name in named.items()}
    rows: dict[Any, list[list[float]]] = {image["id"]: [] for image in content["images"]}
    if not rows or len(rows) != len(content["images"]):
        raise DataError(f"{file} must list at least one image, and each under an id of its own")
    for number, annotation in enumerate(content.get("annotations", ()), 1):
        try:
            left, top, width, height = map(float, annotation["bbox"])
            area = float(annotation.get("area", width * height))
            if not (width >= 0 and height >= 0 and abs(left) + abs(top) + width + height < files.LARGEST_VALUE):
                raise ValueError
            is_crowd = int(annotation.get("iscrowd") or 0)
            row = [left, top, width, height, class_of[annotation["category_id"]], area, is_crowd]
            rows[annotation["image_id"]].append(row)
        except (KeyError, TypeError, ValueError, OverflowError):
            problem = "needs a bbox [left, top, width, height] and a listed image_id and category_id"
            raise DataError(f"{file}: annotation {number} {problem}: {str(annotation)[:160]}") from None
    images = sorted(content["images"], key=lambda image: image["id"])  # pycocotools breaks ties in this order
    names = [Path(image["file_name"].replace("\\", "/")) for image in images]
    folder = _image_folder(file, names[0])
    paths = [folder / name for name in names]
    records = []
    for image, name, path in zip(images, files.unique_names(paths), paths, strict=True):
        values = np.array(rows[image["id"]], np.float64).reshape(-1, 7)
        xyxy, class_id, crowd = to_xyxy(values), values[:, 4].astype(np.int64), values[:, 6] > 0
        truth = xyxy[~crowd], class_id[~crowd], xyxy[crowd], class_id[crowd]
        size = files.image_size(path)
        if size != (int(image.get("width") or size[0]), int(image.get("height") or size[1])):
            stated = f"{image.get('width')}x{image.get('height')}"
            raise DataError(f"{path} is {size[0]}x{size[1]}, but {file.name} annotates it at {stated}")
        records.append(Record(name, path, *size, *truth, area=values[~crowd, 5]))
    return Dataset(file.stem, "coco", class_names, records)


def _image_folder(file: Path, first: Path) -> Path:
    """The folder that the file names are relative to. Folders named after this split come before the others."""
    root = file.parent.parent if file.parent.name.lower() == "annotations" else file.parent
    images = files.child(root, "images")
    nested = [folder for folder in files.entries(root) + files.entries(images) if folder.is_dir()]
    split = files.split_name(file.stem)
    own = [folder for folder in nested if split != "all" and files.split_name(folder.name) == split]
    neutral = [folder for folder in nested if split == "all" or files.split_name(folder.name) == "all"]
    for folder in (*own, *(folder / "images" for folder in own), file.parent, root, *neutral):
        if (folder / first).is_file():
            return folder
    raise DataError(f"{file} lists {first}, which is not beside it, nor in images/ or a split's folder under {root}")
