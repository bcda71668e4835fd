"""The one rule for time: what a stamp means, given the stamps that its source sent before it."""

import enum
import math

JUMP_SECONDS = 1.0  # drivers and networks reorder stamps by far less than this, and a bag loops by more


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
