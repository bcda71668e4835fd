"""Keeps the network busy with the newest frames of live cameras. Three threads each take one part of a frame's way:

    decoder   | decode 2 |                  | decode 3 |
    detector    detect 1 | detect 2                    | detect 3
    finisher             | finish 1     |              | finish 2     |

The next frame is the last to arrive that can be decoded by the time that the network is free. So it is as new as
if the steps took turns, and skipped frames are not decoded. If the network is late, a newer frame takes its place.
A network that runs on every core of a CPU would only be slowed by work beside it, so there the steps do take turns.
"""

import contextlib
import math
import statistics
import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from vrf_perception.live.recovery import Recovery
from vrf_perception.media.frame import Frame
from vrf_perception.pipeline import Listener, Pipeline, Result, detect_frames
from vrf_perception.threads import supervised

RECENT_BATCHES = 5  # the median times of this many predict when the network will be free
LEAST_DECODE_SECONDS = 0.0005  # a frame that takes less, such as a raw one, gains nothing from another thread


@dataclass(eq=False)
class _Camera:
    pipeline: Pipeline
    listener: Listener
    newest: Frame | None = None
    chosen: Frame | None = None  # to be detected next, and perhaps being decoded
    chosen_until: float = math.inf  # after this time, a newer frame could have been decoded in its place
    served_at: float = -math.inf
    decode_seconds: float = 0.0  # of its latest frame
    received: float = -math.inf  # when its latest frame arrived
    next_expected: float = math.inf  # when its next frame should arrive, at the latest interval

    def choose(self) -> None:
        if self.newest is not None:
            self.drop(self.chosen)
            self.chosen, self.chosen_until, self.newest = self.newest, math.inf, None

    def drop(self, frame: Frame | None) -> None:
        if frame is not None:
            self.listener.dropped()


class _UsualTime:
    """How long a step has taken of late. It is infinite until the step has run."""

    def __init__(self) -> None:
        self.seconds = math.inf
        self._recent: deque[float] = deque(maxlen=RECENT_BATCHES)

    @contextlib.contextmanager
    def measuring(self) -> Iterator[None]:
        started = time.monotonic()
        yield
        self._recent.append(time.monotonic() - started)
        self.seconds = statistics.median_low(self._recent)


class _Outcome(NamedTuple):
    camera: _Camera
    frame: Frame
    result: Result | Exception


class Scheduler:
    """Serves the pipelines of one detector. It holds at most five frames of each, so output never trails a camera.

    Args:
        recovery: mends the detector after a fault. Without it, faults are only passed on to the listeners.

    Attributes:
        active: whether frames are taken; see `resume` and `pause`.
        fault: why one of its threads failed, once one has.
    """

    def __init__(self, listeners: dict[Pipeline, Listener], recovery: Recovery | None = None) -> None:
        self.active, self.fault, self._recovery = False, "", recovery
        self._cameras = {pipeline: _Camera(pipeline, listener) for pipeline, listener in listeners.items()}
        self._detector = next(iter(listeners)).detector
        self._lock = threading.RLock()
        # Each thread has a condition of its own, so that no other wakes up and takes the GIL in vain.
        self._for_decoder, self._for_detector, self._for_finisher, self._for_caller = (
            threading.Condition(self._lock) for _ in range(4)
        )
        self._announcing, self._finishing = threading.Lock(), threading.Lock()  # held while listeners are called
        self._pauses = 0  # so far; what was taken before the latest pause is dropped
        self._closing, self._is_idle = False, True
        self._free_at = math.inf  # when the network should be ready for its next batch, while that is known
        self._network_time, self._finisher_time = _UsualTime(), _UsualTime()
        self._unfinished: deque[tuple[int, list[_Outcome]]] = deque()  # batches, each with `_pauses` as it was taken
        parts = {"decoder": self._decode_ahead, "detector": self._detect_batches, "finisher": self._finish_batches}
        self._threads = [supervised(name, run, self._on_fault) for name, run in parts.items()]

    def submit(self, pipeline: Pipeline, frame: Frame) -> None:
        """Returns at once. The frame replaces one that is still waiting."""
        camera = self._cameras[pipeline]
        with self._lock:
            if not self.active:
                return camera.drop(frame)
            camera.drop(camera.newest)
            camera.next_expected = 2 * frame.received - camera.received
            camera.newest, camera.received = frame, frame.received
            if self._is_idle:
                camera.choose()
                self._is_idle = False
                self._for_detector.notify()
            elif self._free_at < math.inf:
                camera.chosen_until = min(camera.chosen_until, frame.received + camera.decode_seconds)
                self._for_decoder.notify()

    def resume(self) -> None:
        self.active = True

    def pause(self) -> None:
        """Returns once no listener will get another result. It does not wait for the detector, which may have hung."""
        with self._announcing, self._finishing, self._lock:
            self.active = False
            self._pauses += 1
            for camera in self._cameras.values():
                camera.choose()
                camera.drop(camera.chosen)
                camera.chosen = None

    def drain(self) -> None:
        """Returns once every frame that has been submitted is finished or dropped."""
        with self._lock:
            self._for_caller.wait_for(lambda: self._is_idle and not self._unfinished)

    def close(self) -> None:
        """Waits for the frame that the detector is working on."""
        self.pause()
        with self._lock:
            self._closing = True
            for condition in (self._for_decoder, self._for_detector, self._for_finisher):
                condition.notify()
        for thread in self._threads:
            thread.join()

    def _on_fault(self, fault: str) -> None:
        self.fault = fault

    def _next_cameras(self) -> list[_Camera]:
        """On a GPU, all cameras that have a frame run as one batch. On a CPU, they are served round-robin."""
        cameras = [camera for camera in self._cameras.values() if camera.chosen or camera.newest]
        cameras.sort(key=lambda camera: (camera.chosen is None, camera.served_at))
        may_batch = not self._recovery or self._recovery.may_batch([camera.pipeline for camera in cameras])
        return cameras if may_batch and self._detector.info.device.startswith("cuda") else cameras[:1]

    def _decode_ahead(self) -> None:
        while frames := self._frames_to_decode():
            for frame in frames:
                with contextlib.suppress(Exception):  # the detector's thread meets the same, and reports it
                    frame.to_bgr()

    def _frames_to_decode(self) -> list[Frame]:
        """Waits until no newer frames could be decoded by the time that the network is free."""
        with self._lock:
            while not self._closing:
                cameras = [camera for camera in self._next_cameras() if camera.chosen is None]
                seconds, now = sum(camera.decode_seconds for camera in cameras), time.monotonic()
                if seconds < LEAST_DECODE_SECONDS or self._free_at == math.inf:
                    self._for_decoder.wait()
                elif max(now, min(camera.next_expected for camera in cameras)) < (due := self._free_at - seconds):
                    self._for_decoder.wait(due - now)  # a newer frame should come in time
                else:
                    for camera in cameras:
                        camera.choose()
                    return [camera.chosen for camera in cameras if camera.chosen]
            return []

    def _detect_batches(self) -> None:
        while True:
            pauses, frames = self._take_batch()
            if not frames:
                return
            with self._recovery.watching() if self._recovery else contextlib.nullcontext():
                errors = self._decode(frames)
                self._expect_free()
                with self._network_time.measuring():
                    outcomes = self._detect(frames, errors)
                    self._announce(pauses, outcomes)
                self._hand_over(pauses, outcomes)

    def _take_batch(self) -> tuple[int, dict[_Camera, Frame]]:
        with self._lock:
            self._free_at = math.inf
            while not (cameras := self._next_cameras()) and not self._closing:
                self._is_idle = True
                self._for_caller.notify_all()
                self._for_detector.wait()
            frames = {}
            for camera in cameras:
                if camera.chosen is None or time.monotonic() > camera.chosen_until:
                    camera.choose()
                assert camera.chosen is not None
                frames[camera], camera.chosen, camera.served_at = camera.chosen, None, time.monotonic()
            return self._pauses, frames

    def _decode(self, frames: dict[_Camera, Frame]) -> dict[_Camera, Exception]:
        """Decodes what the decoder's thread has not. Returns why any of the frames cannot be detected."""
        errors = {}
        for camera, frame in frames.items():
            try:
                if self._recovery:
                    self._recovery.check_not_paused(camera.pipeline)
                frame.to_bgr()
                camera.decode_seconds = frame.decode_seconds
            except Exception as error:
                errors[camera] = error
        return errors

    def _expect_free(self) -> None:
        """Tells the decoder's thread when the batch that starts now should have been handed over."""
        if self._detector.info.fills_cpu:
            return
        with self._lock:
            self._free_at = time.monotonic() + max(self._network_time.seconds, self._finisher_time.seconds)
            if any(camera.newest for camera in self._cameras.values()):
                self._for_decoder.notify()

    def _detect(self, frames: dict[_Camera, Frame], errors: dict[_Camera, Exception]) -> list[_Outcome]:
        results: dict[_Camera, Result | Exception] = {**errors}
        if cameras := [camera for camera in frames if camera not in errors]:
            detect, started = self._recovery.detect if self._recovery else detect_frames, time.monotonic()
            try:
                found = detect([camera.pipeline for camera in cameras], [frames[camera] for camera in cameras])
            except Exception as error:
                results |= dict.fromkeys(cameras, error)
            else:
                for camera, result in zip(cameras, found, strict=True):
                    frame, results[camera] = result.frame, result
                    result.times_ms["wait_ms"] = 1000 * (started - frame.received - frame.decode_seconds)
                    result.times_ms["decode_ms"] = 1000 * frame.decode_seconds
                    result.times_ms["detect_ms"] = 1000 * (time.monotonic() - started)
        return [_Outcome(camera, frame, results[camera]) for camera, frame in frames.items()]

    def _announce(self, pauses: int, outcomes: list[_Outcome]) -> None:
        with self._announcing:
            for camera, _, result in outcomes:
                if pauses == self._pauses and isinstance(result, Result):
                    camera.listener.detected(result)

    def _hand_over(self, pauses: int, outcomes: list[_Outcome]) -> None:
        """A finisher that is behind holds the network back here, before its next frame is chosen.

        One that is usually the faster may fall a batch behind, as at a keyframe of parallax, since it will catch up.
        """
        room = 2 if self._finisher_time.seconds < self._network_time.seconds else 1
        with self._lock:
            self._for_detector.wait_for(lambda: len(self._unfinished) < room or self._closing)
            self._unfinished.append((pauses, outcomes))
            self._for_finisher.notify()
            if self._detector.info.fills_cpu:
                self._for_detector.wait_for(lambda: not self._unfinished or self._closing)

    def _finish_batches(self) -> None:
        while True:
            with self._lock:
                self._for_finisher.wait_for(lambda: self._unfinished or self._closing)
                if self._closing:
                    return
                pauses, outcomes = self._unfinished[0]
            try:
                with self._finishing, self._finisher_time.measuring():
                    for outcome in outcomes:
                        if pauses == self._pauses:
                            _finish(outcome)
                        else:
                            outcome.camera.drop(outcome.frame)
            finally:
                with self._lock:
                    self._unfinished.popleft()
                    self._for_detector.notify()
                    self._for_caller.notify_all()


def _finish(outcome: _Outcome) -> None:
    camera, frame, result = outcome
    if isinstance(result, Exception):
        return camera.listener.failed(frame, result)
    try:
        camera.listener.finished(camera.pipeline.finish(result, listener=camera.listener))
    except Exception as error:
        camera.listener.failed(frame, error)
