"""Small-object detection, tracking and geolocation for drones."""

import importlib
from typing import TYPE_CHECKING, Any

from vrf_perception.detections import Detections

if TYPE_CHECKING:
    from vrf_perception.inference import Detector
    from vrf_perception.tracking import Tracker

__all__ = ["Detections", "Detector", "Tracker"]

_LAZY = {"Detector": "vrf_perception.inference", "Tracker": "vrf_perception.tracking"}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that tracking, scoring and `vrf --help` do not wait for torch."""
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)
