"""One row of a parameter table, and readers that take a value however it is naturally typed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from vrf_perception import settings
from vrf_perception.errors import ConfigError

Reader = Callable[[str, Any], Any]


@dataclass(frozen=True)
class Setting:
    """A node parameter.

    Attributes:
        read: turns the parameter's name and value into the value to use, or raises `ConfigError`.
        limits: the inclusive range of a number, which is checked and shown in the descriptor.
        live: whether it may change while the node is configured.
    """

    name: str
    default: Any
    read: Reader
    description: str
    limits: tuple[float, float] | None = None
    live: bool = False

    def parse(self, given: Any) -> Any:
        value = self.read(self.name, self.default if given is None else given)
        if self.limits and value is not None:
            settings.within(self.name, value, self.limits)
        return value


def text(name: str, value: Any) -> str:
    if type(value) not in (str, int):  # ROS reads a name such as 1 as a number
        raise ConfigError(f"{name} must be text, not {value!r}")
    return str(value).strip()


def flag(name: str, value: Any) -> bool:
    spelled = str(value).strip().lower()
    if spelled not in ("true", "false", "1", "0"):
        raise ConfigError(f"{name} must be true or false, not {value!r}")
    return spelled in ("true", "1")


def number(name: str, value: Any) -> float:
    if isinstance(value, bool):
        raise ConfigError(f"{name} must be a number, not {value!r}")
    return settings.within(name, value, (float("-inf"), float("inf")))


def whole(name: str, value: Any) -> int:
    if not number(name, value).is_integer():
        raise ConfigError(f"{name} must be a whole number, not {value}")
    return int(float(value))


def one_of(options: Sequence[str]) -> Reader:
    return lambda name, value: settings.choose(name, value, options)


def optional(read: Reader) -> Reader:
    """Reads an empty value, `auto`, or YAML's null, which ROS passes on as text, as None."""
    return lambda name, value: None if str(value).strip().lower() in ("", "auto", "null", "~") else read(name, value)


def several(read: Reader) -> Reader:
    """Reads a list, a comma-separated string or a single value as a tuple."""

    def read_all(name: str, value: Any) -> tuple[Any, ...]:
        if isinstance(value, str):
            value = [item.strip("'\" ") for item in value.strip("[] ").split(",")]
        items = value if isinstance(value, Sequence) else [value]
        return tuple(read(name, item) for item in items if str(item).strip())

    return read_all
