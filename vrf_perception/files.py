"""Finding the files that ship with the package, and writing new ones whole."""

import contextlib
import os
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

from vrf_perception.errors import ConfigError


def shipped_file(name: str) -> Path:
    """A file such as `config/fastdds.xml`: inside an installed package, or beside the package in a checkout."""
    installed = Path(__file__).parent / name
    return installed if installed.is_file() else Path(__file__).resolve().parents[1] / name


def require_new(path: Path, folder: bool = False) -> None:
    """Refuses to overwrite anything. An empty directory may become an output `folder`."""
    if path.is_symlink() or (path.exists() and not (folder and path.is_dir() and not any(path.iterdir()))):
        raise ConfigError(f"{path} exists already and is never overwritten: choose another name, or remove it")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write, which becomes `path` in one step if the block succeeds, and is removed if it does not."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.stem}.{uuid.uuid4().hex[:8]}{path.suffix}")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A hidden path to create and fill, which becomes `path` if the block succeeds, and is removed if it does not."""
    require_new(path, folder=True)
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as scratch:
        draft = Path(scratch, path.name)
        yield draft
        draft.rename(path)  # fails if a file or a folder with content has appeared meanwhile
