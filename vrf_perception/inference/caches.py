"""What is kept between frames, and between runs."""

import os
from collections import OrderedDict
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Generic, TypeVar

Value = TypeVar("Value")


def cache_folder(*parts: str) -> Path:
    """A folder for build results that survives a restart. Deleting it only costs time."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "vrf_perception", *parts)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


class Recent(Generic[Value]):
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

    def __len__(self) -> int:
        return len(self._values)
