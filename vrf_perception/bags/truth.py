"""How a bag carries ground truth: two Detection2DArray topics, and one of JSON with each frame's name and size."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from vrf_perception.bags.reading import Bag
from vrf_perception.datasets.records import OTHER, REGION, Dataset, Record
from vrf_perception.errors import DataError
from vrf_perception.media.encodings import MAX_SIDE
from vrf_perception.messages.reading import Boxes, parse_boxes, stamp_of
from vrf_perception.messages.typestore import DETECTIONS, STRING

VERSION = 1
OBJECTS = "/ground_truth"
IGNORED = "/ground_truth/ignored"
DETAILS = "/ground_truth/details"
KINDS = {REGION: "[region]", OTHER: "[other]"}


def truth_messages(
    dataset: Dataset, record: Record, header: dict[str, Any], stamp: int
) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """The topic, type and fields of each message that describes one frame."""
    details = {"version": VERSION, "stamp": stamp, "dataset": dataset.name, "format": dataset.format}
    details |= {name: getattr(record, name) for name in ("name", "sequence", "frame", "width", "height")}
    details |= {"classes": dataset.class_names, "area": None if record.area is None else record.area.tolist()}
    yield DETAILS, STRING, {"data": json.dumps(details)}
    if dataset.labelled:
        names = dict(enumerate(dataset.class_names)) | KINDS
        yield OBJECTS, DETECTIONS, _array(header, record.xyxy, [names[i] for i in record.class_id], record.track_id)
        yield IGNORED, DETECTIONS, _array(header, record.ignored, [names[i] for i in record.ignored_class], None)


def read_truth(bag: Bag) -> tuple[Dataset, list[int]] | None:
    """The frames that a bag describes, and their stamps. Without details, `/ground_truth` alone is one sequence."""
    objects, ignored, details = {}, {}, {}
    for topic, _, data in bag.messages(OBJECTS, IGNORED, DETAILS):
        if topic == DETAILS:
            entry = _details(bag, data)
            details[entry["stamp"]] = entry
        elif topic == IGNORED:
            ignored[stamp_of(data)] = parse_boxes(data)
        elif stamp_of(data) in objects:
            raise DataError(f"{bag.path}: two {OBJECTS} messages have the same stamp, as in a recording of a loop")
        else:
            objects[stamp_of(data)] = parse_boxes(data)
    stamps = [stamp for stamp in objects if stamp in details or not details] if objects else list(details)
    if not stamps:
        return None
    seen = sorted({name for boxes in objects.values() for name in boxes.hypotheses})
    common: dict[str, Any] = next(iter(details.values()), {"dataset": bag.name, "format": "bag", "classes": seen})
    class_names = tuple(common["classes"]) if objects else ()
    records = []
    numbers: dict[str, int] = {}
    for index, stamp in enumerate(stamps, 1):
        entry = details.get(stamp) or {"name": f"{bag.name}/{index:07d}", "sequence": bag.name, "frame": index}
        fields = {"sequence": entry["sequence"], "frame": entry["frame"]}
        if boxes := objects.get(stamp):
            fields |= {
                "xyxy": boxes.xyxy,
                "class_id": _classes(boxes, class_names),
                "track_id": boxes.track_ids(numbers),
            }
            fields["area"] = None if entry.get("area") is None else np.array(entry["area"], np.float64)
        if boxes := ignored.get(stamp):
            kinds = np.array([*range(len(class_names)), *KINDS])
            fields |= {"ignored": boxes.xyxy, "ignored_class": kinds[_classes(boxes, (*class_names, *KINDS.values()))]}
        records.append(
            Record(entry["name"], None, entry.get("width", MAX_SIDE), entry.get("height", MAX_SIDE), **fields)
        )
    return Dataset(common["dataset"], common["format"], class_names, records), stamps


def _array(header: dict[str, Any], xyxy: np.ndarray, names: list[str], ids: np.ndarray | None) -> dict[str, Any]:
    detections = []
    for row, (left, top, right, bottom) in enumerate(xyxy.tolist()):
        centre = {"position": {"x": (left + right) / 2, "y": (top + bottom) / 2}}
        detections.append(
            {
                "header": header,
                "results": [{"hypothesis": {"class_id": names[row], "score": 1.0}}],
                "bbox": {"center": centre, "size_x": right - left, "size_y": bottom - top},
                "id": "" if ids is None else str(ids[row]),
            }
        )
    return {"header": header, "detections": detections}


def _classes(boxes: Boxes, class_names: tuple[str, ...]) -> np.ndarray:
    """Each box's class, whatever its score: a simulator's ground truth often leaves that at 0."""
    class_id = np.full(len(boxes.ids), -1)
    for name, (rows, _) in boxes.hypotheses.items():
        class_id[rows] = class_names.index(name) if name in class_names else -1
    if (class_id < 0).any() or sum(len(rows) for rows, _ in boxes.hypotheses.values()) != len(class_id):
        raise DataError(f"each ground-truth box needs exactly one class out of {', '.join(class_names)}")
    return class_id


def _details(bag: Bag, data: bytes) -> dict[str, Any]:
    try:
        entry = json.loads(bag.decode(data, STRING).data)
        newer = entry["version"] > VERSION
    except (ValueError, KeyError, TypeError):
        raise DataError(f"{bag.path}: {DETAILS} was not written by `vrf bag`") from None
    if newer:
        raise DataError(f"{bag.path} has ground truth of version {entry['version']}: update vrf_perception to read it")
    return entry
