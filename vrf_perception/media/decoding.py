"""Decodes video packets, and notices the damage that FFmpeg's decoders by default pass over in silence."""

from collections import deque
from typing import Any

import numpy as np

from vrf_perception.errors import DataError
from vrf_perception.media.ffmpeg import require_av
from vrf_perception.media.jpeg import Jpeg

_HELD_FRAMES = 8  # more than cameras keep as references, so that the decoder has finished with the oldest
_MARK_SPACING = 16  # pixels: H.265's smallest coding tree block
_MARK_OFFSET = 4  # pixels into a block, where deblocking its neighbours changes nothing
_LIMITED_RANGE = 1  # FFmpeg's number for luma in 16..235


class CheckedDecoder:
    """One stream's decoder.

    Args:
        context: a PyAV codec context that is not open yet.
    """

    def __init__(self, context: Any) -> None:
        self._context, self._limit = context, int(context.options.get("max_pixels", 0))
        context.thread_type = "SLICE"  # a frame thread delays pictures, and an error takes other frames with it
        if context.name == "h264":  # with slice threads, FFmpeg does not check that every macroblock was decoded
            context.thread_count = 1
        self._marks = _BufferMarks() if context.name == "hevc" else None
        self._is_plain_jpeg = False

    def decode(self, packet: Any) -> list[tuple[Any, bool]]:
        """The PyAV frames that the packet completes, and whether each is whole. None drains the decoder.

        It raises `DataError` if the packet cannot be decoded.
        """
        try:
            is_jpeg = self._context.name == "mjpeg" and packet is not None
            frames = self._decode_jpeg(packet) if is_jpeg else self._context.decode(packet)
        except require_av().FFmpegError as error:
            raise DataError(error.strerror) from None
        return [(frame, self._is_whole(frame)) for frame in frames]

    def _is_whole(self, frame: Any) -> bool:
        return not ((self._marks and self._marks.remain_in(frame)) or frame.is_corrupt)

    def _decode_jpeg(self, packet: Any) -> list[Any]:
        """By the rule for all JPEGs. FFmpeg is needed too for video that is turned, interlaced or of limited range."""
        jpeg = Jpeg(memoryview(packet))
        if 0 < self._limit < jpeg.size[0] * jpeg.size[1]:
            raise DataError("the JPEG is too large")
        pixels = jpeg.decode()
        if not self._is_plain_jpeg or pixels.dtype != np.uint8:
            frames = self._context.decode(packet)
            self._is_plain_jpeg = pixels.dtype == np.uint8 and any(
                (each.width, each.height) == jpeg.size and not each.rotation and each.color_range != _LIMITED_RANGE
                for each in frames
            )
            if not self._is_plain_jpeg:
                return frames
        frame = require_av().VideoFrame.from_numpy_buffer(pixels, "bgr24" if pixels.ndim == 3 else "gray")
        frame.pts, frame.dts = packet.pts, packet.dts
        return [frame]


class _BufferMarks:
    """Finds the blocks of an H.265 picture that were never decoded, as when damage ends a slice early.

    FFmpeg reports none, and leaves in them what its buffer held: zeros if it is new, and else an older picture.
    No colour has Y, U and V all zero. So a grid of zeros is put into each buffer before FFmpeg gets it back.
    """

    def __init__(self) -> None:
        self._held: deque[Any] = deque()
        self._graph: Any = None
        self._layout: tuple[int, int, str] | None = None

    def remain_in(self, frame: Any) -> bool:
        if not frame.format.name.startswith("yuv"):  # in grey or RGB, zero is black
            return False
        self._held.append(self._second_reference(frame))
        if len(self._held) > _HELD_FRAMES:
            oldest = self._held.popleft()
            oldest.make_writable()  # copies it if the decoder or the caller still uses it
            for marks in _marks_of(oldest):
                marks[:] = 0
        luma, blue, red = _marks_of(frame)
        return not (luma | blue | red).all()

    def _second_reference(self, frame: Any) -> Any:
        """Another frame on the same buffer. PyAV makes one only by passing a frame through a filter graph."""
        if self._layout != (layout := (frame.width, frame.height, frame.format.name)):
            self._layout, self._graph = layout, require_av().filter.Graph()
            source = self._graph.add("buffer", "video_size={}x{}:pix_fmt={}:time_base=1/1".format(*layout))
            self._graph.link_nodes(source, self._graph.add("buffersink")).configure()
        self._graph.push(frame)
        return self._graph.pull()


def _marks_of(frame: Any) -> list[np.ndarray]:
    """A view of one sample in each block, for each of Y, U and V."""
    views, sample = [], np.uint8 if frame.format.components[0].bits == 8 else np.uint16
    for plane in frame.planes[:3]:
        down, across = round(frame.height / plane.height), round(frame.width / plane.width)
        rows = np.frombuffer(plane, sample).reshape(plane.height, -1)[_MARK_OFFSET // down :: _MARK_SPACING // down]
        views.append(rows[:, _MARK_OFFSET // across : plane.width : _MARK_SPACING // across])
    return views
