"""A camera's stream, read on threads of its own and reopened for ever."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from vrf_perception.errors import ConfigError, DataError
from vrf_perception.media import gstreamer
from vrf_perception.media.connections import connect
from vrf_perception.media.ffmpeg import require_av
from vrf_perception.media.frame import Frame
from vrf_perception.media.packets import LOST, Coded, DecodingThread, PacketDecoder
from vrf_perception.media.video import BgrConverter
from vrf_perception.settings.sources import HIDDEN, kind_of, redact
from vrf_perception.threads import supervised

log = logging.getLogger("vrf_perception")

RETRY_SECONDS = 0.5  # between two attempts to connect
NO_PICTURE_SECONDS = 4.0  # of packets without a picture, after which the sender may have changed its codec
STOP_SECONDS = 0.1  # of waiting for a read to return; a longer one is left to time out by itself
FIRST_FRAME_SECONDS = 15.0  # after which `NewestFrames` gives up: connecting, and a long wait for a key frame
CONNECTING, CONNECTED = "connecting", "connected, and waiting for a key frame"
_STARTING = "the pipeline has given no frame: check its elements with gst-launch-1.0"
_HINTS = {  # by PyAV's class of error
    "ExitError": "no video arrives: check the address, the link, and that the camera is sending",
    "ConnectionRefusedError": "the connection is refused: check the port, and that the camera has started",
    "HTTPUnauthorizedError": "the user name or password is refused; in a URL, write @ / ? # as %40 %2F %3F %23",
    "HTTPNotFoundError": "the server has no stream at that path",
    "InvalidDataError": "it gives no answer, or no video that FFmpeg can read",
}


def check_readable(source: str) -> None:
    """Raises `ConfigError` if the library that reads this kind of source is missing, or the source is redacted."""
    if HIDDEN in source and redact(source) == source:
        raise ConfigError(f"{source} has {HIDDEN} in place of its secrets, as in a dump of parameters: give it in full")
    if kind_of(source) == "pipeline":
        gstreamer.require_gstreamer()
    else:
        require_av()


class Stream:
    """Calls `on_frame` with each whole frame of a URL, a V4L2 device, a GStreamer pipeline or a file at its own pace.

    Args:
        on_lost: gets a number of frames that are lost, and the cause.
        clock: stamps each frame in seconds as it arrives, before it is decoded.
        repeat: whether a recording starts again at its end.

    Attributes:
        name: the source without its secrets. No other text from here holds the source.
        problem: why there is no connection, or no picture in it; empty while frames arrive.
        format: the codec and size of the latest frame.
    """

    def __init__(
        self,
        source: str,
        on_frame: Callable[[Frame], None],
        on_lost: Callable[[int, str], None],
        clock: Callable[[], float] = time.monotonic,
        repeat: bool = True,
    ) -> None:
        check_readable(source)
        self._is_pipeline = kind_of(source) == "pipeline"
        self.name, self.problem, self.format = redact(source), _STARTING if self._is_pipeline else CONNECTING, ""
        self._source, self._on_frame, self._clock, self._repeat = source, on_frame, clock, repeat
        self._on_lost = on_lost
        self._converter = BgrConverter()
        self._decoder: PacketDecoder | None = None
        self._decoded_at = 0.0
        self._stopping = threading.Event()
        self._delivering = threading.Lock()
        self._decoding = DecodingThread(self._on_decoded, on_lost)
        self._thread = supervised("stream", self._run)

    @property
    def has_ended(self) -> bool:
        return not self._thread.is_alive()

    def explain_silence(self) -> str:
        loss = self._decoder and self._decoder.loss
        return self.problem or (f"{loss}; waiting for a key frame" if loss else "it has stalled")

    def stop(self) -> None:
        """Returns once no more callbacks will be made. The connection closes at its next packet or its timeout."""
        with self._delivering:
            self._stopping.set()
        self._decoding.stop()
        self._thread.join(STOP_SECONDS)

    def _run(self) -> None:
        read = self._read_pipeline if self._is_pipeline else self._read_packets
        while not self._stopping.is_set():
            started = time.monotonic()
            try:
                was_recording = read()
            except Exception as error:
                self.problem = _explain(error)
            else:
                if self._stopping.is_set() or (was_recording and not self._repeat):
                    return
                self.problem = self.problem if was_recording else "the stream has ended"
            self._stopping.wait(started + RETRY_SECONDS - time.monotonic())

    def _read_pipeline(self) -> bool:
        for bgr in gstreamer.pipeline_frames(self._source, self._on_pipeline_loss):
            if self._stopping.is_set():
                break
            self.problem = ""
            self._deliver(Frame.of(bgr, self._clock()), f"{bgr.shape[1]}x{bgr.shape[0]}")
        return False

    def _on_pipeline_loss(self) -> None:
        with self._delivering:
            if not self._stopping.is_set():
                self.problem = f"{LOST}; waiting for a key frame"
                self._on_lost(1, LOST)

    def _read_packets(self) -> bool:
        """Reads one connection to its end. Returns whether it was a recording."""
        with connect(self._source, self._clock) as connection:
            self._decoder = decoder = PacketDecoder(connection.context)
            self.problem, self._decoded_at = CONNECTED, time.monotonic()
            for received in connection.packets:
                if self._stopping.is_set():
                    break
                if not connection.is_recording and time.monotonic() - self._decoded_at > NO_PICTURE_SECONDS:
                    raise DataError(f"{decoder.loss or 'packets arrive'}, and no key frame has come")
                self._decoding.submit(Coded(decoder, *received))
        return connection.is_recording

    def _on_decoded(self, frame: Any, coded: Coded) -> None:
        """Where B-frames reorder pictures, the stamp of the completing packet keeps stamps in order."""
        self._decoded_at = time.monotonic()
        if coded.stamp is not None:
            description = f"{coded.decoder.codec} {frame.width}x{frame.height}"
            self._deliver(self._converter.deferred(frame, coded.stamp), description)

    def _deliver(self, frame: Frame, description: str) -> None:
        with self._delivering:
            if not self._stopping.is_set():
                self.format = description
                self.problem = "" if self.problem == CONNECTED else self.problem
                self._on_frame(frame)


class NewestFrames:
    """Iterates over a stream's frames, skipping to the newest. Their numbers and stamps count from the first.

    It logs losses and lost connections, and raises `DataError` only if there is no first frame.
    """

    def __init__(self, source: str) -> None:
        check_readable(source)
        self.name, self.is_stopped, self._source = redact(source), False, source
        self._newest: deque[Frame] = deque(maxlen=1)
        self._arrived = threading.Event()
        self._count, self._loss = 0, ""

    def __iter__(self) -> Iterator[Frame]:
        stream = Stream(self._source, self._on_frame, self._on_lost, repeat=False)
        first, deadline, reported = None, time.monotonic() + FIRST_FRAME_SECONDS, ""
        try:
            while not self.is_stopped and (self._newest or not stream.has_ended):
                if self._newest:
                    frame = self._newest.pop()
                    first, reported = frame.stamp if first is None else first, ""
                    frame.stamp -= first
                    yield frame
                elif first is None and time.monotonic() > deadline:
                    break
                else:
                    if (problem := stream.problem) not in ("", reported, CONNECTING, CONNECTED, _STARTING):
                        log.warning("%s: %s; trying again", self.name, reported := problem)
                    self._arrived.wait(STOP_SECONDS)
                    self._arrived.clear()
        finally:
            stream.stop()
        if first is None and not self.is_stopped:
            raise DataError(f"no frames from {self.name}: {stream.explain_silence()}")

    def _on_frame(self, frame: Frame) -> None:
        frame.number = self._count
        self._newest.append(frame)
        self._count, self._loss = self._count + 1, ""
        self._arrived.set()

    def _on_lost(self, frames: int, cause: str) -> None:
        if cause != self._loss:
            log.warning("%s: %s", self.name, cause)
        self._loss = cause


def _explain(error: Exception) -> str:
    """The cause alone. The full text of a library's error may quote the source, with its password."""
    if isinstance(error, DataError):
        return str(error)
    return _HINTS.get(type(error).__name__) or getattr(error, "strerror", None) or type(error).__name__
