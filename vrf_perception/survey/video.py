"""A DJI video with its subtitles."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from vrf_perception.errors import DataError
from vrf_perception.geo import Viewpoint
from vrf_perception.media.geotags import Geotag
from vrf_perception.media.sources import FrameSource
from vrf_perception.media.subtitles import read_subtitles
from vrf_perception.media.video import VideoReader
from vrf_perception.settings import Settings
from vrf_perception.survey.geotagged import GeotaggedFlight, lacks
from vrf_perception.survey.recording import Frame, Pace, Recording, Supplied

TELEMETRY_TIMEOUT = 1.5  # s between two subtitles that are interpolated; the slowest models write one a second
HOLD_SECONDS = 0.1  # for which a subtitle's position is used alone, in which a drone flies about a metre


class SubtitledVideo(Recording):
    """Each frame's position and angles are interpolated between the subtitles. `on_error` is told of lost frames."""

    def __init__(
        self, path: Path, supplied: Supplied, settings: Settings, on_error: Callable[[DataError], None]
    ) -> None:
        super().__init__()
        self._source, self._rate = FrameSource(path, on_error), supplied.rate
        self._tags = _usable_tags(_subtitles_of(path), supplied)
        self._flight = GeotaggedFlight(self._tags, supplied, settings)
        self._stamps = np.array([tag.stamp for tag in self._tags])
        self._positions = np.column_stack([_without_steps(self._stamps, axis) for axis in self._flight.positions.T])
        self._headings = np.unwrap(self._flight.headings, period=360)
        self._pitches = np.array([tag.pitch for tag in self._tags])
        height, width, _ = next(iter(VideoReader(path)))[1].shape
        seconds = self._source.count / self._source.fps if self._source.count else self._stamps[-1] + 1e-3
        step = math.ceil(0.95 * self._source.fps / self._rate) / self._source.fps
        planned = (self._viewpoint(stamp, (width, height)) for stamp in np.arange(0, seconds, step).tolist())
        self.viewpoints = [viewpoint for viewpoint in planned if viewpoint is not None]
        if not self.viewpoints:
            raise DataError(f"the subtitles of {path} start at {self._stamps[0]:.0f} s, after the video has ended")

    def __iter__(self) -> Iterator[Frame]:
        pace = Pace(self._rate)
        for name, index, bgr, stamp in self._source:
            if not pace.takes(stamp):
                continue
            if (viewpoint := self._viewpoint(stamp, (bgr.shape[1], bgr.shape[0]))) is None:
                self.skipped["the subtitles have no position at that time"] += 1
            else:
                yield Frame(name, index, stamp, bgr, viewpoint)

    def _viewpoint(self, stamp: float, size: tuple[int, int]) -> Viewpoint | None:
        after = int(np.searchsorted(self._stamps, stamp))
        around = slice(max(after - 1, 0), after + 1)
        stamps = self._stamps[around]
        is_between = 0 < np.ptp(stamps) <= TELEMETRY_TIMEOUT
        if not is_between and np.abs(stamps - stamp).min() > HOLD_SECONDS:
            return None
        columns = (*self._positions[around].T, self._headings[around], self._pitches[around])
        *position, heading, pitch = (float(np.interp(stamp, stamps, column)) for column in columns)
        tag = replace(self._tags[around][np.abs(stamps - stamp).argmin()], pitch=pitch)
        return self._flight.viewpoint(tag, np.array(position), heading, size)


def _subtitles_of(video: Path) -> Path:
    for file in sorted(video.parent.iterdir()):
        if file.suffix.lower() == ".srt" and file.stem.lower() == video.stem.lower():
            return file
    raise DataError(
        f"{video} has no {video.stem}.SRT beside it, so its positions are unknown. Turn on video subtitles before the "
        "flight. If the drone stores them in the video, extract them with ffmpeg -i VIDEO -map 0:s:0 NAME.SRT"
    )


def _usable_tags(path: Path, supplied: Supplied) -> list[Geotag]:
    """A subtitle that is cut short, or is from before the first fix, is left out. Most of the rest must be whole."""
    tags = read_subtitles(path)
    tags = [tag for tag in tags if tag.has_position] or tags
    missing = [lacks(tag, supplied, has_terrain=False) for tag in tags]  # a subtitle's altitude has no known datum
    usable = [tag for tag, needs in zip(tags, missing, strict=True) if not needs]
    if 2 * len(usable) < len(tags):
        most = max(missing, key=len)
        raise DataError(f"{path} lacks {', '.join(most)}")
    return usable


def _without_steps(stamps: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A value that is rounded, or updated less often than it is written, is truest in the middle of each run."""
    starts = np.flatnonzero(np.diff(values, prepend=np.nan))
    ends = np.append(starts[1:], len(values)) - 1
    return np.interp(stamps, (stamps[starts] + stamps[ends]) / 2, values[starts])
