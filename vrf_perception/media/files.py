"""Image files, folders of them, and videos."""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

import cv2
import numpy as np

from vrf_perception.errors import DataError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
DEFAULT_FPS = 30.0
Item = TypeVar("Item")
Result = TypeVar("Result")


def natural_order(path: Path) -> list[str | int]:
    """A sort key that puts frame9 before frame10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", path.name))]


def list_images(folder: str | os.PathLike[str]) -> list[Path]:
    """A folder's own images in natural order, without hidden files such as macOS's `._*`."""
    paths = (p for p in Path(folder).iterdir() if p.suffix.lower() in IMAGE_SUFFIXES and not p.name.startswith("."))
    return sorted(paths, key=natural_order)


def read_image(path: str | os.PathLike[str]) -> np.ndarray:
    """[H, W, 3] uint8 BGR, turned upright by its EXIF orientation as `cv2.imread` does."""
    try:
        bgr = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}") from None
    except cv2.error:
        bgr = None
    if bgr is None:
        raise DataError(f"{path} is not a readable image")
    return bgr


def write_image(path: Path, bgr: np.ndarray) -> None:
    """Writes the format that the suffix names."""
    path.write_bytes(cv2.imencode(path.suffix.lower(), bgr)[1].tobytes())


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


class SourceFrame(NamedTuple):
    name: str  # of the file
    index: int  # type: ignore[assignment]  # from 0
    bgr: np.ndarray


class FrameSource:
    """The frames of an image, a folder of images or a video, read one at a time.

    Args:
        on_error: told of each unreadable image, which is then skipped; without it, such an image raises.

    Attributes:
        count: how many frames there are; for a video, what its container claims, or None.
    """

    def __init__(self, path: str | os.PathLike[str], on_error: Callable[[DataError], None] | None = None) -> None:
        self.path, self.fps, self._on_error = Path(path).expanduser(), DEFAULT_FPS, on_error
        if not self.path.exists():
            raise DataError(f"{path} does not exist")
        self.is_video = not self.path.is_dir() and self.path.suffix.lower() not in IMAGE_SUFFIXES
        self.count: int | None
        if self.is_video:
            video = self._open_video()
            self.count = max(0, int(video.get(cv2.CAP_PROP_FRAME_COUNT))) or None
            self.fps = rate if 0 < (rate := video.get(cv2.CAP_PROP_FPS)) <= 1000 else DEFAULT_FPS
            video.release()
        else:
            self.images = list_images(self.path) if self.path.is_dir() else [self.path]
            self.count = len(self.images)
            if not self.images:
                raise DataError(f"{path} holds no images ({', '.join(IMAGE_SUFFIXES)}); subfolders are not searched")

    def __iter__(self) -> Iterator[SourceFrame]:
        return read_ahead(self._video_frames() if self.is_video else self._image_frames())

    def _image_frames(self) -> Iterator[SourceFrame]:
        for index, path in enumerate(self.images):
            try:
                yield SourceFrame(path.name, index, read_image(path))
            except DataError as error:
                if self._on_error is None:
                    raise
                self._on_error(error)

    def _video_frames(self) -> Iterator[SourceFrame]:
        video, index = self._open_video(), 0
        try:
            while (bgr := video.read()[1]) is not None:
                yield SourceFrame(self.path.name, index, bgr)
                index += 1
        finally:
            video.release()
        if index == 0:
            raise DataError(f"{self.path} has no frame that OpenCV can decode")

    def _open_video(self) -> cv2.VideoCapture:
        video = cv2.VideoCapture(str(self.path.absolute()))
        if not video.isOpened():
            raise DataError(f"{self.path} is neither an image nor a video that OpenCV can read")
        return video


class VideoWriter:
    """Writes an MPEG-4 video at the size of its first frame; frames of another size are resized."""

    def __init__(self, path: str | os.PathLike[str], fps: float) -> None:
        self.path, self.fps = Path(path), fps
        self._video: cv2.VideoWriter | None = None

    def write(self, bgr: np.ndarray) -> None:
        size = bgr.shape[1], bgr.shape[0]
        if self._video is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._size = size
            self._video = cv2.VideoWriter(str(self.path.absolute()), cv2.VideoWriter.fourcc(*"mp4v"), self.fps, size)
            if not self._video.isOpened():
                raise DataError(f"cannot write a video at {self.path}; its name should end in .mp4")
        self._video.write(bgr if size == self._size else cv2.resize(bgr, self._size, interpolation=cv2.INTER_AREA))

    def __enter__(self) -> VideoWriter:
        return self

    def __exit__(self, *_: object) -> None:
        if self._video is not None:
            self._video.release()
