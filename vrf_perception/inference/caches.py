"""Build results that are kept on disk between runs."""

import contextlib
import hashlib
import os
import tempfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from vrf_perception.files import replacing

FILES = 32  # of one kind: enough for two models at every shape that a detector keeps in memory


def _folders(*parts: str) -> Iterator[Path]:
    """The user's cache folder and, only if that is not writable, as with a read-only home, a temporary one."""
    with contextlib.suppress(RuntimeError):  # a container's user may have no home
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "vrf_perception", *parts)
        yield folder
        if _writable(folder):
            return
    with contextlib.suppress(OSError):
        (root := Path(tempfile.gettempdir(), f"vrf_perception-{os.getuid()}")).mkdir(0o700, parents=True, exist_ok=True)
        if root.lstat().st_uid == os.getuid():  # compiled code is run, so it must not be another user's
            yield root.joinpath(*parts)


def _writable(folder: Path) -> bool:
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return os.access(folder, os.W_OK)


def cache_folder(*parts: str) -> Path:
    """A writable folder for build results that survives a restart. Deleting it only costs time."""
    for folder in filter(_writable, _folders(*parts)):
        return folder
    raise OSError("no folder for the cache is writable: set XDG_CACHE_HOME to one")


def read_cached(kind: str, key: str) -> bytes | None:
    """What was written under this key, if it is whole and among the last `FILES` used."""
    name = hashlib.sha256(key.encode()).hexdigest()
    for folder in _folders(kind):
        with contextlib.suppress(OSError):
            for path in folder.glob(f"{name}-*"):
                if path.name == f"{name}-{zlib.crc32(data := path.read_bytes()):08x}":
                    with contextlib.suppress(OSError):
                        path.touch()
                    return data
    return None


def write_cached(kind: str, key: str, data: bytes) -> None:
    """Replaces what was written under this key. A faulty disk costs only time."""
    name = hashlib.sha256(key.encode()).hexdigest()
    with contextlib.suppress(OSError):
        folder = cache_folder(kind)
        for earlier in folder.glob(f"{name}-*"):
            earlier.unlink()
        with replacing(folder / f"{name}-{zlib.crc32(data):08x}") as draft:
            draft.write_bytes(data)
        for old in sorted(folder.iterdir(), key=lambda path: path.stat().st_mtime_ns)[:-FILES]:
            old.unlink()


def cached_on_disk(kind: str, key: str, build: Callable[[], bytes]) -> bytes:
    """What `build` gives, or gave earlier for this key."""
    data = read_cached(kind, key)
    if data is None:
        data = build()
        write_cached(kind, key, data)
    return data
