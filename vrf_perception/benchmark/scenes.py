"""The frames that are timed."""

import itertools
from pathlib import Path

import cv2
import numpy as np

from vrf_perception.media.sources import FrameSource
from vrf_perception.simulation import Flight
from vrf_perception.simulation.loop import Loop

FRAMES = 8  # distinct ones, so that none stays in the CPU's cache
LOOP_PICTURES = 25  # as raw 4K frames, they take 600 MB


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


def flight_loop(size: tuple[int, int], source: Path | None = None, pictures: int = LOOP_PICTURES) -> Loop:
    """The start of the user's video, or a pan over their first image or a rendered town. H.264 needs even sides."""
    height, width = (side + side % 2 for side in size)
    if source is None:
        return Loop.over_photo(Flight(width=3200, height=1800, altitude=100)[0].bgr, width, height, pictures)
    reader = FrameSource(source)
    frames = [frame.bgr for frame in itertools.islice(reader, pictures if reader.is_video else 1)]
    if len(frames) > 1:
        return Loop.through_video(frames, width, height)
    return Loop.over_photo(frames[0], width, height, pictures)
