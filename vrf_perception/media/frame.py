"""A camera's frame on its way to a result."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vrf_perception.media.pyramid import Pyramid


@dataclass(eq=False)
class Frame:
    """Its pixels are converted once, by whichever thread first needs them, and never if none does.

    Attributes:
        stamp: when it was taken, in seconds, as its source says.
        decode: gives the BGR picture, or raises `DataError`.
        luma: the picture in grey, if its decoder has that already.
        label: whatever its source needs to tell the result by, such as a ROS header.
        number: counts its camera's frames, skipped ones too.
        frame_id: the camera's frame in TF.
        arrival: when it arrived, on the clock of the poses. It stands in for a stamp that was left at zero.
        received: the same, by `time.monotonic`.
        decode_seconds: how long `decode` took.
    """

    stamp: float
    decode: Callable[[], np.ndarray] = field(repr=False)
    luma: np.ndarray | None = field(default=None, repr=False)
    label: Any = None
    number: int = 0
    frame_id: str = ""
    arrival: float | None = None
    received: float = field(default_factory=time.monotonic)
    decode_seconds: float = 0.0

    def __post_init__(self) -> None:
        self._lock = threading.RLock()
        self._bgr: np.ndarray | None = None
        self._pyramid: Pyramid | None = None

    @classmethod
    def of(cls, bgr: np.ndarray, stamp: float) -> Frame:
        return cls(stamp, lambda: bgr)

    def to_bgr(self) -> np.ndarray:
        with self._lock:
            if self._bgr is None:
                started = time.monotonic()
                self._bgr = self.decode()
                self.decode_seconds = time.monotonic() - started
            return self._bgr

    def pyramid(self) -> Pyramid:
        with self._lock:
            if self._pyramid is None:
                self._pyramid = Pyramid(self.to_bgr() if self.luma is None else self.luma)
            return self._pyramid
