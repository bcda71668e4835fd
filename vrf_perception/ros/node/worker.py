"""The thread that takes each camera's newest frame through the detector, and what happens when that fails or hangs."""

import logging
import math
import threading
import time
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np

from vrf_perception import pipeline
from vrf_perception.ros.node.arrival import UNREADABLE, Arrival
from vrf_perception.ros.node.camera import CameraChannel
from vrf_perception.shared_detector import SharedDetector

log = logging.getLogger("vrf_perception")

MAX_FAULTS_IN_A_ROW = 3  # if rebuilding the detector twice has not helped, only a new process may
HEALTHY_SECONDS = 10.0  # a camera that was answered this recently shows that the detector itself works
BACK_OFF_SECONDS = (0.5, 30.0)  # the first and the longest pause of a camera whose frames keep failing; it doubles
NO_BATCHES_SECONDS = 60.0  # after a batch has failed, frames run singly for this long, to show whose fault it was
MIN_HANG_SECONDS = 10.0  # no frame counts as hung sooner
HANG_FACTOR = 5  # a frame has hung after this many times `frame_timeout`, or the slowest frame so far
FIRST_FRAME_FACTOR = 4  # longer by this for a rebuild and for a model's first frame of each size, which may compile
REMEMBERED_SIZES = 12  # as many frame sizes as a detector on a CPU keeps ready


@dataclass
class _Record:
    """How one camera has fared. Times are those of `time.monotonic`."""

    served_at: float = -math.inf
    answered_at: float = -math.inf
    faults_in_a_row: int = 0
    last_fault: str = ""
    paused_until: float = -math.inf


class Worker:
    """Keeps at most one waiting frame per camera, so that output never trails a camera that is faster than it.

    Attributes:
        active: whether frames are taken; see `resume` and `pause`.
    """

    def __init__(self, detector: SharedDetector) -> None:
        self.active = False
        self._detector = detector
        self._changed, self._publishing = threading.Condition(), threading.Lock()
        self._waiting: dict[CameraChannel, Arrival] = {}
        self._records: dict[CameraChannel, _Record] = defaultdict(_Record)
        self._closing, self._faults_in_a_row = False, 0
        self._pauses = self._batch_pauses = 0  # how many pauses there have been, and had been when the batch was taken
        self._no_batches_until = -math.inf
        self._busy_since: float | None = None
        self._slowest, self._may_build = 0.0, False  # the longest batch in seconds; whether this one may need a build
        self._answered: deque[Hashable] = deque(maxlen=REMEMBERED_SIZES)  # the kinds of batch that have run before
        self._fault: str | None = None
        self._thread = threading.Thread(target=self._run, name="detector", daemon=True)
        self._thread.start()

    def submit(self, camera: CameraChannel, arrival: Arrival) -> bool:
        """Returns whether a frame was dropped: the older one that this replaces, or this one during a pause."""
        with self._changed:
            dropped = camera in self._waiting or not self.active
            if self.active:
                self._waiting[camera] = arrival
                self._changed.notify()
        return dropped

    def resume(self) -> None:
        self.active = True

    def pause(self) -> None:
        """Returns once nothing more will be published. It does not wait for the detector, which may have hung."""
        with self._publishing, self._changed:
            self.active = False
            self._pauses += 1
            while self._waiting:
                self._waiting.popitem()[0].health.dropped += 1

    def close(self) -> None:
        self.pause()
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._thread.join()

    def fault(self, frame_timeout: float) -> str | None:
        """Why the process should exit: the thread met a fault that it could not mend, or it has hung."""
        limit = max(MIN_HANG_SECONDS, HANG_FACTOR * max(frame_timeout, self._slowest))
        if self._may_build:
            limit = max(FIRST_FRAME_FACTOR * limit, HANG_FACTOR * self._detector.build_seconds)
        if (since := self._busy_since) is not None and time.monotonic() - since > limit:
            return (
                f"the detector has hung: a frame has taken over {limit:.0f} s; if that is normal, raise frame_timeout"
            )
        return self._fault

    def _run(self) -> None:
        try:
            while batch := self._next_batch():
                self._busy_since = started = time.monotonic()
                self._process(batch)
                self._slowest, self._busy_since = max(self._slowest, time.monotonic() - started), None
        except Exception as error:
            self._fault = f"the detector cannot go on: {error}"

    def _next_batch(self) -> dict[CameraChannel, Arrival]:
        """On a GPU, all waiting frames run as one batch. On a CPU, cameras are served round-robin."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closing)
            now, records, self._batch_pauses = time.monotonic(), self._records, self._pauses
            cameras = sorted(self._waiting, key=lambda camera: records[camera].served_at)
            failing = any(records[camera].faults_in_a_row for camera in cameras)
            if failing or now < self._no_batches_until or not self._detector.info.device.startswith("cuda"):
                cameras = cameras[:1]
            for camera in cameras:
                records[camera].served_at = now
            return {camera: self._waiting.pop(camera) for camera in cameras}

    def _process(self, batch: dict[CameraChannel, Arrival]) -> None:
        frames, refusals, results, fault = {}, {}, [], None
        for camera, arrival in batch.items():
            record = self._records[camera]
            if time.monotonic() < record.paused_until:
                refusals[camera] = f"this camera is paused, as its frames keep failing: {record.last_fault}"
                continue
            try:
                frames[camera] = camera.decode(arrival)
            except UNREADABLE as error:
                refusals[camera] = str(error).strip() or repr(error)
        try:
            if frames:
                results = self._detect(frames)
        except Exception as error:
            fault = str(error) or repr(error)
            refusals |= dict.fromkeys(frames, fault)
        self._publish(batch, dict(zip(frames, results, strict=False)), refusals)
        if fault is not None:  # outside the handler, whose traceback would keep the old detector's tensors alive
            self._recover(list(frames), fault)

    def _detect(self, frames: dict[CameraChannel, tuple[np.ndarray, float]]) -> list[pipeline.Result]:
        pictures, stamps = zip(*frames.values(), strict=True)
        kind = self._kind_of(frames, pictures)
        self._may_build = kind not in self._answered
        results = pipeline.detect([camera.pipeline for camera in frames], pictures, stamps)
        if self._may_build:
            self._answered.append(kind)
        return results

    def _kind_of(self, cameras: Iterable[CameraChannel], pictures: Iterable[np.ndarray]) -> Hashable:
        """What decides whether a batch finds its back end built."""
        turns = [camera.pipeline.settings.rotation_of(camera.pipeline.camera) % 180 for camera in cameras]
        return self._detector.builds, frozenset(zip((bgr.shape for bgr in pictures), turns, strict=True)), len(turns)

    def _publish(
        self,
        batch: dict[CameraChannel, Arrival],
        results: dict[CameraChannel, pipeline.Result],
        refusals: dict[CameraChannel, str],
    ) -> None:
        with self._publishing:
            if self._batch_pauses != self._pauses:
                for camera in batch:
                    camera.health.dropped += 1
                return
            for camera, result in results.items():
                camera.publish(batch[camera], result)
            for camera, cause in refusals.items():
                camera.refuse(batch[camera], cause)
            for camera, result in results.items():
                camera.finish(batch[camera], result)
                record = self._records[camera]
                record.answered_at, record.faults_in_a_row = time.monotonic(), 0
                self._faults_in_a_row = 0

    def _recover(self, cameras: list[CameraChannel], fault: str) -> None:
        """Rebuilds the detector, unless it works for other cameras: then the camera that keeps failing is paused."""
        now, records = time.monotonic(), self._records
        if len(cameras) > 1:
            self._no_batches_until = now + NO_BATCHES_SECONDS
        for camera in cameras:
            records[camera].faults_in_a_row += 1
            records[camera].last_fault = fault
        record = records[cameras[0]]
        works = any(
            not other.faults_in_a_row and now - other.answered_at < HEALTHY_SECONDS for other in records.values()
        )
        if works and record.faults_in_a_row > 1:
            first, longest = BACK_OFF_SECONDS
            record.paused_until = now + min(first * 2 ** min(record.faults_in_a_row - 2, 10), longest)
            return
        self._faults_in_a_row += 1
        if self._faults_in_a_row >= MAX_FAULTS_IN_A_ROW and not works:
            raise RuntimeError(f"{MAX_FAULTS_IN_A_ROW} faults in a row, the last being: {fault}")
        log.warning("rebuilding the detector")
        self._may_build = True
        self._detector.rebuild()
