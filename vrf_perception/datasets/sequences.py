"""What the video formats share: numbered frames, and one annotation file for all of them."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vrf_perception.datasets.files import note_left_out
from vrf_perception.datasets.records import Record
from vrf_perception.errors import DataError
from vrf_perception.media.images import image_size, list_images


@dataclass(frozen=True)
class SequenceRows:
    """The annotations of a whole sequence. `ignored` marks the rows that go to `Record.ignored`."""

    frame: np.ndarray
    track_id: np.ndarray
    xyxy: np.ndarray
    class_id: np.ndarray
    ignored: np.ndarray


def rows_by_frame(frame: np.ndarray) -> dict[int, np.ndarray]:
    """The row indices of each frame number, in file order."""
    order = np.argsort(frame, kind="stable")
    numbers, starts = np.unique(frame[order], return_index=True)
    return dict(zip(numbers.tolist(), np.split(order, starts[1:]), strict=False))


def frame_paths(folder: Path) -> dict[int, Path]:
    """A sequence's images by the number that ends their names."""
    frames: dict[int, Path] = {}
    for path in list_images(folder):
        digits = re.search(r"\d+$", path.stem)
        if not digits or int(digits[0]) == 0 or frames.setdefault(int(digits[0]), path) != path:
            raise DataError(f"{path}: each frame's name must end in its own number, from 1, as in 0000001.jpg")
    if not frames:
        raise DataError(f"{folder} holds no frames")
    return dict(sorted(frames.items()))


def sequence_records(folder: Path, rows: SequenceRows | None) -> list[Record]:
    frames = frame_paths(folder)
    size = image_size(next(iter(frames.values())))
    groups = {} if rows is None else rows_by_frame(rows.frame)
    note_left_out(len(groups.keys() - frames.keys()), "frames", folder)
    identified = rows is not None and bool((rows.track_id[~rows.ignored] >= 0).all())
    records = []
    for frame, path in frames.items():
        truth = {}
        if rows is not None:
            here = groups.get(frame, np.zeros(0, int))
            objects, ignored = here[~rows.ignored[here]], here[rows.ignored[here]]
            truth = {
                "xyxy": rows.xyxy[objects],
                "class_id": rows.class_id[objects],
                "ignored": rows.xyxy[ignored],
                "ignored_class": rows.class_id[ignored],
            }
            if identified:
                truth["track_id"] = rows.track_id[objects]
        records.append(Record(f"{folder.name}/{frame:07d}", path, *size, sequence=folder.name, frame=frame, **truth))
    return records
