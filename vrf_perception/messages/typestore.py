"""ROS messages without ROS."""

import functools
import importlib.resources
from typing import Any

import numpy as np
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from vrf_perception.messages.reading import NANOSECONDS

IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
DETECTIONS = "vision_msgs/msg/Detection2DArray"
LABEL_INFO = "vision_msgs/msg/LabelInfo"
STRING = "std_msgs/msg/String"


@functools.cache
def typestore() -> Typestore:
    store = get_typestore(Stores.ROS2_JAZZY)
    layouts = (importlib.resources.files("vrf_perception") / "interfaces.msg").read_text()
    types = get_types_from_msg(layouts, "vrf_msgs/msg/Preamble")
    store.register({name: layout for name, layout in types.items() if name.startswith("vision_msgs/")})
    return store


def build(msgtype: str, fields: dict[str, Any]) -> Any:
    """A message from nested dicts and lists. A field that is left out has the value that ROS would give it."""
    values = {}
    for name, (kind, detail) in typestore().fielddefs[msgtype][1]:
        inner: Any = detail
        value = fields.get(name)
        if kind == Nodetype.NAME:
            values[name] = _default(inner) if value is None else build(inner, value)
        elif kind == Nodetype.BASE:
            values[name] = ("" if inner[0] == "string" else 0) if value is None else value
        elif inner[0][0] == Nodetype.NAME:
            values[name] = [build(inner[0][1], item) for item in value or ()]
        else:
            values[name] = np.asarray([0] * inner[1] if value is None else value, inner[0][1][0]).ravel()
    return typestore().types[msgtype](**values)


@functools.cache
def _default(msgtype: str) -> Any:
    return build(msgtype, {"w": 1.0} if msgtype == "geometry_msgs/msg/Quaternion" else {})


def header(stamp: int, frame_id: str) -> dict[str, Any]:
    return {"stamp": {"sec": stamp // NANOSECONDS, "nanosec": stamp % NANOSECONDS}, "frame_id": frame_id}
