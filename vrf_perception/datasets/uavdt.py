"""UAVDT: frames in UAV-benchmark-M, ground truth in UAV-benchmark-MOTD_v1.0/GT, and the split in M_attr."""

from functools import partial
from pathlib import Path

import numpy as np

from vrf_perception.datasets import files
from vrf_perception.datasets.records import REGION, Dataset, to_xyxy
from vrf_perception.datasets.sequences import SequenceRows, sequence_records
from vrf_perception.errors import DataError

CLASSES = ("car", "truck", "bus")
FRAMES = "UAV-benchmark-M"
TRUTH = "UAV-benchmark-MOTD_v1.0"
OBJECT_LAYOUT = "frame,id,left,top,width,height,out-of-view,occlusion,category"
REGION_LAYOUT = "frame,id,left,top,width,height,score,in-view,occlusion"


def find(path: Path) -> files.Splits:
    """`path` is the folder that the archives were unpacked in, its UAV-benchmark-M, or one sequence of that."""
    if path.parent.name.lower() == FRAMES.lower() and files.has_images(path):
        return {"all": partial(read, path.parents[1], [path])}
    root = path.parent if path.name.lower() == FRAMES.lower() else path
    sequences = [folder for folder in files.entries(files.child(root, FRAMES)) if folder.is_dir()]
    if not sequences:
        return {}
    splits: files.Splits = {}
    for split in ("train", "test"):
        listed = files.entries(files.child(files.child(root, "M_attr"), split))
        names = {file.name.split("_")[0].strip() for file in listed}
        if chosen := [folder for folder in sequences if folder.name in names]:
            splits[split] = partial(read, root, chosen)
    return splits or {"all": partial(read, root, sequences)}


def read(root: Path, sequences: list[Path]) -> Dataset:
    truth = files.child(files.child(root, TRUTH), "GT")
    records = [record for folder in sequences for record in sequence_records(folder, _rows(truth, folder.name))]
    return Dataset(sequences[0].name if len(sequences) == 1 else root.name, "uavdt", CLASSES, records)


def _rows(truth: Path, sequence: str) -> SequenceRows:
    objects_file, regions_file = (files.child(truth, f"{sequence}_gt_{kind}.txt") for kind in ("whole", "ignore"))
    if not objects_file.is_file():
        raise DataError(f"{objects_file} is missing: unpack {TRUTH} beside {FRAMES}")
    tables = [files.read_table(objects_file, OBJECT_LAYOUT)]
    if regions_file.is_file():
        tables.append(files.read_table(regions_file, REGION_LAYOUT, optional=3))
    frame = np.concatenate([table.whole(0, "frame", 1) for table in tables])
    class_id = np.full(len(frame), REGION)
    class_id[: len(tables[0].values)] = tables[0].whole(8, "category", 1, len(CLASSES)) - 1
    track_id = np.concatenate([table.whole(1, "id", -1) for table in tables])
    xyxy = to_xyxy(np.concatenate([table.xywh(2) for table in tables]))
    return SequenceRows(frame, track_id, xyxy, class_id, class_id == REGION)
