"""Video files, read and written with PyAV, which unlike OpenCV reports each frame's time and each error."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import threading
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from vrf_perception.errors import DataError
from vrf_perception.files import replacing
from vrf_perception.media.contrast import AutoContrast
from vrf_perception.media.decoding import CheckedDecoder
from vrf_perception.media.ffmpeg import captured_log, open_input, require_av
from vrf_perception.media.frame import Frame

DEFAULT_FPS = 30.0  # for images, and for a video that states no rate
MAX_FPS = 1000  # a higher stated rate is the container's clock, not the camera's
MAX_FAILED_READS = 100  # in a row, after which the rest of the file is given up
TICKS_A_SECOND = 90_000  # of the written timestamps: MPEG's clock, which divides evenly by the common frame rates
H264_OPTIONS = {"crf": "23", "preset": "veryfast"}  # x264's default quality, at a speed that keeps up with a detector
BT_601 = 6  # FFmpeg's number for the colour matrix that it converts with. Untagged, HD video is shown as BT.709.


class VideoReader:
    """Iterates over the time in seconds and the upright BGR picture of every frame that decodes.

    Times count from the start of the video, and always increase. After the last frame, iteration raises a `DataError`
    if any frame was lost or damaged.

    Attributes:
        fps: the mean frame rate.
        count: how many frames the container says it has, or None.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as (_, stream):
            rate = (stream.average_rate if stream.frames else stream.guessed_rate) or 0
            self.fps = float(rate) if 0 < rate <= MAX_FPS else DEFAULT_FPS
            self.count: int | None = stream.frames or None

    def __iter__(self) -> Iterator[tuple[float, np.ndarray]]:
        converter, stamp = BgrConverter(), None
        with self._opened() as (container, stream):
            decoding = _Decoding(container, stream)
            in_avi = container.format.name == "avi"  # which stores decoding times only
            start = None if in_avi else stream.start_time
            for frame in decoding.frames():
                ticks = frame.dts if in_avi else frame.pts
                start = ticks if start is None else start
                own = 0.0 if ticks is None else max(0.0, float((ticks - start) * stream.time_base))
                stamp = own if stamp is None or own > stamp else stamp + 1 / self.fps
                yield stamp, converter.upright(frame)
            if stamp is None:
                raise DataError(f"{self.path} has no frame that can be decoded")
            if damage := decoding.damage(stamp, self.fps):
                raise DataError(f"{self.path} is damaged or cut short: {damage}")

    @contextlib.contextmanager
    def _opened(self) -> Iterator[tuple[Any, Any]]:
        av = require_av()
        try:
            container = open_input(str(self.path.absolute()))
        except av.FFmpegError as error:
            cut = self.path.suffix.lower() in (".mp4", ".mov") and isinstance(error, av.InvalidDataError)
            hint = "; a recording that lost power has no index, and needs a repair tool such as untrunc" if cut else ""
            raise DataError(f"{self.path} is neither an image nor a readable video ({error.strerror}){hint}") from None
        with container:
            stream = container.streams.best("video")
            if stream is None or stream.codec_context is None or container.format.name == "tty":  # tty draws text files
                raise DataError(f"{self.path} is neither an image nor a readable video (it has no video stream)")
            yield container, stream


class BgrConverter:
    """Converts one video's PyAV frames. It keeps its conversion tables, and the brightness of 16-bit frames."""

    def __init__(self) -> None:
        self._contrast = AutoContrast()
        self._reformatter: Any = None
        self._converting = threading.Lock()

    def deferred(self, frame: Any, stamp: float, label: Any = None) -> Frame:
        """A frame that becomes BGR only if a thread asks for that. Its grey picture is the decoder's own."""

        def to_bgr() -> np.ndarray:
            with self._converting:
                return self.upright(frame)

        return Frame(stamp, to_bgr, _luma(frame), label)

    def upright(self, frame: Any) -> np.ndarray:
        """The frame as 8-bit BGR, turned by its rotation metadata."""
        av = require_av()
        self._reformatter = self._reformatter or av.video.reformatter.VideoReformatter()
        is_deep_grey = frame.format.name.startswith("gray1")  # 10 to 16 bits, as thermal cameras record
        target = "gray16le" if is_deep_grey else "bgr24"
        try:
            # More threads save a fifth on an idle CPU, and take three times as long on a busy one.
            pixels = self._reformatter.reformat(frame, format=target, threads=1).to_ndarray()
        except av.FFmpegError as error:
            raise DataError(f"a frame in {frame.format.name} cannot be converted: {error.strerror}") from None
        bgr = cv2.cvtColor(self._contrast.to_8_bits(pixels), cv2.COLOR_GRAY2BGR) if is_deep_grey else pixels
        return np.ascontiguousarray(np.rot90(bgr, round(frame.rotation / 90)))


def _luma(frame: Any) -> np.ndarray | None:
    """A view of the frame's first plane, if that is its upright picture in 8-bit grey."""
    if frame.rotation or not re.fullmatch(r"yuvj?4\d\dp|nv12", frame.format.name):
        return None
    plane = frame.planes[0]
    return np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width]


class _Decoding:
    """One pass over a stream that carries on after errors, and counts them."""

    def __init__(self, container: Any, stream: Any) -> None:
        self._container, self._stream = container, stream
        if stream.codec_context.name == "hevc":  # which would drop every frame up to the next key frame
            stream.codec_context.options = {"flags": "+output_corrupt"}
        self._decoder = CheckedDecoder(stream.codec_context)
        self._read = self._expected = self._decoded = self._corrupt = self._errors = 0
        self._interlaced = False

    def frames(self) -> Iterator[Any]:
        for packet in itertools.chain(self._packets(), [None]):  # None drains the decoder
            try:
                frames = self._decoder.decode(packet)
            except DataError:
                self._errors += 1
                continue
            for frame, is_whole in frames:
                self._decoded += 1
                self._interlaced |= frame.interlaced_frame
                self._corrupt += not is_whole
                yield frame

    def damage(self, last_stamp: float, fps: float) -> str:
        """What was lost, in words; empty if nothing was."""
        stream = self._stream
        seconds = float(stream.duration * stream.time_base) if stream.duration else 0.0
        if tagged := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", "")):  # Matroska
            seconds = 3600 * int(tagged[1]) + 60 * int(tagged[2]) + float(tagged[3])
        lost = 0 if self._interlaced else self._expected - self._decoded  # each field may have a packet of its own
        # A container's own count also covers frames that an edit list trims, so alone it is no evidence of a loss.
        ends_early = stream.frames > self._read and seconds - last_stamp > 2.5 / fps
        if self._errors or ends_early:
            stated = stream.frames or round((seconds or (self._container.duration or 0) / 1e6) * fps)
            lost += max(0, stated - self._read)
        if lost <= 0 and not self._corrupt and not self._errors:
            return ""
        counts = f"{self._decoded} frames were read, " + (f"about {lost}" if lost > 0 else "and others may have been")
        return f"{counts} lost" + (f"; {self._corrupt} of those read have errors" if self._corrupt else "")

    def _packets(self) -> Iterator[Any]:
        import av

        packets, failures = self._container.demux(self._stream), 0
        while failures < MAX_FAILED_READS:
            try:
                with captured_log() as log:  # a demuxer that skips a damaged stretch reports it in no other way
                    packet = next(packets, None)
            except av.FFmpegError:
                packets, failures, self._errors = self._container.demux(self._stream), failures + 1, self._errors + 1
                continue
            self._errors += any(level <= av.logging.ERROR for level, _, _ in log)
            if packet is None:
                return
            if packet.size:
                failures = 0
                self._read += 1
                self._expected += not packet.is_discard
                self._errors += packet.is_corrupt
                yield packet


class VideoWriter(contextlib.ExitStack):
    """Writes H.264 in an MP4 that browsers play. The file appears only if the `with` block succeeds.

    The video has the size of its first frame, padded to even numbers. Frames of another size are resized.
    """

    def __init__(self, path: str | os.PathLike[str], fps: float) -> None:
        super().__init__()
        self.path, self.fps = Path(path), fps
        self._stream: Any = None
        self._frames, self._tick = 0, -1

    def write(self, bgr: np.ndarray, stamp: float | None = None) -> None:
        """`stamp` is the frame's time in seconds. Without it, frames follow each other at `fps`."""
        import av

        size = bgr.shape[1], bgr.shape[0]
        if self._stream is None:
            self._size = size
            self.enter_context(self._encoding(*size))
        if size != self._size:
            bgr = cv2.resize(bgr, self._size, interpolation=cv2.INTER_AREA)
        even = cv2.copyMakeBorder(bgr, 0, self._size[1] % 2, 0, self._size[0] % 2, cv2.BORDER_REPLICATE)
        frame = av.VideoFrame.from_ndarray(np.asarray(cv2.cvtColor(even, cv2.COLOR_BGR2YUV_I420), np.uint8), "yuv420p")
        self._tick = max(self._tick + 1, round(TICKS_A_SECOND * (self._frames / self.fps if stamp is None else stamp)))
        frame.pts, frame.time_base = self._tick, Fraction(1, TICKS_A_SECOND)
        self._frames += 1
        self._encode(frame)

    def _encode(self, frame: Any) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = round(TICKS_A_SECOND / self.fps)  # the container uses it for the last frame alone
            self._stream.container.mux(packet)

    @contextlib.contextmanager
    def _encoding(self, width: int, height: int) -> Iterator[None]:
        import av

        try:
            with (
                replacing(self.path) as draft,
                av.open(str(draft.absolute()), "w", "mp4", options={"movflags": "+faststart"}) as container,
            ):
                stream = container.add_stream("libx264", Fraction(self.fps).limit_denominator(1001), H264_OPTIONS)
                encoder = stream.codec_context
                encoder.width, encoder.height, encoder.pix_fmt = width + width % 2, height + height % 2, "yuv420p"
                encoder.time_base, encoder.thread_type = Fraction(1, TICKS_A_SECOND), "AUTO"
                encoder.colorspace, encoder.max_b_frames = BT_601, 0
                self._stream = stream
                yield
                self._encode(None)
        except av.FFmpegError as error:
            raise DataError(f"cannot write {self.path}: {error.strerror}") from None
