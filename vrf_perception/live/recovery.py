"""What happens when the detector fails or hangs in flight."""

import contextlib
import logging
import math
import time
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from vrf_perception.errors import InferenceError
from vrf_perception.media.frame import Frame
from vrf_perception.pipeline import Pipeline, Result, detect_frames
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

    answered_at: float = -math.inf
    faults_in_a_row: int = 0
    last_fault: str = ""
    paused_until: float = -math.inf


class Recovery:
    """Rebuilds a detector that fails, pauses a camera that makes it fail, and says when only a new process may help."""

    def __init__(self, detector: SharedDetector) -> None:
        self._detector = detector
        self._records: dict[Pipeline, _Record] = defaultdict(_Record)
        self._faults_in_a_row, self._no_batches_until = 0, -math.inf
        self._failed: Sequence[Pipeline] = ()  # the cameras of the batch that is being watched, if it has failed
        self._busy_since: float | None = None
        self._slowest, self._may_build = 0.0, False  # the longest batch in seconds; whether this one may need a build
        self._answered: deque[Hashable] = deque(maxlen=REMEMBERED_SIZES)  # the kinds of batch that have run before
        self._fault: str | None = None

    def fault(self, frame_timeout: float) -> str | None:
        """Why the process should exit: the detector has a fault that could not be mended, or it has hung."""
        limit = max(MIN_HANG_SECONDS, HANG_FACTOR * max(frame_timeout, self._slowest))
        if self._may_build:
            limit = max(FIRST_FRAME_FACTOR * limit, HANG_FACTOR * self._detector.build_seconds)
        if (since := self._busy_since) is not None and time.monotonic() - since > limit:
            return (
                f"the detector has hung: a frame has taken over {limit:.0f} s; if that is normal, raise frame_timeout"
            )
        return self._fault

    def may_batch(self, pipelines: Sequence[Pipeline]) -> bool:
        failing = any(self._records[pipeline].faults_in_a_row for pipeline in pipelines if pipeline in self._records)
        return not failing and time.monotonic() >= self._no_batches_until

    def check_not_paused(self, pipeline: Pipeline) -> None:
        if time.monotonic() < (record := self._records[pipeline]).paused_until:
            raise InferenceError(f"this camera is paused, as its frames keep failing: {record.last_fault}")

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Surrounds all work on one batch. A fault is mended at its end, once the listeners have heard of it."""
        self._busy_since = started = time.monotonic()
        self._failed = ()
        try:
            yield
            if self._failed and not self._fault:
                self._mend(self._failed)
        finally:
            self._slowest, self._busy_since = max(self._slowest, time.monotonic() - started), None

    def detect(self, pipelines: Sequence[Pipeline], frames: Sequence[Frame]) -> list[Result]:
        """As `detect_frames`, and keeps the records."""
        kind = self._kind_of(pipelines, frames)
        self._may_build = kind not in self._answered
        try:
            results = detect_frames(pipelines, frames)
        except Exception as error:
            fault = str(error) or repr(error)
        else:
            if self._may_build:
                self._answered.append(kind)
            for pipeline in pipelines:
                self._records[pipeline].answered_at, self._records[pipeline].faults_in_a_row = time.monotonic(), 0
            self._faults_in_a_row = 0
            return results
        self._failed = pipelines
        for pipeline in pipelines:
            self._records[pipeline].faults_in_a_row += 1
            self._records[pipeline].last_fault = fault
        raise InferenceError(fault)  # outside the handler, whose traceback would keep the old detector's tensors alive

    def _kind_of(self, pipelines: Sequence[Pipeline], frames: Sequence[Frame]) -> Hashable:
        """What decides whether a batch finds its back end built."""
        turns = [pipeline.settings.rotation_of(pipeline.camera) % 180 for pipeline in pipelines]
        shapes = [frame.to_bgr().shape for frame in frames]
        return self._detector.builds, frozenset(zip(shapes, turns, strict=True)), len(turns)

    def _mend(self, pipelines: Sequence[Pipeline]) -> None:
        """Rebuilds the detector, unless it works for other cameras: then the camera that keeps failing is paused."""
        now, records = time.monotonic(), self._records
        if len(pipelines) > 1:
            self._no_batches_until = now + NO_BATCHES_SECONDS
        record = records[pipelines[0]]
        works = any(
            not other.faults_in_a_row and now - other.answered_at < HEALTHY_SECONDS for other in records.values()
        )
        if works and record.faults_in_a_row > 1:
            first, longest = BACK_OFF_SECONDS
            record.paused_until = now + min(first * 2 ** min(record.faults_in_a_row - 2, 10), longest)
            return
        self._faults_in_a_row += 1
        if self._faults_in_a_row >= MAX_FAULTS_IN_A_ROW and not works:
            cause = f"{MAX_FAULTS_IN_A_ROW} faults in a row, the last being: {record.last_fault}"
            self._fault = f"the detector cannot go on: {cause}"
            return
        log.warning("rebuilding the detector")
        self._may_build = True
        try:
            self._detector.rebuild()
        except Exception as error:
            self._fault = f"the detector cannot go on: {error}"
