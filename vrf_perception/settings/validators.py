"""The validators of every setting: the detector's, the node's and a training recipe's.

Each accepts a value as people type it on a command line or in YAML, and returns it in one canonical type.
"""

import dataclasses
import difflib
import math
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from vrf_perception.errors import ConfigError


def choose(name: str, value: str, options: Sequence[str]) -> str:
    """The option that `value` spells, in any case and with dashes or underscores."""
    spelled = str(value).strip().lower().replace("-", "_")
    if spelled not in options:
        raise ConfigError(f"unknown {name} {value!r}: choose from {', '.join(options)}")
    return spelled


def within(name: str, value: Any, limits: tuple[float, float]) -> float:
    """`value` as a number, if it is inside the inclusive limits."""
    try:
        parsed = float(str(value) if isinstance(value, bool) else value)  # True is not the number 1
    except (TypeError, ValueError):
        raise ConfigError(f"{name} must be a number, not {value!r}") from None
    if not limits[0] <= parsed <= limits[1]:
        raise ConfigError(f"{name} must be from {limits[0]} to {limits[1]}, not {value}")
    return parsed


def whole_within(name: str, value: Any, limits: tuple[float, float]) -> int:
    """`value` as a whole number, if it is inside the inclusive limits."""
    parsed = within(name, value, limits)
    if not parsed.is_integer():
        raise ConfigError(f"{name} must be a whole number, not {value}")
    return int(parsed)


def suggestion(name: str, known: Collection[str]) -> str:
    """The end of a message about an unknown name: the nearest known name, if any is near."""
    return "".join(f": did you mean {near}?" for near in difflib.get_close_matches(name, known, 1))


@dataclass(frozen=True)
class Validator:
    """How one kind of value is read.

    Attributes:
        parse: takes the setting's name and a value, and returns the canonical value or raises `ConfigError`.
        allowed: the accepted values in words, for help texts and the docs.
        limits: the inclusive range of a single number, for the ROS parameter descriptor.
        kind: the canonical type; `tuple` for a list.
    """

    parse: Callable[[str, Any], Any]
    allowed: str = ""
    limits: tuple[float, float] | None = None
    kind: type = str


def number(low: float, high: float) -> Validator:
    return Validator(lambda name, value: within(name, value, (low, high)), f"{low:g} to {high:g}", (low, high), float)


def whole(low: int, high: int) -> Validator:
    return Validator(lambda name, value: whole_within(name, value, (low, high)), f"{low} to {high}", (low, high), int)


def one_of(*options: str) -> Validator:
    return Validator(lambda name, value: choose(name, value, options), ", ".join(options))


def optional(inner: Validator) -> Validator:
    """Reads an empty value, `auto`, or YAML's null, which ROS passes on as text, as None."""

    def parse(name: str, value: Any) -> Any:
        unset = value is None or str(value).strip().lower() in ("", "auto", "null", "~")
        return None if unset else inner.parse(name, value)

    return dataclasses.replace(inner, parse=parse)


def several(inner: Validator, count: int | None = None) -> Validator:
    """Reads a list, a comma-separated string or a single value as a tuple. Spaces may separate numbers too."""

    def parse(name: str, value: Any) -> tuple[Any, ...]:
        items = value if isinstance(value, Sequence) else [] if value is None else [value]
        if isinstance(value, str):
            items = [item.strip("'\" ") for item in re.split("," if inner.kind is str else "[, ]", value.strip("[] "))]
        items = [item for item in items if str(item).strip()]
        if count not in (None, len(items)):
            raise ConfigError(f"{name} must be a list of {count} numbers, not {value!r}")
        return tuple(inner.parse(name, item) for item in items)

    return Validator(parse, inner.allowed, kind=tuple)


def _text(name: str, value: Any) -> str:
    if value is None or isinstance(value, bool | float | list | tuple | dict):  # ROS reads a name such as 1 as an int
        raise ConfigError(f"{name} must be text, not {value!r}")
    return str(value).strip()


def _flag(name: str, value: Any) -> bool:
    spelled = str(value).strip().lower()
    if spelled not in ("true", "false", "1", "0"):
        raise ConfigError(f"{name} must be true or false, not {value!r}")
    return spelled in ("true", "1")


def _ros_name(name: str, value: Any) -> str:
    topic = _text(name, value).rstrip("/")
    if not re.fullmatch(r"(~?/)?[A-Za-z_{][\w{}]*(/[A-Za-z_{][\w{}]*)*|~", topic, re.ASCII):
        raise ConfigError(f"{name} must be a ROS name of letters, digits, _ and /, not {value!r}")
    return topic


def _quarter_turn(name: str, value: Any) -> int:
    degrees = whole_within(name, value, (-math.inf, math.inf)) % 360
    if degrees % 90:
        raise ConfigError(f"{name} must be 0, 90, 180 or 270, not {value}")
    return degrees


text = Validator(_text)
flag = Validator(_flag, kind=bool)
ros_name = Validator(_ros_name)
quarter_turn = Validator(_quarter_turn, "0, 90, 180, 270", kind=int)


def setting(default: Any, validator: Validator, description: str = "", live: bool = False) -> Any:
    """A field of a `Validated` dataclass. A `live` setting can change while the node is running."""
    metadata = {"validator": validator, "description": description, "live": live}
    return dataclasses.field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Validated:
    """A frozen table of `setting` fields, each of which is parsed on construction."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                object.__setattr__(self, field.name, field.metadata["validator"].parse(field.name, value))
