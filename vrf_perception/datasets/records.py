"""The one record type that every reader yields."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

REGION = -1
"""In `Record.ignored_class`: an area that nobody labelled."""
OTHER = -2
"""In `Record.ignored_class`: an object of none of the data's classes, which VisDrone calls "others"."""


@dataclass(frozen=True, eq=False)
class Record:
    """One image and its ground truth. Boxes are float64 xyxy in pixels, as annotated: some are empty or overhang.

    Attributes:
        name: unique in its data set: the image's stem, or "<sequence>/<frame>".
        path: the image file; None for a frame of a bag.
        xyxy: [N, 4] the objects to be found.
        class_id: [N] indices into `Dataset.class_names`.
        ignored: [K, 4] areas that are neither an object to be found nor background.
        ignored_class: [K] `REGION`, `OTHER`, or the class of a crowd (COCO's `iscrowd`, VisDrone's score 0).
        track_id: [N] identities within the sequence, where the data has them.
        area: [N] where the data states areas of its own, as COCO JSON does; they decide an object's size class.
        sequence: the video that the image belongs to, if any.
        frame: its number in that video, from 1.
    """

    name: str
    path: Path | None
    width: int
    height: int
    xyxy: np.ndarray = field(default_factory=lambda: np.zeros((0, 4)))
    class_id: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    ignored: np.ndarray = field(default_factory=lambda: np.zeros((0, 4)))
    ignored_class: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    track_id: np.ndarray | None = None
    area: np.ndarray | None = None
    sequence: str | None = None
    frame: int = 0


@dataclass(frozen=True, eq=False)
class Dataset:
    """Records in order; the frames of a sequence are together and in time order.

    Attributes:
        format: what it was read as, such as "visdrone-det".
        class_names: empty for images without labels; "0", "1", ... where the data does not name its classes.
    """

    name: str
    format: str
    class_names: tuple[str, ...]
    records: Sequence[Record]

    @property
    def labelled(self) -> bool:
        return bool(self.class_names)

    @property
    def is_video(self) -> bool:
        return any(record.sequence is not None for record in self.records)

    @property
    def has_identities(self) -> bool:
        return self.is_video and all(record.track_id is not None for record in self.records)

    def __len__(self) -> int:
        return len(self.records)

    def __iter__(self) -> Iterator[Record]:
        return iter(self.records)


def to_xyxy(xywh: np.ndarray) -> np.ndarray:
    return np.concatenate((xywh[:, :2], xywh[:, :2] + xywh[:, 2:4]), 1)


def to_xywh(xyxy: np.ndarray) -> np.ndarray:
    return np.concatenate((xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]), 1)
