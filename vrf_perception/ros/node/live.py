"""The thread that gives every frame of one camera its boxes, while the detector works on an older frame."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from vrf_perception.detections import Detections
from vrf_perception.pipeline import Pipeline, Result
from vrf_perception.ros.node.arrival import UNREADABLE, Arrival
from vrf_perception.ros.outputs.publishers import Publishers
from vrf_perception.tracking.flow import BoxFlow

MAX_WAITING = 3  # frames; a short stall of this thread then loses none, and a lasting overload delays none by more


class _Answer(NamedTuple):
    number: int  # of the frame
    result: Result


class LiveOutput:
    """Publishes `live_tracks` and `overlay`. While nobody subscribes to either, it keeps and computes nothing.

    Args:
        decode: gives an arrival's picture, which the detector's thread may ask for too.
        stage: a context that reports an exception and swallows it.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        publishers: Publishers,
        decode: Callable[[Arrival], np.ndarray],
        stage: Callable[[], contextlib.AbstractContextManager[Any]],
    ) -> None:
        self._pipeline, self._publishers, self._decode, self._stage = pipeline, publishers, decode, stage
        self._changed = threading.Condition()
        self._waiting: deque[Arrival] = deque(maxlen=MAX_WAITING)
        self._answers: deque[_Answer] = deque(maxlen=MAX_WAITING)
        self._wanted = False
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        self._thread = threading.Thread(target=self._run, name="live_tracks", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Returns once nothing more will be published."""
        with self._changed:
            thread, self._thread = self._thread, None
            self._want(False)
        if thread is not None:
            thread.join()

    def add_frame(self, arrival: Arrival) -> None:
        """Call it before the detector gets the frame, so that no answer comes ahead of its frame."""
        wanted = self._publishers.live_is_wanted()
        if wanted or self._wanted:
            with self._changed:
                self._waiting.append(arrival)
                self._want(wanted and self._thread is not None)

    def add_answer(self, arrival: Arrival, result: Result) -> None:
        with self._changed:
            if self._wanted:
                self._answers.append(_Answer(arrival.number, result))
                self._changed.notify()

    def _want(self, wanted: bool) -> None:
        self._wanted = wanted
        if not wanted:
            self._waiting.clear()
            self._answers.clear()
        self._changed.notify()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._wanted or self._thread is None)
                if self._thread is None:
                    return
            self._serve(_Follower(self._pipeline, self._publishers))

    def _serve(self, follower: "_Follower") -> None:
        """Passes on frames and answers in the frames' order, an answer ahead of its frame, until nobody wants them."""
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._answers or not self._wanted)
                if not self._wanted:
                    return
                answers, waiting = self._answers, self._waiting
                answer_first = answers and (not waiting or answers[0].number <= waiting[0].number)
                event = answers.popleft() if answer_first else waiting.popleft()
            with self._stage():
                if isinstance(event, _Answer):
                    follower.take_answer(event)
                elif (bgr := self._picture(event)) is not None:
                    follower.take_frame(event, bgr)

    def _picture(self, arrival: Arrival) -> np.ndarray | None:
        try:
            return self._decode(arrival)
        except UNREADABLE:
            return None  # the detector's thread reports such frames


class _Follower:
    """Publishes each frame's boxes at once, unless the flow has too little to say and the detector may say more.

    Such a frame is held until the next answer or the next frame. That serves the first frame, a cut, and a camera that
    is so slow that its pictures hardly overlap.
    """

    def __init__(self, pipeline: Pipeline, publishers: Publishers) -> None:
        self._pipeline, self._publishers, self._flow = pipeline, publishers, BoxFlow()
        self._answer: _Answer | None = None
        self._held: tuple[Arrival, np.ndarray] | None = None

    def take_answer(self, answer: _Answer) -> None:
        if self._held and self._held[0].number < answer.number:
            self._release()
        self._flow.correct(answer.result.boxes, answer.result.bgr, answer.number)
        self._answer = answer
        self._release()

    def take_frame(self, arrival: Arrival, bgr: np.ndarray) -> None:
        self._release()
        boxes, answer = self._carry(arrival, bgr), self._answer
        if boxes is None or answer is None:
            self._held = arrival, bgr
        elif answer.number == arrival.number - 1 and len(boxes) <= len(answer.result.boxes) / 2:
            self._held = arrival, bgr  # the detector keeps up with the camera, so it is on this very frame
        else:
            self._publish(arrival, boxes, answer)

    def _release(self) -> None:
        """A frame of which nothing is known gets no message, since an empty one would mean that nothing is there."""
        held, self._held = self._held, None
        if held and self._answer and (boxes := self._carry(*held)) is not None:
            self._publish(held[0], boxes, self._answer)

    def _carry(self, arrival: Arrival, bgr: np.ndarray) -> Detections | None:
        return self._flow.advance(bgr, arrival.number, self._pipeline.settings.frame_timeout)

    def _publish(self, arrival: Arrival, boxes: Detections, answer: _Answer) -> None:
        self._publishers.live(arrival.message.header, boxes, answer.result.model, self._pipeline.settings)
