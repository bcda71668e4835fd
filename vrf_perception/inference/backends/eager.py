"""Torch on any device, one operator at a time or compiled."""

import os
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from vrf_perception.inference.backends.host import HostBackend
from vrf_perception.inference.caches import cache_folder

Score = Callable[[Tensor], tuple[Tensor, Tensor]]
COMPILER_OPTIONS: dict[str, str | int | bool] = {
    "force_layout_optimization": True,
    "unroll_reductions_threshold": 10,  # LFM's softmax over nine values becomes pointwise, and fuses
}


def compiled(scorer: Score) -> Score:
    """The scorer under torch.compile, whose results are kept across restarts. Each new shape compiles on first use."""
    if "TORCHINDUCTOR_CACHE_DIR" not in os.environ:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache_folder("inductor"))
    options = COMPILER_OPTIONS | {"freezing": True, "fx_graph_cache": True}
    return torch.compile(scorer, dynamic=False, options=options)  # type: ignore[arg-type]


class EagerBackend(HostBackend):
    def __init__(self, scorer: Score, device: torch.device) -> None:
        self.scorer, self.device = scorer, device
        self.hardware, self.batches = str(device), device.type == "cuda"

    @torch.no_grad()
    def score(self, canvases: np.ndarray) -> Sequence[np.ndarray]:
        return [x.cpu().numpy() for x in self.scorer(torch.from_numpy(canvases).to(self.device))]
