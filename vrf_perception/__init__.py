"""Small-object detection, tracking and geolocation for drones."""

import importlib
from typing import TYPE_CHECKING, Any

from vrf_perception.detections import Detections

if TYPE_CHECKING:
    from vrf_perception.inference import Detector
    from vrf_perception.live import LivePipeline
    from vrf_perception.pipeline import Pipeline
    from vrf_perception.settings import Settings
    from vrf_perception.tracking import Tracker

__all__ = ["Detections", "Detector", "LivePipeline", "Pipeline", "Settings", "Tracker"]

_LAZY = {
    "Detector": "inference",
    "LivePipeline": "live",
    "Pipeline": "pipeline",
    "Settings": "settings",
    "Tracker": "tracking",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that tracking, scoring and `vrf --help` do not wait for torch."""
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
