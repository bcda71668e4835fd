"""YOLO folders: one text file of normalised boxes an image, with or without a data.yaml."""

import itertools
import os
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from vrf_perception.datasets import files
from vrf_perception.datasets.records import Dataset, Record
from vrf_perception.errors import DataError
from vrf_perception.media.images import IMAGE_SUFFIXES, image_size, list_images

NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
MAX_CLASSES = 10_000
OVERHANG = 0.1  # exporters let boxes pass the border a little; pixel coordinates are far beyond this


def find(path: Path) -> files.Splits:
    """`path` is a data.yaml or its folder, a folder with images/ and labels/, or the images of one split."""
    if path.is_file() and path.suffix.lower() not in (".yaml", ".yml"):
        return {}
    config, path = (path, path.parent) if path.is_file() else (_config_in(path), path)
    if config and (splits := _listed_splits(config)):
        return splits
    images = files.child(path, "images")
    folders = [path, images, *(folder for folder in files.entries(images) if folder.is_dir())]
    folders += [files.child(folder, "images") for folder in files.entries(path)] if config else []
    found: files.Splits = {}
    for folder in folders:
        if files.has_images(folder) and _label_files(folder):
            name = folder.parent.name if folder.name.lower() == "images" else folder.name
            split = files.split_name(name)
            found[name if split in found else split] = partial(read, name, [folder], config)
    return found


def read(name: str, sources: list[Path], config: Path | None) -> Dataset:
    """`sources` are images, folders of them, or text files that list them."""
    paths = [path for source in sources for path in _images(source)]
    if not paths:
        raise DataError(f"no images in {', '.join(map(str, sources))}")
    class_names, config = _class_names(config, paths[0].parent)
    has_keypoints = config is not None and "kpt_shape" in _load(config)
    label_files = cache(_label_files)
    records = []
    for record_name, path in zip(files.unique_names(paths), paths, strict=True):
        width, height = image_size(path)
        if file := label_files(path.parent).get(path.stem):  # by YOLO's convention, an image without one is background
            table = _read_labels(file, has_keypoints)
            class_id = table.whole(0, "class", 0, (len(class_names) or MAX_CLASSES) - 1)
            xyxy = table.values[:, 1:] * (width, height, width, height)
            records.append(Record(record_name, path, width, height, xyxy, class_id))
        else:
            records.append(Record(record_name, path, width, height))
    if not any(label_files(path.parent).get(path.stem) for path in paths):
        return Dataset(name, "images", (), records)
    count = 1 + max(int(record.class_id.max(initial=0)) for record in records)
    return Dataset(name, "yolo", class_names or tuple(map(str, range(count))), records)


def _read_labels(path: Path, has_keypoints: bool) -> files.NumberTable:
    """Rows of class and normalised xyxy. A polygon, as segmentation exports hold, gives the box around it.

    Keypoints after a box are dropped. So is one last column, in which CVAT puts a track's id and Ultralytics a score.
    """
    rows, lines = [], []
    for number, line in files.numbered_lines(path):
        try:
            class_id, *values = map(float, line.split())
            if len(values) in (4, 5) or has_keypoints:
                x, y, width, height = values[:4]
                rows.append([class_id, x - width / 2, y - height / 2, x + width / 2, y + height / 2])
            else:
                xs, ys = np.reshape(values[: len(values) // 2 * 2], (max(len(values) // 2, 3), 2)).T
                rows.append([class_id, xs.min(), ys.min(), xs.max(), ys.max()])
        except ValueError:
            raise DataError(
                f"{path}:{number}: expected the numbers class x y width height, not {line[:80]!r}"
            ) from None
        lines.append(number)
    table = files.make_table(path, rows, lines, 5)
    low, high = table.values[:, 1:3], table.values[:, 3:]
    table.require(high >= low, "the width or height is negative")
    inside = (np.abs((low + high) / 2 - 0.5) <= 0.5 + OVERHANG) & (high - low <= 1 + OVERHANG)
    table.require(inside, "coordinates must be fractions of the image, from 0 to 1")
    return table


def _label_files(images: Path) -> dict[str, Path]:
    """The labels of a folder of images: in the parallel labels/ or annotations/ tree, or beside the images."""
    folders = [images]
    if top := next((folder for folder in (images, *images.parents) if folder.name.lower() == "images"), None):
        folders[:0] = [files.child(top.parent, name) / images.relative_to(top) for name in ("labels", "annotations")]
    stems = {path.stem for path in files.entries(images) if path.suffix.lower() in IMAGE_SUFFIXES}
    for folder in folders:
        labels = files.text_files(folder)
        if labels.keys() & stems:
            return labels
    return {}


def _images(source: Path) -> list[Path]:
    if source.is_dir():
        here = sorted(list_images(source))
        return here + [path for folder in files.entries(source) if folder.is_dir() for path in _images(folder)]
    if not source.is_file():
        raise DataError(f"{source} does not exist")
    if source.suffix.lower() in IMAGE_SUFFIXES:
        return [source]
    return [next(files.locate(line, [source.parent]), source.parent / line) for _, line in files.numbered_lines(source)]


def _load(config: Path) -> dict[str, Any]:
    try:
        content = yaml.safe_load(files.read_text(config))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise DataError(f"{config}:{line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise DataError(f"{config} is not valid YAML") from None
    return content if isinstance(content, dict) else {}


def _config_in(folder: Path) -> Path | None:
    candidates = [path for path in files.entries(folder) if path.suffix.lower() in (".yaml", ".yml")]
    usual = [path for path in candidates if path.stem.lower() in ("data", "dataset")]
    configs = usual or [path for path in candidates if b"names" in path.read_bytes() and "names" in _load(path)]
    if len(configs) > 1:
        raise DataError(f"several files describe the data; name one of {', '.join(map(str, configs))}")
    return configs[0] if configs else None


def _listed_splits(config: Path) -> files.Splits:
    """Roboflow lists all three splits even if it exported fewer, and CVAT capitalises their names."""
    content = _load(config)
    sources = {}
    for key, value in content.items():
        if (split := files.SPLIT_WORDS.get(str(key).lower())) and value:
            listed = value if isinstance(value, list) else [value]
            sources[split] = [_locate(config.parent, str(content.get("path") or ""), str(entry)) for entry in listed]
    present = {split: paths for split, paths in sources.items() if any(path.exists() for path in paths)}
    if present and len(present) < len(sources):
        files.log.warning("%s lists splits that are absent: %s", config, ", ".join(sorted(sources.keys() - present)))
    return {s: partial(read, f"{config.parent.name} {s}", paths, config) for s, paths in (present or sources).items()}


def _locate(folder: Path, root: str, entry: str) -> Path:
    """A split's path. Downloads keep their author's `path:`, and Roboflow starts each entry with a needless "../"."""
    entry = entry.replace("\\", "/")
    candidates = folder / root / entry.removeprefix("../"), folder / entry.removeprefix("../"), folder / root / entry
    split = files.split_name(entry)
    moved = (path for path in files.locate(entry, [folder]) if files.split_name(os.path.relpath(path, folder)) == split)
    return next(itertools.chain(filter(Path.exists, candidates), moved), candidates[-1])


def _class_names(config: Path | None, images: Path) -> tuple[tuple[str, ...], Path | None]:
    """From the nearest folder with a data.yaml or a list of names; empty if none has. Also gives that data.yaml."""
    nearby = [next(iter(_label_files(images).values()), images / "labels").parent, images, *images.parents[:2]]
    for folder in nearby:
        if config := config or _config_in(folder):
            return _listed_names(config), config
        for file in (files.child(folder, name) for name in NAME_LISTS):
            if file.is_file():
                return tuple(line for _, line in files.numbered_lines(file)), None
    return (), None


def _listed_names(config: Path) -> tuple[str, ...]:
    names = _load(config).get("names")
    if isinstance(names, dict):
        numbered = {str(key): name for key, name in names.items()}
        names = [numbered.get(str(index)) for index in range(len(names))]
    if not names or not isinstance(names, list) or None in names:
        raise DataError(f"{config} needs `names`: a list of the classes, or one numbered from 0 without a gap")
    return tuple(map(str, names))
