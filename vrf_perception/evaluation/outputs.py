"""Folders that appear whole or not at all, and never in place of something else."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from vrf_perception.errors import ConfigError


def require_new(path: Path) -> None:
    if path.is_symlink() or (path.exists() and (not path.is_dir() or any(path.iterdir()))):
        raise ConfigError(f"{path} exists already and is never overwritten: choose another name, or remove it")


@contextlib.contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A hidden path to create and fill, which becomes `path` if the block succeeds, and is removed if it does not."""
    require_new(path)
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as scratch:
        draft = Path(scratch, path.name)
        yield draft
        draft.rename(path)  # fails if a file or a folder with content has appeared meanwhile
