"""What a survey needs of a recorded flight, whatever its files are."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vrf_perception.errors import ConfigError
from vrf_perception.geo import Viewpoint
from vrf_perception.settings import within

COURSE = "course"  # the `heading` of a camera that faces the way that the drone flies
DEFAULT_RATE = 5.0  # frames a second of a video: enough for the tracker, and each object is still seen many times


@dataclass(frozen=True)
class Supplied:
    """What the user says about a flight, where its files are silent.

    Attributes:
        fov: the field of view across the picture's width, in degrees.
        pitch: degrees down from level.
        heading: degrees clockwise from north, or `COURSE`.
        height: metres above the ground at the first picture.
        takeoff: the latitude and longitude of the take-off point.
        rate: how many frames a second of a video or a bag are used.
    """

    fov: float | None = None
    pitch: float | None = None
    heading: float | str | None = None
    height: float | None = None
    takeoff: tuple[float, float] | None = None
    rate: float = DEFAULT_RATE

    def __post_init__(self) -> None:
        limits = {"fov": (1, 170), "pitch": (0, 180), "heading": (-360, 360), "height": (1, 10_000), "rate": (0.1, 240)}
        if self.pitch is not None and self.pitch < 0:
            raise ConfigError(f"--pitch counts down from level, so 90 is straight down: give {-self.pitch:g}")
        for name, limit in limits.items():
            if (value := getattr(self, name)) is not None and (name, value) != ("heading", COURSE):
                object.__setattr__(self, name, within(f"--{name}", value, limit))
        for value, bound in zip(self.takeoff or (), (90, 180), strict=False):
            within("--takeoff's latitude and longitude", value, (-bound, bound))


class Frame(NamedTuple):
    file: str
    number: int  # from 0: a photo's place in order of time, or a frame's place in its video or topic
    stamp: float
    bgr: np.ndarray
    viewpoint: Viewpoint
    rotation: int = 0  # degrees clockwise from the file's pixels to `bgr`


class Recording:
    """Constructing one reads the telemetry first, so that whatever is missing is named before any slow work.

    Attributes:
        viewpoints: those of the frames that will be used, in order. Of a video, at about the frames' times.
        skipped: how many frames have been left out, by cause.
        notes: what else a reader of the results should know.
    """

    is_video = True

    def __init__(self) -> None:
        self.viewpoints: list[Viewpoint] = []
        self.skipped: Counter[str] = Counter()
        self.notes: list[str] = []

    def __iter__(self) -> Iterator[Frame]:
        raise NotImplementedError


class Pace:
    """Picks frames at a rate, evenly however their stamps jitter."""

    def __init__(self, rate: float) -> None:
        self._period, self._previous = 1 / rate, -np.inf

    def takes(self, stamp: float) -> bool:
        if abs(stamp - self._previous) < 0.95 * self._period:
            return False
        self._previous = stamp
        return True
