"""Errors whose one-line message is meant for the user. The CLI and the node print them without a traceback."""

import contextlib
import re
from collections.abc import Iterator

# How CUDA, its libraries, torch's CPU allocator, C++ and OpenCV each report it.
OUT_OF_MEMORY = "out of memory|ALLOC_FAILED|can't allocate memory|bad_alloc|Insufficient memory"
JETSON_OUT_OF_MEMORY = "NVML_SUCCESS == r INTERNAL ASSERT"  # torch fails while it words its own message
# OpenVINO's errors start with lines that only say where they were raised.
LOCATION = r"(Exception from|Check .* failed at|While validating node) .*:"


class VrfError(Exception):
    """Base of every error that this package raises on purpose."""


class ConfigError(VrfError, ValueError):
    """A setting, model or checkpoint that cannot be used."""


class DataError(VrfError, ValueError):
    """A frame, annotation file or bag that cannot be read."""


class InferenceError(VrfError, RuntimeError):
    """The network gave non-finite outputs, or the device failed or ran out of memory."""


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to be quoted in one of ours: the first line that says what is wrong."""
    text = str(error).strip() or type(error).__name__
    if JETSON_OUT_OF_MEMORY in text:
        return "the GPU is out of memory"
    lines = [line for line in text.splitlines() if line]
    return next((line for line in lines if not re.fullmatch(LOCATION, line)), lines[0])[:300]


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or bool(re.search(f"{OUT_OF_MEMORY}|{JETSON_OUT_OF_MEMORY}", str(error)))


@contextlib.contextmanager
def out_of_memory_as_error(advice: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise ConfigError(f"out of memory: {advice}") from None
        raise
