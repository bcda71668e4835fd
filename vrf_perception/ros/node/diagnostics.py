"""Counts and times, and the statuses on /diagnostics that follow from them."""

import re
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus, KeyValue

OK, WARN, ERROR = range(3)
PERIOD = 1.0  # s between two reports, as is usual on /diagnostics
WINDOW_SECONDS = 5.0  # rates and times cover this much of the past, and a fault stays on show this long
_WINDOW_FRAMES = 1000  # bounds the memory of that window
_TOTALS = ("received", "processed", "dropped", "lost", "failed", "time_jumps")
_OTHER_CLOCK_MS = 60_000  # frames that seem older than this are stamped by another clock


@dataclass(frozen=True)
class Status:
    """One line of /diagnostics."""

    level: int
    message: str
    values: dict[str, Any] = field(default_factory=dict)


class StageHealth:
    """The status of a step that follows detection, such as tracking."""

    def __init__(self) -> None:
        self._latest: Status | None = None
        self._flagged, self._flagged_until = Status(OK, ""), 0.0

    def report(self, status: Status) -> None:
        """The state after the latest frame."""
        self._latest = status

    def flag(self, level: int, message: str) -> None:
        """A passing fault, which stays on show long enough for a report, even if the next frame is fine."""
        self._flagged, self._flagged_until = Status(level, message), time.monotonic() + 1.5 * PERIOD

    def status(self) -> Status | None:
        latest, flagged = self._latest, self._flagged
        if time.monotonic() > self._flagged_until or (latest is not None and latest.level > flagged.level):
            return latest
        return Status(flagged.level, flagged.message, latest.values if latest else {})


class CameraHealth:
    """Written by the executor's thread and the scheduler's. Times are those of `time.monotonic`."""

    def __init__(self) -> None:
        self.received = self.processed = self.dropped = self.lost = self.failed = self.time_jumps = 0
        self._flagged, self._flagged_at = "", float("-inf")
        self._lock = threading.Lock()
        self._arrivals: deque[float] = deque(maxlen=_WINDOW_FRAMES)
        self._answers: deque[tuple[float, Mapping[str, float]]] = deque(maxlen=_WINDOW_FRAMES)
        self._failure, self._expected_after = "", -1
        self._failed_at = self._lost_at = float("-inf")
        self._arrived_at = self._answered_at = self._started_at = time.monotonic()

    def start(self) -> None:
        """Starts the timeouts."""
        self._arrived_at = self._answered_at = self._started_at = time.monotonic()

    def expect_frames(self) -> None:
        """Gives a camera that has just appeared the whole timeout. One that keeps restarting in vain gets it once."""
        if self._expected_after != self.received:
            self._expected_after = self.received
            self.start()

    def count_arrival(self, now: float) -> None:
        with self._lock:
            if self._arrived_at <= self._answered_at:  # no frame was pending, so the timeout starts now
                self._answered_at = now - 1e-6
            self.received += 1
            self._arrived_at = now
            self._arrivals.append(now)

    def count_answer(self, times_ms: Mapping[str, float]) -> None:
        with self._lock:
            self.processed += 1
            self._answered_at = time.monotonic()
            self._answers.append((self._answered_at, times_ms))

    def flag(self, warning: str) -> None:
        """Something about a frame that was answered, which stays on show for the window."""
        self._flagged, self._flagged_at = warning, time.monotonic()

    def count_lost(self, frames: int) -> None:
        self.lost += frames
        self._lost_at = time.monotonic()

    def count_failure(self, cause: str) -> None:
        with self._lock:
            self.failed += 1
            self._failure, self._failed_at = cause, time.monotonic()

    def status(self, timeout: float, explain_silence: Callable[[], str], explain_loss: Callable[[], str]) -> Status:
        now = time.monotonic()
        with self._lock:
            arrivals = [at for at in self._arrivals if now - at < WINDOW_SECONDS]
            answers = [answer for answer in self._answers if now - answer[0] < WINDOW_SECONDS]
            values: dict[str, Any] = {name: getattr(self, name) for name in _TOTALS} | {"last_failure": self._failure}
        values |= {"input_rate_hz": _rate(arrivals), "output_rate_hz": _rate([at for at, _ in answers])}
        values |= _percentiles([times for _, times in answers])

        if now - self._arrived_at > timeout:
            return Status(ERROR, explain_silence(), values)
        if now - self._answered_at > timeout:
            failing = self._failed_at > self._answered_at
            cause = self._failure if failing else "the detector is busy"
            return Status(ERROR, f"frames arrive but none is answered: {cause}", values)
        if now - self._failed_at < WINDOW_SECONDS:
            return Status(WARN, f"a frame failed: {self._failure}", values)
        if now - self._lost_at < WINDOW_SECONDS:
            return Status(WARN, f"some frames are lost in transport; {explain_loss()}", values)
        if now - self._flagged_at < WINDOW_SECONDS:
            return Status(WARN, self._flagged, values)
        if self._arrived_at == self._started_at:
            return Status(WARN, "waiting for the first frame", values)
        if abs(values.get("age_ms_p50", 0)) > _OTHER_CLOCK_MS:
            return Status(OK, "detecting; the stamps follow another clock, so for a bag set use_sim_time", values)
        return Status(OK, "detecting", values)


class FirstReports:
    """Tells the first report of each kind of fault from its repeats, whatever numbers they hold."""

    def __init__(self) -> None:
        self._kinds: deque[str] = deque(maxlen=64)

    def is_new(self, cause: str) -> bool:
        kind = re.sub(r"\d+", "", cause)
        if new := kind not in self._kinds:
            self._kinds.append(kind)
        return new


def status_message(name: str, hardware_id: str, status: Status) -> DiagnosticStatus:
    texts = {key: f"{value:.2f}" if isinstance(value, float) else str(value) for key, value in status.values.items()}
    values = [KeyValue(key=key, value=text) for key, text in texts.items()]
    level = bytes([status.level])
    return DiagnosticStatus(level=level, name=name, message=status.message, hardware_id=hardware_id, values=values)


def _rate(times: list[float]) -> float:
    return (len(times) - 1) / (times[-1] - times[0]) if len(times) > 1 else 0.0


def _percentiles(frames: list[Mapping[str, float]]) -> dict[str, float]:
    """The median and the 99th percentile of each time that the latest frame has."""
    values = {}
    for name in frames[-1] if frames else ():
        known = np.array([times.get(name, np.nan) for times in frames])
        known = np.sort(known[~np.isnan(known)])
        if len(known):
            values[f"{name}_p50"] = float(known[len(known) // 2])
            values[f"{name}_p99"] = float(known[len(known) * 99 // 100])
    return values
