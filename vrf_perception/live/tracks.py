"""Gives every frame of one camera its boxes, while the detector works on an older frame."""

import threading
from collections import deque
from collections.abc import Callable

from vrf_perception.detections import Detections
from vrf_perception.errors import DataError
from vrf_perception.media.frame import Frame
from vrf_perception.pipeline import Pipeline, Result
from vrf_perception.threads import supervised
from vrf_perception.tracking.flow import BoxFlow

MAX_WAITING = 3  # frames or results; a short stall then loses none, and a lasting overload delays none by more


class LiveTracks:
    """Carries the boxes of the newest result to each frame. One thread may add results while another asks for boxes.

    Attributes:
        result: the one whose boxes are being carried.
    """

    def __init__(self) -> None:
        self.result: Result | None = None
        self._flow = BoxFlow()
        self._results: deque[Result] = deque(maxlen=MAX_WAITING)

    def add_result(self, result: Result) -> None:
        self._results.append(result)

    def newer_result(self, frame: Frame) -> Result | None:
        """The newest result that is not from after the frame, unless its boxes are being carried already."""
        usable = [result for result in self._results.copy() if result.frame.number <= frame.number]
        return usable[-1] if usable and usable[-1] is not self.result else None

    def boxes(self, frame: Frame, timeout: float) -> Detections | None:
        """None means that nothing is known: the detector has not answered yet, or not for `timeout` seconds."""
        if (result := self.newer_result(frame)) is not None:
            self._flow.correct(result.boxes, result.frame.pyramid(), result.frame.number)
            self.result = result
        return self._flow.advance(frame.pyramid(), frame.number, timeout)


class LiveThread:
    """Runs `LiveTracks` on a thread of its own. While nobody wants them, it keeps and computes nothing.

    A frame's boxes are passed on at once, unless the flow has too little to say and the detector may say more. Such a
    frame is held until the next result or the next frame. That serves the first frame, a cut, and a camera that is so
    slow that its pictures hardly overlap.

    Args:
        on_boxes: gets each frame of which something is known, its boxes, and the result that they come from.
    """

    def __init__(
        self, pipeline: Pipeline, on_boxes: Callable[[Frame, Detections, Result], None], on_fault: Callable[[str], None]
    ) -> None:
        self._pipeline, self._on_boxes = pipeline, on_boxes
        self._changed = threading.Condition()
        self._waiting: deque[Frame] = deque(maxlen=MAX_WAITING)
        self._tracks: LiveTracks | None = None  # while they are wanted
        self._stopping = False
        self._thread = supervised("live_tracks", self._run, on_fault)

    def stop(self) -> None:
        """Returns once no more boxes will be passed on."""
        with self._changed:
            self._stopping = True
            self._changed.notify()
        self._thread.join()

    def add_frame(self, frame: Frame, wanted: bool) -> None:
        """Call it before the detector gets the frame, or its result may not be kept."""
        with self._changed:
            if wanted:
                self._tracks = self._tracks or LiveTracks()
                self._waiting.append(frame)
                self._changed.notify()
            else:
                self._tracks = None
                self._waiting.clear()

    def add_result(self, result: Result) -> None:
        with self._changed:
            if self._tracks is not None:
                self._tracks.add_result(result)
                self._changed.notify()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._stopping)
                if self._stopping or self._tracks is None:
                    return
                tracks, frame = self._tracks, self._waiting.popleft()
            self._serve(tracks, frame)

    def _serve(self, tracks: LiveTracks, frame: Frame) -> None:
        try:
            frame.pyramid()
        except DataError:
            return  # the detector's thread reports such frames
        timeout = self._pipeline.settings.frame_timeout
        boxes = tracks.boxes(frame, timeout)
        if boxes is None or _detector_knows_more(tracks.result, frame, boxes):
            with self._changed:
                self._changed.wait_for(lambda: tracks.newer_result(frame) or self._waiting or self._stopping)
            boxes = tracks.boxes(frame, timeout)
        if boxes is not None and tracks.result is not None:
            self._on_boxes(frame, boxes, tracks.result)


def _detector_knows_more(result: Result | None, frame: Frame, boxes: Detections) -> bool:
    """Whether the flow has lost half of the boxes, and the detector keeps up, so that it is on this very frame."""
    return result is not None and result.frame.number == frame.number - 1 and len(boxes) <= len(result.boxes) / 2
