"""What the readers share: finding files, reading rows of numbers, and saying where a bad one is."""

import logging
import os
import re
import urllib.parse
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vrf_perception.datasets.records import Dataset
from vrf_perception.errors import DataError
from vrf_perception.media.images import IMAGE_SUFFIXES

Splits = dict[str, Callable[[], Dataset]]
"""The splits of a data set by name, each read when it is called."""

SPLIT_WORDS = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
LARGEST_VALUE = 2**53  # beyond it, a float no longer holds every whole number

log = logging.getLogger("vrf_perception")


def split_name(name: str) -> str:
    """The split that a file or folder name stands for: "train", "val", "test", "test-dev", ..., or else "all"."""
    words = re.findall("[a-z]+", name.lower())
    split = next((SPLIT_WORDS[word] for word in reversed(words) if word in SPLIT_WORDS), "all")
    return f"test-{words[-1]}" if split == "test" and words[-1] in ("dev", "challenge") else split


def entries(folder: Path) -> list[Path]:
    """A folder's content in order, without the hidden files that archivers and file managers add."""
    found = folder.iterdir() if folder.is_dir() else ()
    return sorted(path for path in found if not path.name.startswith((".", "__MACOSX")))


def child(folder: Path, name: str) -> Path:
    """`folder / name`, in whichever case it is spelled on disk."""
    exact = folder / name
    return exact if exact.exists() else next((p for p in entries(folder) if p.name.lower() == name.lower()), exact)


def locate(listed: str, folders: Sequence[Path]) -> Iterator[Path]:
    """The existing paths that a name in an export may mean, the most likely first.

    Labelling tools list images by their place in the tool's own storage, such as `data/images/a.jpg` or
    `/data/local-files/?d=flight/a%20b.jpg`. So leading folders are dropped, one by one, until the rest exists.
    """
    listed = listed.replace("\\", "/")
    address = urllib.parse.unquote(listed.rpartition("?d=")[2].partition("?")[0])
    for name in dict.fromkeys((listed, address)):
        parts = Path(name).parts
        for start in range(len(parts)):
            paths = (folder.joinpath(*parts[start:]) for folder in folders)
            yield from filter(os.path.exists, paths)


def text_files(folder: Path) -> dict[str, Path]:
    """A folder's .txt files by their stems."""
    return by_stem(path for path in entries(folder) if path.suffix.lower() == ".txt")


def by_stem(paths: Iterable[Path]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in paths:
        if found.setdefault(path.stem, path) != path:
            raise DataError(f"{found[path.stem]} and {path.name} differ only in their extension: remove one")
    return found


def unique_names(paths: Sequence[Path]) -> list[str]:
    """The images' stems or, where those repeat, as much of their paths as tells them apart."""
    if len({path.stem for path in paths}) == len(paths):
        return [path.stem for path in paths]
    if repeated := [path for path, count in Counter(paths).items() if count > 1]:
        raise DataError(f"{repeated[0]} is listed twice")
    common = os.path.commonpath(paths)
    return [path.relative_to(common).as_posix() for path in paths]


def has_images(folder: Path) -> bool:
    return any(path.suffix.lower() in IMAGE_SUFFIXES for path in entries(folder))


def note_left_out(count: int, what: str, where: Path) -> None:
    if count:
        log.warning("%s: %d annotated %s have no image and are left out", where, count, what)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text: save it as UTF-8") from None


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that hold something, with their numbers and without trailing commas."""
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line := line.strip().rstrip(", \t"):
            yield number, line


@dataclass(frozen=True)
class NumberTable:
    """Rows of numbers that remember which line of which file they came from."""

    path: Path
    values: np.ndarray
    lines: Sequence[int]

    def require(self, good: np.ndarray, problem: str) -> None:
        """`good` has one or more checks for each row."""
        if not good.all():
            raise DataError(f"{self.path}:{self.lines[np.argwhere(~good)[0, 0]]}: {problem}")

    def whole(self, column: int, name: str, low: int, high: int | None = None) -> np.ndarray:
        """A column of whole numbers within inclusive limits."""
        values = self.values[:, column]
        good = (values == np.floor(values)) & (values >= low) & (values <= (np.inf if high is None else high))
        limits = f"from {low}" + ("" if high is None else f" to {high}")
        self.require(good, f"the {name} must be a whole number {limits}")
        return values.astype(np.int64)

    def xywh(self, column: int) -> np.ndarray:
        boxes = self.values[:, column : column + 4]
        self.require(boxes[:, 2:] >= 0, "the width or height is negative")
        return boxes


def make_table(path: Path, rows: Sequence[Sequence[float]], lines: Sequence[int], columns: int) -> NumberTable:
    table = NumberTable(path, np.array(rows, np.float64).reshape(-1, columns), lines)
    table.require(np.abs(table.values) < LARGEST_VALUE, "a value is not a finite number")
    return table


def read_table(path: Path, layout: str, optional: int = 0) -> NumberTable:
    """A comma-separated file whose columns `layout` names. The last `optional` may be absent and are not read."""
    most = layout.count(",") + 1
    columns = most - optional
    rows, lines = [], []
    for number, line in numbered_lines(path):
        fields = line.split(",")
        try:
            if not columns <= len(fields) <= most:
                raise ValueError
            rows.append(list(map(float, fields[:columns])))
        except ValueError:
            problem = f"expected the numbers {layout}, separated by commas, not {line[:80]!r}"
            raise DataError(f"{path}:{number}: {problem}") from None
        lines.append(number)
    return make_table(path, rows, lines, columns)
