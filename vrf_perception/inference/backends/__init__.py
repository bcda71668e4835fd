"""The ways to run a network, one small class each."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

from vrf_perception.inference.build import Shape
from vrf_perception.inference.layout import FrameLayout
from vrf_perception.inference.selection import Candidates

Score = Callable[[Tensor], Sequence[Tensor]]  # canvases to boxes and logits, as `Scorer`
Pending = Callable[[], list[Candidates]]
LANES = 2  # CUDA streams, so that one frame uploads while the one before it computes


class Request(NamedTuple):
    """Frames of one size that are to run together. Requests on different lanes may overlap."""

    layout: FrameLayout
    batch: int = 1
    lane: int = 0

    @property
    def shape(self) -> Shape:
        return (self.batch * len(self.layout.views), *self.layout.canvas, 3)


class Backend(Protocol):
    """A network that is ready for some requests, with whatever else its device does faster than the host."""

    def submit(self, frames: Sequence[np.ndarray], layout: FrameLayout) -> Pending:
        """Takes in the frames, which the caller may then reuse. The result gives each view's candidates."""
