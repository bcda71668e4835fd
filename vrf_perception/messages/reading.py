"""Reads stamps and Detection2DArray straight from CDR bytes, without building thousands of message objects."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vrf_perception.detections import Detections
from vrf_perception.errors import DataError

NANOSECONDS = 1_000_000_000
_POSE_BYTES = (7 + 36) * 8


def _byte_order(data: bytes) -> str:
    return "<" if data[1:2] == b"\x01" else ">"


def stamp_of(data: bytes) -> int:
    """The stamp, in nanoseconds, of any serialized message that starts with a header."""
    if len(data) < 12:
        raise DataError("a message is too short to hold a header")
    seconds, nanoseconds = struct.unpack_from(f"{_byte_order(data)}iI", data, 4)
    return seconds * NANOSECONDS + nanoseconds


def restamped(data: bytes, stamp: int) -> bytes:
    packed = struct.pack(f"{_byte_order(data)}iI", *divmod(stamp, NANOSECONDS))
    return b"".join((data[:4], packed, memoryview(data)[12:]))  # a slice of bytes would copy a frame once more


def length_of(data: bytes) -> int:
    """The length of the array that follows a serialized message's header."""
    count = struct.Struct(f"{_byte_order(data)}I").unpack_from
    return count(data, 16 + count(data, 12)[0] + 3 & ~3)[0]


@dataclass(frozen=True, eq=False)
class Boxes:
    """The content of a Detection2DArray.

    Attributes:
        xyxy: [N, 4] float64.
        ids: [N] as published; empty where there is no track.
        hypotheses: for each `class_id` string, the rows that carry it and their scores.
    """

    xyxy: np.ndarray
    ids: list[str]
    hypotheses: dict[str, tuple[list[int], list[float]]]

    def scores(self, class_names: Sequence[str]) -> np.ndarray:
        """[N, classes]. A `class_id` is a class name, or its index in decimal."""
        columns = {str(index): index for index in range(len(class_names))}
        columns |= {name: index for index, name in enumerate(class_names)}
        scores = np.zeros((len(self.ids), len(class_names)), np.float32)
        for name, (rows, values) in self.hypotheses.items():
            if name not in columns:
                raise DataError(f"a detection has the class {name!r}, which is not one of {', '.join(class_names)}")
            scores[rows, columns[name]] = values
        return scores

    def track_ids(self, numbers: dict[str, int]) -> np.ndarray | None:
        """[N], or None unless every box has an id. `numbers` remembers what was given to ids that are not numbers."""
        if not all(self.ids):
            return None
        ids = [
            int(i) if i.isdecimal() and len(i) < 16 else numbers.setdefault(i, 10**15 + len(numbers)) for i in self.ids
        ]
        return np.array(ids, np.int64)

    def detections(self, class_names: Sequence[str], numbers: dict[str, int] | None = None) -> Detections:
        track_id = self.track_ids({} if numbers is None else numbers) if self.ids else None
        return Detections(self.xyxy, self.scores(class_names), track_id)


def parse_boxes(data: bytes) -> Boxes:
    """Reads a serialized Detection2DArray, stepping over the unused pose that is nine tenths of each hypothesis."""
    order = _byte_order(data)
    count, real, box = (struct.Struct(order + layout).unpack_from for layout in ("I", "d", "5d"))
    boxes, ids = [], []
    hypotheses: dict[bytes, tuple[list[int], list[float]]] = {}
    # Offsets count from the start of `data`, but CDR aligns from byte 4: hence (at + 3 & ~7) + 4 for a float64.
    try:
        at = 16 + count(data, 12)[0] + 3 & ~3
        total, at = count(data, at)[0], at + 4
        for row in range(total):
            at = at + 3 & ~3
            at = at + 12 + count(data, at + 8)[0] + 3 & ~3
            results, at = count(data, at)[0], at + 4
            for _ in range(results):
                end = at + 4 + count(data, at)[0]
                name = data[at + 4 : end - 1]
                rows, scores = hypotheses.get(name) or hypotheses.setdefault(name, ([], []))
                at = (end + 3 & ~7) + 4
                rows.append(row)
                scores.append(real(data, at)[0])
                at += 8 + _POSE_BYTES
            at = (at + 3 & ~7) + 4
            boxes.append(box(data, at))
            start, at = at + 44, at + 44 + count(data, at + 40)[0]
            ids.append(data[start : at - 1].decode())
        named = {name.decode(): columns for name, columns in hypotheses.items()}
    except (struct.error, UnicodeDecodeError):
        raise DataError("a Detection2DArray is cut short, or is not in the layout of vision_msgs 4") from None
    values = np.array(boxes, np.float64).reshape(-1, 5)
    if not np.isfinite(values).all():
        raise DataError("a Detection2DArray has a box that is not finite")
    centre, half = values[:, :2], values[:, 3:] / 2
    return Boxes(np.concatenate((centre - half, centre + half), 1), ids, named)
