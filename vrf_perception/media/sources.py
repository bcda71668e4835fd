"""The frames of an image, a folder of images, a video or a live stream, through one interface."""

import contextlib
import logging
import mimetypes
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from vrf_perception.errors import DataError
from vrf_perception.media.contrast import AutoContrast
from vrf_perception.media.frame import Frame
from vrf_perception.media.images import IMAGE_SUFFIXES, UNSUPPORTED_SUFFIXES, list_images, read_image
from vrf_perception.media.streams import NewestFrames
from vrf_perception.media.video import DEFAULT_FPS, VideoReader
from vrf_perception.settings.sources import kind_of, redact

Item = TypeVar("Item")
Result = TypeVar("Result")

log = logging.getLogger("vrf_perception")


class SourceFrame(NamedTuple):
    name: str  # of the file, or of the stream without its password
    index: int  # type: ignore[assignment]  # from 0: an image's place in its folder, or the count of decoded frames
    bgr: np.ndarray
    stamp: float  # seconds from the start: a video frame's own time, or an image's index at `DEFAULT_FPS`


class FrameSource:
    """Reads one frame at a time, each while the one before is in use.

    A `str` with a URL, a V4L2 device or a GStreamer pipeline is live: it gives its newest frames until `stop`.

    Args:
        on_error: told of each image that is skipped, and of a video's lost frames. Without it, they raise.

    Attributes:
        count: how many frames there are; for a video, what its container claims, or None.
        images: the files, unless it is a video.
        newest: a live source's frames, not yet converted.
    """

    def __init__(self, path: str | os.PathLike[str], on_error: Callable[[DataError], None] | None = None) -> None:
        self.path, self._on_error = Path(path).expanduser(), on_error or _raise
        self.is_live = self.is_video = isinstance(path, str) and is_live(path)
        if self.is_live:
            self.path, self.newest = Path("stream"), NewestFrames(os.fspath(path))
            self.fps, self.count = DEFAULT_FPS, None
        elif not self.path.exists():
            raise DataError(f"{redact(os.fspath(path))} does not exist")
        elif not self.path.is_dir() and self.path.suffix.lower() not in IMAGE_SUFFIXES + UNSUPPORTED_SUFFIXES:
            self.is_video = True
            self._video = VideoReader(self.path)
            self.fps, self.count = self._video.fps, self._video.count
        else:
            self.images = self._folder_images() if self.path.is_dir() else [self.path]
            self.fps, self.count = DEFAULT_FPS, len(self.images)

    def __iter__(self) -> Iterator[SourceFrame]:
        if self.is_live:
            return map(self.named, self.newest)
        return read_ahead(self._video_frames() if self.is_video else self._image_frames())

    def named(self, frame: Frame) -> SourceFrame:
        """One of `newest`, converted."""
        return SourceFrame(self.newest.name, frame.number, frame.to_bgr(), frame.stamp)

    def stop(self) -> None:
        """Ends a live source's frames. A signal handler or another thread may call it."""
        if self.is_live:
            self.newest.is_stopped = True

    def _folder_images(self) -> list[Path]:
        images = list_images(self.path, self._on_error)
        videos = [p.name for p in self.path.iterdir() if str(mimetypes.guess_type(p)[0]).startswith("video/")]
        if videos:
            log.warning("%s: a video is read only if it is named: skipping %s", self.path, ", ".join(sorted(videos)))
        if not images:
            raise DataError(f"{self.path} holds no images ({', '.join(IMAGE_SUFFIXES)}); subfolders are not searched")
        return images

    def _image_frames(self) -> Iterator[SourceFrame]:
        contrast = AutoContrast()
        for index, path in enumerate(self.images):
            try:
                yield SourceFrame(path.name, index, read_image(path, contrast), index / self.fps)
            except DataError as error:
                self._on_error(error)

    def _video_frames(self) -> Iterator[SourceFrame]:
        try:
            for index, (stamp, bgr) in enumerate(self._video):
                yield SourceFrame(self.path.name, index, bgr, stamp)
        except DataError as error:
            self._on_error(error)


def is_live(source: str) -> bool:
    return kind_of(source) != "file" or source.lower().endswith(".sdp")


@contextlib.contextmanager
def deferred_errors() -> Iterator[Callable[[DataError], None]]:
    """An `on_error` for `FrameSource`. The block finishes its work, and then one error names every loss."""
    errors: list[DataError] = []
    try:
        yield errors.append
    except DataError as error:
        errors.append(error)
    if errors:
        raise DataError("\n".join(map(str, errors)))


def _raise(error: DataError) -> None:
    raise error


def read_ahead(items: Iterable[Item]) -> Iterator[Item]:
    """The same items, each made on another thread while the one before it is in use. No item may be None."""
    source = iter(items)
    with ThreadPoolExecutor(1, "read_ahead") as pool:
        coming = pool.submit(next, source, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, source, None)
            yield item


def with_results(
    items: Iterable[Item], stream: Callable[[Iterator[Item]], Iterable[Result]]
) -> Iterator[tuple[Item, Result]]:
    """Each item with its result, from a `stream` that reads ahead. `itertools.tee` would hold dozens of frames."""
    waiting: deque[Item] = deque()

    def remembered() -> Iterator[Item]:
        for item in items:
            waiting.append(item)
            yield item

    return ((waiting.popleft(), result) for result in stream(remembered()))
