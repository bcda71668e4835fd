"""The detector node's parameters."""

import difflib
from collections.abc import Mapping
from typing import Any

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.exceptions import InvalidTopicNameException
from rclpy.node import Node
from rclpy.validate_topic_name import validate_topic_name

from vrf_perception import settings
from vrf_perception.errors import ConfigError
from vrf_perception.media.rotation import ROTATIONS
from vrf_perception.ros import targets
from vrf_perception.ros.setting import Setting, flag, number, one_of, optional, several, text, whole


def _topic(name: str, value: Any) -> str:
    topic = text(name, value).rstrip("/")
    try:
        validate_topic_name(topic)
    except InvalidTopicNameException:
        raise ConfigError(f"{name} must be a ROS name of letters, digits, _ and /, not {value!r}") from None
    return topic


def _rotation(name: str, value: Any) -> int:
    degrees = whole(name, value) % 360
    if degrees not in ROTATIONS:
        raise ConfigError(f"{name} must be 0, 90, 180 or 270, not {value}")
    return degrees


# fmt: off
PARAMETERS = (
    Setting("model", "auto", optional(one_of(settings.MODELS)),
            f"{', '.join(settings.MODELS)}; auto is that of the weights, or {settings.DEFAULT_MODEL}", live=True),
    Setting("weights", "", optional(text), "A checkpoint to use in place of the shipped one", live=True),
    Setting("resolution", settings.DEFAULT_RESOLUTION, whole,
            "The network's long side in pixels; more finds smaller objects, slower", settings.RESOLUTION_RANGE, True),
    Setting("precision", "auto", one_of(settings.PRECISIONS), ", ".join(settings.PRECISIONS), live=True),
    Setting("device", "auto", text, "auto, cpu, cuda or cuda:N", live=True),
    Setting("backend", "auto", one_of(settings.BACKENDS), ", ".join(settings.BACKENDS), live=True),
    Setting("tiles", 1, whole, "Tiles along the frame's long side; 1 is no tiling", (1, 6), True),
    Setting("threshold", "auto", optional(number),
            "The lowest score published; auto is the checkpoint's own", (0.0, 1.0), True),
    Setting("classes", "", several(text), "The classes to publish; empty is all", live=True),
    Setting("hypothesis_threshold", 0.2, number,
            "The lowest score of an object's further classes; 0 lists every class", (0.0, 1.0), True),
    Setting("class_id_format", "name", one_of(("name", "index")),
            "What class_id holds: the class's name, or its index as a decimal string", live=True),
    Setting("cameras", "", several(_topic), "Camera namespaces; empty is one camera in the node's own namespace"),
    Setting("image_topic", "image_raw", _topic, "The Image or CompressedImage topic, in each camera's namespace"),
    Setting("rotation", 0, several(_rotation),
            "Clockwise degrees that turn a frame upright: 0, 90, 180 or 270; one value, or one a camera", live=True),
    Setting("frame_timeout", 2.0, number,
            "Seconds without an answered frame before diagnostics go to ERROR", (0.1, 3600.0), True),
    Setting("autostart", True, flag, "Configure and activate at start, without a lifecycle manager"),
    *targets.PARAMETERS,
)
# fmt: on
BY_NAME = {setting.name: setting for setting in PARAMETERS}


def declare_parameters(node: Node) -> dict[str, Any]:
    """Declares the table on the node, and returns the values to use."""
    given = {name: parameter.value for name, parameter in node._parameter_overrides.items()}
    values = {setting.name: setting.parse(given.get(setting.name)) for setting in PARAMETERS}
    for setting in PARAMETERS:
        node.declare_parameter(setting.name, setting.default, _descriptor(setting))
    for name in given:
        if not node.has_parameter(name):
            hint = "".join(f": did you mean {near}?" for near in difflib.get_close_matches(name, BY_NAME, 1))
            node.get_logger().warning(f"ignoring the unknown parameter {name}{hint}")
    return values


def check_together(values: Mapping[str, Any]) -> None:
    """Refuses values that are each valid but contradict one another."""
    cameras, rotations = max(len(values["cameras"]), 1), len(values["rotation"])
    if rotations not in (1, cameras):
        raise ConfigError(f"rotation needs one value, or one for each of the {cameras} cameras, not {rotations}")
    if cameras > 1 and values["image_topic"][0] in "/~":
        raise ConfigError(f"with several cameras image_topic must be relative, not {values['image_topic']}")


def _descriptor(setting: Setting) -> ParameterDescriptor:
    """Typing is dynamic, or rclpy would refuse `threshold:=1` as an integer."""
    descriptor = ParameterDescriptor(description=setting.description, dynamic_typing=True)
    if not setting.live:
        descriptor.additional_constraints = "Changes only while the node is unconfigured"
    if setting.limits:
        low, high = setting.limits
        if setting.read is whole:
            descriptor.integer_range = [IntegerRange(from_value=int(low), to_value=int(high), step=1)]
        else:
            descriptor.floating_point_range = [FloatingPointRange(from_value=float(low), to_value=float(high))]
    return descriptor
