"""What the back ends that are handed ready canvases share."""

import abc
from collections.abc import Sequence

import numpy as np

from vrf_perception.inference.backends import Pending
from vrf_perception.inference.layout import FrameLayout
from vrf_perception.inference.letterbox import letterbox_on_host
from vrf_perception.inference.selection import Candidates

ENGINES = 6  # input shapes kept ready


class HostBackend(abc.ABC):
    """Letterboxes on the host. A CPU takes canvases one at a time, since a batch only spills its cache."""

    hardware = "cpu"
    batches = False

    @abc.abstractmethod
    def score(self, canvases: np.ndarray) -> Sequence[np.ndarray]:
        """What `Scorer` gives."""

    def submit(self, frames: Sequence[np.ndarray], layout: FrameLayout, lane: int = 0) -> Pending:
        canvases = [canvas for frame in frames for canvas in letterbox_on_host(frame, layout)]
        batches = [np.stack(canvases)] if self.batches else [canvas[None] for canvas in canvases]
        return lambda: [Candidates(*pair) for batch in batches for pair in zip(*self.score(batch), strict=True)]
