"""One live camera without ROS."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable

import numpy as np

from vrf_perception.detections import Detections
from vrf_perception.live.scheduler import Scheduler
from vrf_perception.live.tracks import LiveTracks
from vrf_perception.media.frame import Frame
from vrf_perception.pipeline import Listener, Pipeline, Result


class _Caller(Listener):
    """Keeps an exception of the scheduler's threads until the caller's thread can raise it."""

    def __init__(self, on_finished: Callable[[Result], None]) -> None:
        self._on_finished = on_finished
        self._errors: deque[Exception] = deque(maxlen=1)

    def finished(self, result: Result) -> None:
        self._on_finished(result)

    def failed(self, frame: Frame, error: Exception) -> None:
        self._errors.append(error)

    def raise_any_error(self) -> None:
        if self._errors:
            raise self._errors.pop()


class LivePipeline:
    """Call it with every frame. It runs `pipeline` on threads of its own, always on the newest frame.

    Attributes:
        result: the pipeline's newest result, which is of an older frame; None before the first.
    """

    def __init__(self, pipeline: Pipeline | None = None) -> None:
        self.pipeline = pipeline or Pipeline()
        self.result: Result | None = None
        self._tracks, self._number = LiveTracks(), 0
        self._caller = _Caller(self._on_finished)
        self._scheduler = Scheduler({self.pipeline: self._caller})
        self._scheduler.resume()

    def __call__(self, bgr: np.ndarray, stamp: float) -> Detections | None:
        """The newest tracks, or without tracking the detections, carried to this frame. It never waits for them.

        None means that nothing is known: the detector has not answered yet, or not for `frame_timeout`. An exception
        of the detector is raised here, once.
        """
        self._caller.raise_any_error()
        frame = Frame.of(bgr.copy(), stamp)  # the caller may draw on its array, or read the next frame into it
        frame.number = self._number = self._number + 1
        self._scheduler.submit(self.pipeline, frame)
        return self._tracks.boxes(frame, self.pipeline.settings.frame_timeout)

    def close(self) -> None:
        """Waits for the frame that the detector is working on."""
        self._scheduler.close()

    def __enter__(self) -> LivePipeline:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _on_finished(self, result: Result) -> None:
        self.result = result
        self._tracks.add_result(result)


def follow_camera(pipeline: Pipeline, frames: Iterable[Frame], on_result: Callable[[Result], None]) -> None:
    """Runs the pipeline on the newest of `frames` until they end, or until it or `on_result` raises."""
    caller = _Caller(on_result)
    scheduler = Scheduler({pipeline: caller})
    scheduler.resume()
    try:
        for frame in frames:
            caller.raise_any_error()
            scheduler.submit(pipeline, frame)
        scheduler.drain()
        caller.raise_any_error()
    finally:
        scheduler.close()
