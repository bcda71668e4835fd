"""Recognises a data set from its folder as downloaded."""

import itertools
import os
from functools import partial
from pathlib import Path

from vrf_perception.datasets import coco, files, uavdt, visdrone, yolo
from vrf_perception.datasets.records import Dataset, Record
from vrf_perception.errors import DataError
from vrf_perception.media.images import image_size, list_images

# The original annotations come first: converters leave their output beside them, without the ignored regions.
FINDERS = (uavdt.find, visdrone.find, yolo.find, coco.find)
DEFAULT_SPLITS = ("val", "test", "test-dev")


def find_splits(path: str | Path) -> files.Splits:
    """The splits at `path`: "train", "val", "test", ..., or "all" for a folder whose name does not say."""
    path = Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100 (resolving links would lose the layout)
    if not path.exists():
        raise DataError(f"{path} does not exist")
    if splits := _splits_under(path, depth=2):
        return splits
    raise DataError(
        f"{path} is not a data set: expected VisDrone's annotations/ with images/ or sequences/, UAVDT's "
        f"{uavdt.FRAMES}, a COCO JSON file, a YOLO data.yaml or labels/, or a folder of images"
    )


def read_dataset(path: str | Path, split: str | None = None) -> Dataset:
    """The data set at `path`. Of several splits, the default is val, or else test."""
    splits = find_splits(path)
    if split is None:
        chosen = next(iter(splits)) if len(splits) == 1 else next((s for s in DEFAULT_SPLITS if s in splits), None)
    else:
        chosen = split if split in splits else files.SPLIT_WORDS.get(split.lower())
    if chosen not in splits:
        problem = f"has no split {split!r}" if split else "holds several data sets"
        raise DataError(f"{path} {problem}: choose the split from {', '.join(splits)}")
    return splits[chosen]()


def _splits_under(path: Path, depth: int) -> files.Splits:
    for find in FINDERS:
        if splits := find(path):
            return splits
    images = files.child(path, "images")
    if files.has_images(images):
        return {files.split_name(path.name): partial(_read_unlabelled, path.name, images)}
    found = [
        (folder, split, reader)
        for folder in (files.entries(path) if depth else ())
        if folder.is_dir()
        for split, reader in _splits_under(folder, depth - 1).items()
    ]
    names = [files.split_name(folder.name) if split == "all" else split for folder, split, _ in found]
    if files.has_images(path) and set(names) <= {"all"}:  # a preview picture beside real splits does not count
        return {files.split_name(path.name): partial(_read_unlabelled, path.name, path)}
    return {
        name if names.count(name) == 1 else f"{folder.name}/{split}".removesuffix("/all"): reader
        for name, (folder, split, reader) in zip(names, found, strict=True)
    }


def _read_unlabelled(name: str, folder: Path) -> Dataset:
    if xml := next(itertools.chain(folder.glob("*.xml"), folder.parent.glob("[aA]nnotations.xml")), None):
        files.log.warning("%s is not read: export the labels as COCO or YOLO", xml)
    paths = list_images(folder)
    names = files.unique_names(paths)
    records = [Record(stem, path, *image_size(path)) for stem, path in zip(names, paths, strict=True)]
    return Dataset(name, "images", (), records)
