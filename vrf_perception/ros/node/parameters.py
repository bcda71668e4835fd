"""The table of settings as the node's ROS parameters."""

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
    return settings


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
