"""Errors whose one-line message is meant for the user. The CLI and the node print them without a traceback."""

import contextlib
import re
from collections.abc import Iterator

# How CUDA, its libraries, torch's CPU allocator, C++ and OpenCV each report it.
OUT_OF_MEMORY = "out of memory|ALLOC_FAILED|can't allocate memory|bad_alloc|Insufficient memory"


class VrfError(Exception):
    """Base of every error that this package raises on purpose."""


class ConfigError(VrfError, ValueError):
    """A setting, model or checkpoint that cannot be used."""


class DataError(VrfError, ValueError):
    """A frame, annotation file or bag that cannot be read."""


class InferenceError(VrfError, RuntimeError):
    """The network gave non-finite outputs, or the device failed or ran out of memory."""


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to be quoted in one of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300]


@contextlib.contextmanager
def out_of_memory_as_error(advice: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, MemoryError) or re.search(OUT_OF_MEMORY, str(error)):
            raise ConfigError(f"out of memory: {advice}") from None
        raise
