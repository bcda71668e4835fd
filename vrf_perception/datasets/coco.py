"""COCO JSON, laid out as COCO itself, Roboflow, CVAT or Label Studio export it."""

import json
import math
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vrf_perception.datasets import files
from vrf_perception.datasets.records import Dataset, Record, to_xyxy
from vrf_perception.errors import DataError
from vrf_perception.media.images import image_size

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
    categories = sorted(_without_parents(content), key=lambda category: int(category["id"]))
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
            if degrees := _rotation(annotation):
                left, top, width, height = _around_turned_box(left, top, width, height, degrees)
            is_crowd = int(annotation.get("iscrowd") or 0)
            row = [left, top, width, height, class_of[annotation["category_id"]], area, is_crowd]
            rows[annotation["image_id"]].append(row)
        except (KeyError, TypeError, ValueError, OverflowError):
            problem = "needs a bbox [left, top, width, height] and a listed image_id and category_id"
            raise DataError(f"{file}: annotation {number} {problem}: {str(annotation)[:160]}") from None
    images = sorted(content["images"], key=lambda image: image["id"])  # pycocotools breaks ties in this order
    paths = _image_paths(file, [image["file_name"] for image in images])
    records = []
    for image, name, path in zip(images, files.unique_names(paths), paths, strict=True):
        values = np.array(rows[image["id"]], np.float64).reshape(-1, 7)
        xyxy, class_id, crowd = to_xyxy(values), values[:, 4].astype(np.int64), values[:, 6] > 0
        truth = xyxy[~crowd], class_id[~crowd], xyxy[crowd], class_id[crowd]
        size = image_size(path)
        if size != (int(image.get("width") or size[0]), int(image.get("height") or size[1])):
            stated = f"{image.get('width')}x{image.get('height')}"
            raise DataError(f"{path} is {size[0]}x{size[1]}, but {file.name} annotates it at {stated}")
        records.append(Record(name, path, *size, *truth, area=values[~crowd, 5]))
    return Dataset(file.stem, "coco", class_names, records)


def _without_parents(content: dict[str, Any]) -> list[dict[str, Any]]:
    """The categories, less those that only group others, as the one that Roboflow names after the project does."""
    categories = content["categories"]
    parents = {each.get("supercategory") for each in categories} - {
        each["name"] for each in categories if each.get("supercategory") not in (None, "", "none")
    }
    used = {annotation.get("category_id") for annotation in content.get("annotations", ())}
    return [each for each in categories if not each["name"] or each["name"] not in parents or each["id"] in used]


def _rotation(annotation: dict[str, Any]) -> float:
    """Degrees. CVAT stores a turned box as an upright one with this attribute."""
    attributes = annotation.get("attributes")
    degrees = attributes.get("rotation") if isinstance(attributes, dict) else None
    return degrees if isinstance(degrees, int | float) and math.isfinite(degrees) else 0


def _around_turned_box(left: float, top: float, width: float, height: float, degrees: float) -> tuple[float, ...]:
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    across, down = width * cos + height * sin, width * sin + height * cos
    return left + (width - across) / 2, top + (height - down) / 2, across, down


def _image_paths(file: Path, names: list[str]) -> list[Path]:
    """Folders named after this split are searched before the others, and those of other splits never."""
    root = file.parent.parent if file.parent.name.lower() == "annotations" else file.parent
    images = files.child(root, "images")
    nested = [folder for folder in files.entries(root) + files.entries(images) if folder.is_dir()]
    split = files.split_name(file.stem)
    own = [folder for folder in nested if split != "all" and files.split_name(folder.name) == split]
    own = [folder for folder in nested if file.stem == f"instances_{folder.name}"] + own  # a subset of CVAT's
    neutral = [folder for folder in nested if split == "all" or files.split_name(folder.name) == "all"]
    folders = [*own, *(folder / "images" for folder in own), file.parent, root, *neutral]
    paths = []
    for name in names:
        path = next(filter(Path.is_file, files.locate(name, folders)), None)
        if path is None:
            raise DataError(
                f"{file} lists {name}, which is not beside it, nor in images/ or a split's folder in {root}"
            )
        folders = [folder for folder in folders if folder / name == path] or folders  # one folder holds them all
        paths.append(path)
    return paths
