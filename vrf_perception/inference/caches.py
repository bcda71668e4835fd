"""What is kept between frames, and between runs."""

import contextlib
import hashlib
import os
import zlib
from collections import OrderedDict
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Generic, TypeVar

from vrf_perception.files import replacing

Value = TypeVar("Value")
FILES = 16  # of one kind


def cache_folder(*parts: str) -> Path:
    """A folder for build results that survives a restart. Deleting it only costs time."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "vrf_perception", *parts)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def cached_on_disk(kind: str, key: str, build: Callable[[], bytes]) -> bytes:
    """What `build` gave for this key, if it is among the last `FILES` used. A faulty disk costs only time."""
    name = hashlib.sha256(key.encode()).hexdigest()
    with contextlib.suppress(OSError):
        for path in cache_folder(kind).glob(f"{name}-*"):
            if path.name == f"{name}-{zlib.crc32(data := path.read_bytes()):08x}":
                with contextlib.suppress(OSError):
                    path.touch()
                return data
    data = build()
    with contextlib.suppress(OSError):
        with replacing(cache_folder(kind) / f"{name}-{zlib.crc32(data):08x}") as draft:
            draft.write_bytes(data)
        for old in sorted(cache_folder(kind).iterdir(), key=lambda path: path.stat().st_mtime_ns)[:-FILES]:
            old.unlink()
    return data


class LruCache(Generic[Value]):
    """The most recently used values. The oldest goes before a new one is built, so that the peak is bounded too."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._values: OrderedDict[Hashable, Value] = OrderedDict()

    def get(self, key: Hashable, build: Callable[[], Value]) -> Value:
        if key not in self._values:
            if len(self._values) >= self.limit:
                self._values.popitem(last=False)
            self._values[key] = build()
        self._values.move_to_end(key)
        return self._values[key]

    def __contains__(self, key: Hashable) -> bool:
        return key in self._values
