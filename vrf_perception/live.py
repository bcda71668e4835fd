"""Boxes for every frame of a camera that is faster than the detector, without ROS."""

from __future__ import annotations

from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from vrf_perception.detections import Detections
from vrf_perception.pipeline import Pipeline, Result
from vrf_perception.tracking.flow import BoxFlow


class LivePipeline:
    """Call it with every frame. It runs `pipeline` on a thread of its own, on each frame that finds it idle.

    Attributes:
        result: the pipeline's newest result, which is of an older frame; None before the first.
    """

    def __init__(self, pipeline: Pipeline | None = None) -> None:
        self.pipeline = pipeline or Pipeline()
        self.result: Result | None = None
        self._flow, self._number = BoxFlow(), 0
        self._thread = ThreadPoolExecutor(1, "detector")
        self._running: tuple[int, Future[Result]] | None = None  # the frame's number, and its result

    def __call__(self, bgr: np.ndarray, stamp: float) -> Detections | None:
        """The newest tracks, or without tracking the detections, carried to this frame. It never waits for them.

        None means that nothing is known: the detector has not answered yet, or not for `frame_timeout`. An exception
        of the detector is raised here, once.
        """
        self._number += 1
        if self._running is not None and self._running[1].done():
            (number, answer), self._running = self._running, None
            self.result = answer.result()
            self._flow.correct(self.result.boxes, self.result.bgr, number)
        if self._running is None:
            # A copy, since the caller may draw on the frame or read the next one into it.
            self._running = self._number, self._thread.submit(self.pipeline, bgr.copy(), stamp)
        return self._flow.advance(bgr, self._number, self.pipeline.settings.frame_timeout)

    def close(self) -> None:
        """Waits for the frame that the detector is working on."""
        self._thread.shutdown()

    def __enter__(self) -> LivePipeline:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
