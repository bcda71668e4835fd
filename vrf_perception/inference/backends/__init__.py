"""The ways to run a network, one small class each."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from vrf_perception.inference.layout import FrameLayout
from vrf_perception.inference.selection import Candidates

Pending = Callable[[], list[Candidates]]
LANES = 2


class Backend(Protocol):
    """Runs the network, and whatever else its device does faster than the host."""

    hardware: str  # for the log

    def submit(self, frames: Sequence[np.ndarray], layout: FrameLayout, lane: int = 0) -> Pending:
        """Takes in frames of one size; calling the result gives the candidates of each view of each frame.

        The caller may reuse the frames at once. Submissions on different `LANES` may overlap.
        """
