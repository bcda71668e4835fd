"""The one rule for time: what a stamp means, given the stamps that its source sent before it."""

import enum
import math

JUMP_SECONDS = 1.0  # drivers and networks reorder stamps by far less than this, and a bag loops by more
MAX_CLOCK_DRIFT = 0.005  # s per s; crystals drift by far less, but a clock that is being slewed may come near
OVERDUE_SECONDS = 0.03  # a link's usual jitter: within any second, some message is delayed by less than this
DOUBT_SECONDS = 2.0  # stamps that stepped back and then ran on steadily for this long follow a corrected clock


class Step(enum.Enum):
    """How a stamp follows the previous one of its source."""

    NEXT = "later than the previous stamp, by at most JUMP_SECONDS"
    LATE = "earlier by at most JUMP_SECONDS: a true time that arrived out of order, which resets nothing"
    FROZEN = "equal to the previous stamp, so it says nothing about when its message was taken"
    GAP = "later by more than JUMP_SECONDS: a slow source, a pause, or a stray stamp from the future"
    RESTART = "earlier by more than JUMP_SECONDS: time starts again, as when a bag loops, unless the stamp is a stray"
    RETURN = "the previous GAP or RESTART was one stray stamp, and time goes on from the stamp before it"


class Timeline:
    """Classifies the stamps of one source, in the order of their arrival.

    Only the next stamp shows whether a GAP or a RESTART was real. So whoever keeps state over time saves it at those
    two steps, and takes it up again at a RETURN.
    """

    def __init__(self) -> None:
        self._previous = math.nan
        self._before_jump = math.nan

    def advance(self, stamp: float) -> tuple[Step, float]:
        """The step, and the seconds since the stamp that it follows. The first stamp is a GAP of infinite length."""
        seconds, since_jump = stamp - self._previous, stamp - self._before_jump
        previous, self._previous, self._before_jump = self._previous, stamp, math.nan
        if math.isnan(previous):
            return Step.GAP, math.inf
        if abs(seconds) <= JUMP_SECONDS:
            return (Step.NEXT if seconds > 0 else Step.LATE if seconds < 0 else Step.FROZEN), seconds
        if -JUMP_SECONDS <= since_jump < abs(seconds):
            return Step.RETURN, since_jump
        self._before_jump = previous
        return (Step.GAP if seconds > 0 else Step.RESTART), seconds


class MissingStamps:
    """Fills in the stamps that a camera leaves at zero, so that the time between its frames is known."""

    def __init__(self) -> None:
        self._offset: float | None = None  # from the clock of arrivals to the camera's

    def fill(self, stamp: float, arrival: float) -> float:
        """The stamp or, if it is zero, the last real one plus the time between their arrivals."""
        if stamp or self._offset is None:
            self._offset = stamp - arrival
            return stamp
        return arrival + self._offset


class StampLag:
    """How far a camera's stamps may have fallen behind the true times of its frames.

    A stamp that steps back is out of order or wrong, and nothing tells which. From then on, and after frames that have
    no usable stamp, time is counted by the camera's frame interval until the stamps catch up with that count.
    """

    def __init__(self) -> None:
        self._timeline = Timeline()
        self._interval = 0.0
        self._due = self._due_before_jump = -math.inf  # when the next frame will be taken, by that count
        self._doubted_seconds: float | None = None  # for how long the stamps have run on since they fell into doubt

    def skip(self) -> None:
        """Counts a frame without a stamp."""
        self._due, self._doubted_seconds = self._due + self._interval, 0.0

    def accept(self) -> None:
        """Takes the latest stamp as true."""
        self._doubted_seconds = None

    def advance(self, stamp: float, arrival: float | None = None) -> tuple[Step, float]:
        """The step, and the lag in seconds. A frame cannot have been taken after its `arrival`."""
        step, seconds = self._timeline.advance(stamp)
        due = self._due_before_jump if step is Step.RETURN else self._due
        if step is not Step.NEXT and step is not Step.GAP:
            self._doubted_seconds = 0.0
        elif self._doubted_seconds is not None:
            self._doubted_seconds += seconds
        elif step is Step.NEXT:
            self._interval = seconds
        lag = 0.0 if self._doubted_seconds is None else max(due - stamp, 0.0)
        if arrival is not None and arrival >= stamp:
            lag = min(lag, arrival - stamp)
        corrected = lag <= JUMP_SECONDS and (self._doubted_seconds or 0) > DOUBT_SECONDS
        if step is not Step.FROZEN and (corrected or lag < self._interval / 2):
            self._doubted_seconds, lag = None, 0.0
        self._due, self._due_before_jump = stamp + lag + self._interval, due + self._interval
        return step, lag


class ClockOffset:
    """What to add to another computer's stamps to put them on this one's clock.

    It is the least difference between a message's arrival and its stamp, which is that of the least delayed message.
    Messages that are suddenly overdue may be the backlog of a stalled link. Only if they stay so has a clock been set.
    """

    def __init__(self) -> None:
        self.seconds = 0.0
        self._timeline = Timeline()
        self._overdue: tuple[float, float] | None = None  # since which arrival, and the least difference since then

    def observe(self, stamp: float, arrival: float) -> None:
        """Takes the messages of one topic. Those arrive in order, so a stamp that steps back is a clock being set."""
        step, elapsed = self._timeline.advance(stamp)
        if step is Step.FROZEN:
            return
        measured, overdue, self._overdue = arrival - stamp, self._overdue, None
        if step not in (Step.NEXT, Step.GAP) or elapsed == math.inf:
            self.seconds = measured
        elif measured - self.seconds < OVERDUE_SECONDS:
            self.seconds = min(measured, self.seconds + MAX_CLOCK_DRIFT * elapsed)
        elif overdue is None or measured - overdue[1] > JUMP_SECONDS:  # the link has stalled, or stalled again
            self._overdue = arrival, measured
        elif arrival - overdue[0] < JUMP_SECONDS:
            self._overdue = overdue[0], min(overdue[1], measured)
        else:
            self.seconds = min(overdue[1], measured)

    def convert(self, stamp: float, arrival: float) -> float:
        """The stamp of a message of any topic, on this clock.

        When a clock is set, another topic may show it before the observed one does, or after. A message whose stamp
        then falls after its arrival, or before time began, is given the time of its arrival. So is one without a stamp.
        """
        converted = stamp + self.seconds
        return converted if stamp and 0 < converted < arrival else arrival
