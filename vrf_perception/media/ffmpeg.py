"""PyAV, imported on use, and FFmpeg's log, which alone tells of some losses."""

import functools
import importlib
import logging
from contextlib import AbstractContextManager
from typing import Any

from vrf_perception.errors import ConfigError
from vrf_perception.installing import how_to_install

OLDEST_PYAV = 17  # it brings FFmpeg 8, whose H.265 decoder reports a missing reference picture


def require_av() -> Any:
    """The `av` module, or a `ConfigError` that says how to get it."""
    try:
        av = importlib.import_module("av")
    except ImportError:
        found = "is not installed"
    else:
        if _major_version(av) >= OLDEST_PYAV:
            return av
        found = f"is too old ({av.__version__})"
    raise ConfigError(f"video needs PyAV, which {found}: {how_to_install('av')}")


def _major_version(av: Any) -> int:
    return int(av.__version__.partition(".")[0])


def open_input(target: Any, **options: Any) -> Any:
    """`av.open` for reading, also if a tag is not UTF-8. PyAV 19 allows that by itself, and refuses the option."""
    av = require_av()
    return av.open(target, **options, **({"metadata_errors": "replace"} if _major_version(av) < 19 else {}))


def padded_packet(data: Any) -> Any:
    """A PyAV packet with a copy of the bytes. One made from them directly lacks the padding that decoders read into."""
    packet = require_av().Packet(len(data))
    packet.update(data)
    return packet


def captured_log() -> AbstractContextManager[list[tuple[int, str, str]]]:
    """Collects the level, part and text of each warning and error that FFmpeg logs on this thread."""
    return _listening_log().Capture()


@functools.cache
def _listening_log() -> Any:
    """FFmpeg has one log for all threads. What no thread collects is discarded, since it may quote a password."""
    log = require_av().logging
    discarded = logging.getLogger("libav")
    discarded.addHandler(logging.NullHandler())
    discarded.propagate = False
    log.set_skip_repeated(False)
    log.set_level(log.WARNING)
    return log
