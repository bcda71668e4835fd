"""Which images a run trains on, and which it is validated on."""

import hashlib
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from vrf_perception.class_names import find_classes
from vrf_perception.datasets.layouts import find_splits, read_dataset
from vrf_perception.datasets.records import Dataset, Record
from vrf_perception.errors import DataError

HOLDOUT_SHARE = 0.1  # of the training images
HOLDOUT_RUNS = 5  # blocks of consecutive files

DataPaths = str | Path | Sequence[str | Path]


def read_splits(data: DataPaths, split: str | None, val: str, most: int) -> tuple[Dataset, Dataset | None]:
    """The training images and at most `most` for validation. `val` is "auto", "holdout", "none" or a path."""
    paths = [data] if isinstance(data, str | Path) else data
    parts = [_read_one(path, split, val, most) for path in paths]
    if len(parts) == 1:
        return parts[0]
    train = joined([train for train, _ in parts])
    validations = [validation for _, validation in parts if validation]
    if not validations:
        return train, None
    validation = joined(validations)
    each_once = list({record.path: record for record in validation}.values())
    _require_apart(train, validation)
    return train, thinned(replace(validation, records=each_once), most)


def _read_one(path: str | Path, split: str | None, val: str, most: int) -> tuple[Dataset, Dataset | None]:
    splits = find_splits(path)
    split = split or next((name for name in ("train", "all") if name in splits), None)
    if split is None:
        raise DataError(f"{path} has no train split: to train on {' or '.join(splits)} all the same, pass --split")
    train = _with_objects(read_dataset(path, split), path)
    source = val.lower()
    if source == "none":
        return train, None
    if source == "holdout" or (source == "auto" and ("val" not in splits or split == "val")):
        return hold_out(train, most)
    validation = _with_objects(splits["val"](), path) if source == "auto" else _with_objects(read_dataset(val), val)
    _require_apart(train, validation)
    return train, thinned(validation, most)


def _require_apart(train: Dataset, validation: Dataset) -> None:
    if seen := {record.path for record in train} & {record.path for record in validation}:
        raise DataError(f"{len(seen)} validation images are training images too: use --val holdout or --val none")


def joined(datasets: Sequence[Dataset]) -> Dataset:
    """All the images as one data set, with every class of any. A class keeps the first of its spellings."""
    names: tuple[str, ...] = ()
    records: list[Record] = []
    for dataset in datasets:
        rows = find_classes(dataset.class_names, names)
        names += tuple(name for name, row in zip(dataset.class_names, rows, strict=True) if row < 0)
        records += _relabelled(dataset, names).records
    title = " and ".join(dict.fromkeys(dataset.name for dataset in datasets))
    return Dataset(title, datasets[0].format, names, records)


def hold_out(dataset: Dataset, most: int) -> tuple[Dataset, Dataset]:
    """Sets a tenth aside in a few blocks of consecutive files, since neighbours are often frames of one flight."""
    count = min(most, max(1, round(len(dataset) * HOLDOUT_SHARE)))
    runs = min(HOLDOUT_RUNS, count)
    held = np.zeros(len(dataset), bool)
    for number, part in enumerate(np.array_split(np.arange(len(dataset)), runs)):
        held[part[-((count + number) // runs) :]] = True
    train, val = ([dataset.records[index] for index in np.flatnonzero(mask).tolist()] for mask in (~held, held))
    if not all(any(len(record.xyxy) for record in records) for records in (train, val)):
        raise DataError(f"{dataset.name} has too few labelled images to hold some out: pass --val none or --val DATA")
    return replace(dataset, records=train), replace(dataset, name=f"a held-out slice of {dataset.name}", records=val)


def thinned(dataset: Dataset, most: int) -> Dataset:
    """At most `most` of the images, evenly spread, of which at least one has objects."""
    chosen = np.linspace(0, len(dataset) - 1, min(most, len(dataset))).round().astype(int)
    if not any(len(dataset.records[index].xyxy) for index in chosen):
        chosen[0] = np.argmax([len(record.xyxy) for record in dataset])
    return replace(dataset, records=[dataset.records[index] for index in chosen])


def with_classes(dataset: Dataset, class_names: tuple[str, ...]) -> Dataset:
    """The data set relabelled for a longer list of classes. It stays as it is if the list lacks one of its own."""
    if not set(dataset.class_names) < set(class_names):
        return dataset
    return _relabelled(dataset, class_names)


def _relabelled(dataset: Dataset, class_names: tuple[str, ...]) -> Dataset:
    index = np.array(find_classes(dataset.class_names, class_names))

    def moved(classes: np.ndarray) -> np.ndarray:
        return np.where(classes < 0, classes, index[classes.clip(0)])  # below 0 are kinds of ignored region

    records = [replace(r, class_id=moved(r.class_id), ignored_class=moved(r.ignored_class)) for r in dataset]
    return replace(dataset, class_names=class_names, records=records)


def fingerprint(dataset: Dataset) -> str:
    """Changes when an image's name or size, or any label, does; not when the folder moves."""
    digest = hashlib.sha256(repr(dataset.class_names).encode())
    for record in dataset:
        digest.update(f"{record.name} {record.width} {record.height}".encode(errors="surrogateescape"))
        digest.update(record.xyxy.tobytes() + record.class_id.tobytes() + record.ignored.tobytes())
    return digest.hexdigest()[:16]


def image_digest(*datasets: Dataset | None) -> str:
    """Changes when the content of any image file does."""
    paths = [record.path for dataset in datasets for record in dataset or () if record.path]
    with ThreadPoolExecutor() as readers:
        checksums = list(readers.map(lambda path: zlib.crc32(path.read_bytes()), paths))
    return hashlib.sha256(repr(checksums).encode()).hexdigest()[:16]


def _with_objects(dataset: Dataset, path: str | Path) -> Dataset:
    if not any(len(record.xyxy) for record in dataset):
        raise DataError(f"{path}: {dataset.name} has no labelled objects")
    return dataset
