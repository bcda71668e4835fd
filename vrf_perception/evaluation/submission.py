"""Folders of results in the VisDrone challenge's format: one text file an image, or one a sequence."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from vrf_perception.datasets import files
from vrf_perception.datasets.records import Dataset, Record, to_xywh, to_xyxy
from vrf_perception.datasets.sequences import rows_by_frame
from vrf_perception.datasets.visdrone import IMAGE_LAYOUT, VIDEO_LAYOUT
from vrf_perception.errors import DataError
from vrf_perception.evaluation.results import Results
from vrf_perception.files import new_folder


def read_results(folder: Path, dataset: Dataset) -> list[Results]:
    """Categories count the data's classes from 1. Rows keep their order, on which VisDrone's cap depends."""
    if not folder.is_dir():
        raise DataError(f"{folder} is not a folder of results")
    present = files.text_files(folder)
    results = []
    for name, group in itertools.groupby(dataset, _file_stem):
        if name not in present:
            raise DataError(f"{folder / name}.txt is missing; where nothing was found, the file must be empty")
        records = list(group)
        if records[0].sequence is None:
            results.append(_rows(files.read_table(present[name], IMAGE_LAYOUT, optional=2), 0, dataset))
        else:
            table = files.read_table(present[name], VIDEO_LAYOUT, optional=2)
            rows, frames = _rows(table, 2, dataset), rows_by_frame(table.whole(0, "frame", 1))
            results += [rows[frames.get(record.frame, slice(0))] for record in records]
    return results


def are_tracks(results: Sequence[Results]) -> bool:
    """Whether there are rows, and each has an identity; detection results put -1 there."""
    return any(map(len, results)) and all(r.track_id is not None and (r.track_id >= 0).all() for r in results)


def write_results(folder: Path, dataset: Dataset, results: Sequence[Results]) -> None:
    with new_folder(folder) as draft:
        draft.mkdir()
        for name, frames in itertools.groupby(zip(dataset, results, strict=True), lambda frame: _file_stem(frame[0])):
            numbers: dict[int, int] = {}
            with (draft / f"{name}.txt").open("x") as file:
                for record, rows in frames:
                    file.writelines(_lines(record, rows, numbers))


def _file_stem(record: Record) -> str:
    return (record.sequence or record.name).replace("/", "_")


def _rows(table: files.NumberTable, column: int, dataset: Dataset) -> Results:
    classes = len(dataset.class_names)
    category = table.whole(column + 5, "category", 0, classes + 1)  # the ends are VisDrone's "ignored" and "others"
    class_id = np.where(category > classes, -1, category - 1)
    track_id = table.whole(1, "id", -1) if column else None
    return Results(to_xyxy(table.xywh(column)), table.values[:, column + 4], class_id, track_id)


def _lines(record: Record, rows: Results, numbers: dict[int, int]) -> Iterator[str]:
    """`numbers` renumbers a sequence's tracks from 1, since scoring toolkits use identities as array indices."""
    track_ids = [-1] * len(rows) if rows.track_id is None else rows.track_id.tolist()
    track_ids = [-1 if track < 0 else numbers.setdefault(track, len(numbers) + 1) for track in track_ids]
    columns = to_xywh(rows.xyxy).tolist(), rows.score.tolist(), rows.class_id.tolist(), track_ids
    for (left, top, width, height), score, class_id, track_id in zip(*columns, strict=True):
        start = "" if record.sequence is None else f"{record.frame},{track_id},"
        yield f"{start}{left:.3f},{top:.3f},{width:.3f},{height:.3f},{score:.7g},{class_id + 1},-1,-1\n"
