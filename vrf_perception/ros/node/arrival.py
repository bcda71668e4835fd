"""A frame on its way through the node."""

import time
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np

from vrf_perception.errors import DataError

UNREADABLE = (DataError, cv2.error, MemoryError)  # what decoding a bad frame raises


@dataclass
class Arrival:
    """An image message, and the milliseconds that each step has taken since it arrived.

    Attributes:
        number: counts the camera's frames, skipped ones too.
        node_time: when it arrived, on the node's clock.
        at: the same by `time.monotonic`.
        bgr: its picture, once a thread has decoded it.
    """

    message: Any
    number: int
    node_time: float
    at: float = field(default_factory=time.monotonic)
    times_ms: dict[str, float] = field(default_factory=dict)
    bgr: np.ndarray | None = None

    def lap(self, name: str) -> None:
        """Records the time since the previous step ended."""
        self.times_ms[name] = (time.monotonic() - self.at) * 1000 - sum(self.times_ms.values())
