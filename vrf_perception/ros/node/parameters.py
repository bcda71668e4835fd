"""The table of settings as the node's ROS parameters."""

import itertools
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.node import Node
from rclpy.parameter import Parameter

from vrf_perception.settings import ROWS, Settings, suggestion
from vrf_perception.settings.sources import redact
from vrf_perception.settings.table import Row


def declare_parameters(node: Node) -> Settings:
    """Declares every setting on the node, and returns the values that it was started with."""
    given = {name: parameter.value for name, parameter in node._parameter_overrides.items()}
    settings = Settings(**{name: value for name, value in given.items() if name in ROWS and value is not None})
    for row in ROWS.values():
        if row.name == "source":
            node.declare_parameter(row.name, _shown(given.get(row.name) or ""), _descriptor(row), ignore_override=True)
        else:
            node.declare_parameter(row.name, row.default, _descriptor(row))
    for name in given:
        if not node.has_parameter(name) and not name.startswith("qos_overrides."):
            node.get_logger().warning(f"ignoring the unknown parameter {name}{suggestion(name, ROWS)}")
    for path in (word for flag, word in itertools.pairwise(sys.argv) if flag == "--params-file"):
        if missed := _sections_for_another_node(Path(path), node.get_fully_qualified_name()):
            own = f"this node is {node.get_fully_qualified_name()}, so key it with that or with /**"
            node.get_logger().warning(f"the section {missed[0]} of {path} was not applied: {own}")
    return settings


def changed_values(changes: list[Parameter], settings: Settings) -> dict[str, Any]:
    """The values that the changes ask for. It hides the secrets of `source` in the change itself, which ROS publishes.

    A source that is set to what it reads as, as by loading a dump, keeps its secrets.
    """
    values = {change.name: ROWS[change.name].default if change.value is None else change.value for change in changes}
    for change in changes:
        if change.name == "source" and change.value is not None:
            in_force = {redact(source): source for source in settings.source}
            asked = ROWS["source"].parse(change.value)
            unchanged = asked == tuple(map(redact, settings.source))
            values["source"] = settings.source if unchanged else [in_force.get(source, source) for source in asked]
            change._value = _shown(change.value)
    return values


def _shown(value: Any) -> Any:
    """A value of `source` without its secrets, in the same type. Any node can read a parameter, and bags record it."""
    sources = list(ROWS["source"].parse(value))
    shown = [str(redact(source)) for source in sources]
    if shown == sources:
        return value
    if isinstance(value, str):
        return shown[0] if len(shown) == 1 else f"[{', '.join(map(shlex.quote, shown))}]"
    return shown


def _sections_for_another_node(path: Path, own_name: str) -> list[str]:
    """ROS silently skips a parameter file's section whose key is not the node's full name.

    A file may hold other nodes' sections. These count only if none is this node's, or they lack only its namespace.
    """

    def sections(content: Any, prefix: str) -> Iterator[str]:
        for key, inner in content.items() if isinstance(content, dict) else ():
            yield from [prefix] if key == "ros__parameters" else sections(inner, f"{prefix}/{str(key).strip('/')}")

    def applies(section: str) -> bool:
        pattern = re.escape(section).replace(r"/\*\*", "(/.*)?").replace(r"\*", "[^/]+")
        return re.fullmatch(pattern, own_name) is not None

    names = list(sections(yaml.load(path.read_bytes(), yaml.BaseLoader), ""))
    missed = [name for name in names if not applies(name)]
    return missed if missed == names else [name for name in missed if name == own_name[own_name.rindex("/") :]]


def _descriptor(row: Row) -> ParameterDescriptor:
    """Typing is dynamic, or rclpy would refuse `threshold:=1` for being an integer."""
    descriptor = ParameterDescriptor(description=row.help, dynamic_typing=True)
    if not row.live:
        descriptor.additional_constraints = "Changes only while the node is unconfigured"
    if row.validator.limits:
        low, high = row.validator.limits
        if row.validator.kind is int:
            descriptor.integer_range = [IntegerRange(from_value=int(low), to_value=int(high), step=1)]
        else:
            descriptor.floating_point_range = [FloatingPointRange(from_value=float(low), to_value=float(high))]
    return descriptor
