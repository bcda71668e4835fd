"""ROS messages without ROS."""

import functools
import importlib.resources
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, TypesysError, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from vrf_perception.messages.reading import NANOSECONDS
from vrf_perception.messages.video import VIDEO_TYPES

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
    store.register({name: types[name] for name in types if name.startswith("vision_msgs/") or name in VIDEO_TYPES})
    return store


def typestores_for(msgtype: str, definition: str) -> Iterator[Typestore]:
    """Those that may read a bag's messages of this type, the likeliest first. `definition` is the bag's own."""
    if msgtype in typestore().types:
        yield typestore()
    prefixes = os.environ.get("AMENT_PREFIX_PATH", "")
    if store := _defining(msgtype, definition) or _defining(msgtype, _installed_definition(msgtype, prefixes)):
        yield store
    if msgtype in _humble().types:  # whose Range has no variance
        yield _humble()


@functools.cache
def _humble() -> Typestore:
    return get_typestore(Stores.ROS2_HUMBLE)


@functools.cache
def _defining(msgtype: str, definition: str) -> Typestore | None:
    """None if the definition is empty or unreadable. It may leave out the standard types that it uses."""
    if not definition:
        return None
    store = get_typestore(Stores.EMPTY)
    try:
        store.register(typestore().fielddefs | get_types_from_msg(definition, msgtype))
        store.get_msgdef(msgtype)  # fails if it uses a type that is unknown
    except (TypesysError, KeyError):
        return None
    return store


@functools.cache
def _installed_definition(msgtype: str, prefixes: str) -> str:
    """From the workspaces that are sourced. Humble's sqlite3 bags store no definitions."""
    files = (Path(prefix, "share", f"{msgtype}.msg") for prefix in prefixes.split(":"))
    return next((file.read_text("utf-8") for file in files if file.is_file()), "")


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
