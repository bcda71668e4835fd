"""What the back ends that are handed ready canvases share."""

import abc
from collections.abc import Sequence

import numpy as np
import torch

from vrf_perception.inference.backends import Pending
from vrf_perception.inference.layout import Layout
from vrf_perception.inference.letterbox import as_tensor, letterbox
from vrf_perception.inference.selection import Candidates

ENGINES = 6  # input shapes kept ready


class HostBackend(abc.ABC):
    """Letterboxes on the host. A CPU takes canvases one at a time, since a batch only spills its cache."""

    hardware = "cpu"
    batches = False

    @abc.abstractmethod
    def score(self, canvases: np.ndarray) -> Sequence[np.ndarray]:
        """What `Scorer` gives."""

    def submit(self, frames: Sequence[np.ndarray], layout: Layout, lane: int = 0) -> Pending:
        prepared = [letterbox(as_tensor(frame)[None], layout) for frame in frames]
        batches = [torch.cat(prepared)] if self.batches else [one for views in prepared for one in views.split(1)]
        return lambda: [Candidates(*pair) for x in batches for pair in zip(*self.score(x.numpy()), strict=True)]
