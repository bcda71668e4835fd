"""The table of settings as the node's ROS parameters."""

import itertools
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.node import Node

from vrf_perception.settings import ROWS, Settings, suggestion
from vrf_perception.settings.table import Row


def declare_parameters(node: Node) -> Settings:
    """Declares every setting on the node, and returns the values that it was started with."""
    given = {name: parameter.value for name, parameter in node._parameter_overrides.items()}
    settings = Settings(**{name: value for name, value in given.items() if name in ROWS and value is not None})
    for row in ROWS.values():
        node.declare_parameter(row.name, row.default, _descriptor(row))
    for name in given:
        if not node.has_parameter(name) and not name.startswith("qos_overrides."):
            node.get_logger().warning(f"ignoring the unknown parameter {name}{suggestion(name, ROWS)}")
    for path in (word for flag, word in itertools.pairwise(sys.argv) if flag == "--params-file"):
        if missed := _sections_for_another_node(Path(path), node.get_fully_qualified_name()):
            own = f"this node is {node.get_fully_qualified_name()}, so key it with that or with /**"
            node.get_logger().warning(f"the section {missed[0]} of {path} was not applied: {own}")
    return settings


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
