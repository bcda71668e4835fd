"""The text that names a camera's stream: its kind, a list of several, and a form without secrets for showing."""

import os
import re
import shlex
from typing import Any, Literal

from vrf_perception.errors import ConfigError
from vrf_perception.settings.validators import Validator, text

HIDDEN = "***"
_URL_START = r"[A-Za-z][A-Za-z0-9+]*://"
# A part of a path that may be a credential: `user=admin&password=x`, or a stream key, which has 16 or more characters.
_SECRET_IN_PATH = re.compile(r"(?<=/)([^/]*=.*|[\w%+~-]{16,}[^/]*)", re.DOTALL)
_SECRET_PROPERTY = re.compile(r"://|(pass|pw|token|key\b|secret|auth|header|cookie)[\w-]*\s*=", re.IGNORECASE)


def kind_of(source: str) -> Literal["url", "device", "pipeline", "file"]:
    if re.match(_URL_START, source):
        return "url"
    if re.match(r"/dev/(video|v4l/)", source):
        return "device"
    reads_as_pipeline = re.match(r"[\w-]+(\s.*!|!)\s*[\w-]+(\s|/|,|!|$)", source, re.DOTALL)
    return "pipeline" if reads_as_pipeline and not os.path.lexists(source) else "file"


def redact(source: str) -> str:
    """The source without anything that may be a password or a token. It errs towards hiding too much."""
    if kind_of(source) == "pipeline":
        return f"{re.split(r'[^A-Za-z0-9_-]', source)[0]} {HIDDEN}" if _SECRET_PROPERTY.search(source) else source
    if not (url := re.fullmatch(f"({_URL_START})(?:(.*)@)?([^/?#]*)([^?#]*)(.*)", source, re.DOTALL)):
        return HIDDEN if re.search(r":.*[@=]", source, re.DOTALL) else source  # a mistyped URL is taken for a file
    scheme, login, host, path, query = url.groups()
    if re.search("[?=]", login or "") or re.search(r"[^\w.:%\[\]*-]", host):  # the host cannot be told from a secret
        return scheme + HIDDEN
    shown_login, shown_query = f"{HIDDEN}@" if login else "", f"?{HIDDEN}" if query else ""
    return scheme + shown_login + host + _SECRET_IN_PATH.sub(HIDDEN, path) + shown_query


class Source(str):
    """Text whose `repr` is redacted, so that printing a table of settings shows no password."""

    def __repr__(self) -> str:
        return repr(redact(self))


def split_sources(value: Any) -> list[Any]:
    """Commas separate sources in `[a, "b"]`, and before a URL or a device. Others belong to a URL or a pipeline."""
    if not isinstance(value, str):
        return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]
    value = value.strip()
    if not (value.startswith("[") and value.endswith("]")):
        return [value] if kind_of(value) == "pipeline" else re.split(rf",\s*(?={_URL_START}|/dev/)", value)
    items = shlex.shlex(value[1:-1], posix=True)
    items.whitespace, items.whitespace_split, items.commenters, items.escape = ",", True, "", ""
    try:
        return list(items)
    except ValueError:
        raise ConfigError("source has a quote that is not closed") from None


def _sources(name: str, value: Any) -> tuple[str, ...]:
    items = split_sources(value)
    if not all(isinstance(item, str) for item in items):
        raise ConfigError(f"{name} must be text, such as a URL or /dev/video0")
    parsed = tuple(Source(text.parse(name, item)) for item in items)
    return parsed if any(parsed) else ()


sources = Validator(_sources, kind=tuple)
