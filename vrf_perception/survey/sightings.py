"""Every sighting and each object's best picture, kept on disk until the objects' identities are final."""

import contextlib
import math
import sqlite3
import tempfile
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from vrf_perception.geo import Objects
from vrf_perception.geo.objects.geojson import DEGREE_DECIMALS
from vrf_perception.media.rotation import unrotate
from vrf_perception.pipeline import Result
from vrf_perception.survey.recording import Frame
from vrf_perception.survey.tables import write_csv

COLUMNS = ("file", "frame", "stamp", "id", "class", "score", "x1", "y1", "x2", "y2", "latitude", "longitude")
CROP_SIDE = 128  # pixels
CROP_CONTEXT = 1.6  # a crop's side, in longer sides of its box
LEAST_CROP = 40  # pixels of the frame, so that a tiny object is shown with its surroundings
CROP_QUALITY = 80  # of JPEG, for about 3 kB a crop
BETTER_CROP = 1.05  # a crop is replaced by one with this many times its merit, which saves encoding most of them


class SightingLog(contextlib.ExitStack):
    """Use it in a `with` block. Its scratch file is in `folder`."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        scratch = Path(self.enter_context(tempfile.TemporaryDirectory(dir=folder)), "sightings")
        self._db = self.enter_context(contextlib.closing(sqlite3.connect(scratch)))
        self._db.executescript(f"""
            pragma journal_mode = off; pragma synchronous = off;
            create table sightings ({", ".join(COLUMNS)}); create index by_id on sightings (id);
            create table crops (id integer primary key, merit, file, frame, jpeg);""")

    def add(self, frame: Frame, result: Result) -> None:
        targets, ids, name = result.targets, result.object_ids, frame.file.encode(errors="replace").decode()
        assert targets is not None and ids is not None
        boxes, scores = targets.tracks.xyxy.astype(float), targets.tracks.confidence.astype(float)
        places = np.full((len(ids), 3), np.nan) if targets.geodetic is None else targets.geodetic
        size = frame.bgr.shape[:2] if frame.rotation % 180 else frame.bgr.shape[1::-1]
        in_file = unrotate(targets.tracks, frame.rotation, *size).xyxy.astype(float)
        numbers = np.column_stack([scores.round(4), in_file.round(2), places[:, :2].round(DEGREE_DECIMALS)]).tolist()
        for row in np.flatnonzero(ids).tolist():
            identity, label = int(ids[row]), result.model.class_names[targets.tracks.class_id[row]]
            values = name, frame.number, round(frame.stamp, 3), identity, label, *numbers[row]
            self._db.execute(f"insert into sightings values ({', '.join('?' * len(COLUMNS))})", values)
            merit, (best,) = _merit(boxes[row], scores[row], frame.bgr), self._one("merit", identity) or (0,)
            if merit > BETTER_CROP * best:
                crop = identity, merit, name, frame.number, _crop(frame.bgr, boxes[row])
                self._db.execute("replace into crops values (?, ?, ?, ?, ?)", crop)

    def merge(self, merged: list[int], into: list[int]) -> None:
        """`ObjectMap`'s `on_merge`."""
        for old, new in zip(merged, into, strict=True):
            self._db.execute("update sightings set id = ? where id = ?", (new, old))
            if (self._one("merit", old) or (0,)) > (self._one("merit", new) or (0,)):
                self._db.execute("update or replace crops set id = ? where id = ?", (new, old))
            self._db.execute("delete from crops where id = ?", (old,))

    def best_crop(self, identity: int) -> tuple[str, int, bytes]:
        """The file, the frame and the JPEG."""
        return self._one("file, frame, jpeg", identity) or ("", 0, b"")

    def write_csv(self, path: Path, listed: Objects) -> None:
        ids = set(listed.ids.tolist())
        rows: Iterator[tuple] = self._db.execute("select * from sightings order by rowid")
        write_csv(path, COLUMNS, (row for row in rows if row[COLUMNS.index("id")] in ids))

    def _one(self, columns: str, identity: int) -> tuple | None:
        return self._db.execute(f"select {columns} from crops where id = ?", (identity,)).fetchone()


def _merit(box: np.ndarray, score: float, bgr: np.ndarray) -> float:
    """A sure, large box makes the best picture, unless it touches the frame's edge."""
    is_cut = min(*box[:2], bgr.shape[1] - box[2], bgr.shape[0] - box[3]) < 2
    return float(max(score, 1e-3) * math.sqrt(max(*(box[2:] - box[:2]), 1)) * (0.2 if is_cut else 1))


def _crop(bgr: np.ndarray, box: np.ndarray) -> bytes:
    side = round(min(max(CROP_CONTEXT * max(box[2:] - box[:2]), LEAST_CROP), *bgr.shape[:2]))
    left, top = np.clip((box[:2] + box[2:] - side) / 2, 0, np.subtract(bgr.shape[1::-1], side)).astype(int)
    method = cv2.INTER_AREA if side > CROP_SIDE else cv2.INTER_CUBIC
    square = cv2.resize(bgr[top : top + side, left : left + side], (CROP_SIDE, CROP_SIDE), interpolation=method)
    x1, y1, x2, y2 = ((box - (left, top) * 2) * CROP_SIDE / side + (-3, -3, 2, 2)).round().astype(int).tolist()
    cv2.rectangle(square, (x1, y1), (x2, y2), (255, 255, 255))
    return cv2.imencode(".jpg", square, (cv2.IMWRITE_JPEG_QUALITY, CROP_QUALITY))[1].tobytes()
