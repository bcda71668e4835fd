"""The frames that are timed."""

import itertools
from pathlib import Path

import cv2
import numpy as np

from vrf_perception.media.sources import FrameSource
from vrf_perception.simulation import Flight

FRAMES = 8  # distinct ones, so that none stays in the CPU's cache


def scenes(size: tuple[int, int], source: Path | None = None) -> dict[str, list[np.ndarray]]:
    """Frames of (height, width) by name: a sparse and a crowded rendered scene, or the first of the user's own."""
    height, width = size
    if source is not None:
        frames = itertools.islice(FrameSource(source), FRAMES)
        return {source.name: [cv2.resize(frame.bgr, (width, height)) for frame in frames]}
    views = {"sparse": (25, 0), "crowded": (100, 35)}
    return {
        name: [frame.bgr for frame in Flight(FRAMES, 2, width, height, altitude, tilt)]
        for name, (altitude, tilt) in views.items()
    }
