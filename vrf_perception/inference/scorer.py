"""A network in the form that every back end runs."""

import torch
from torch import Tensor, nn

from vrf_perception.networks.checkpoint import Checkpoint
from vrf_perception.networks.optimize import optimize


class Scorer(nn.Module):
    """BGR canvases [B, H, W, 3] in 0..255 to fp32 boxes [B, N, 4] and logits [B, N, classes]."""

    def __init__(self, network: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.network, self.dtype = network, dtype

    def forward(self, canvases: Tensor) -> tuple[Tensor, Tensor]:
        bgr = canvases.to(self.dtype).permute(0, 3, 1, 2) / 255
        out = self.network(bgr)
        return out["boxes"], out["logits"]


@torch.no_grad()
def with_bgr_input(network: nn.Module) -> nn.Module:
    """Swaps red and blue in the first layer's kernel, in place, which saves doing so in every frame."""
    first = next(module for module in network.modules() if isinstance(module, nn.Conv2d))
    first.weight.copy_(first.weight.flip(1))
    return network


def plain_scorer(checkpoint: Checkpoint, device: torch.device) -> Scorer:
    """The network as it was trained, in fp32: what the fast paths are compared with."""
    network = with_bgr_input(checkpoint.network()).requires_grad_(False)
    return Scorer(network, torch.float32).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def fast_scorer(
    checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype, to_compile: bool = False, form: str = "cuda"
) -> Scorer:
    """The network optimised for the device, and channels-last. `form` is one of `GRAPH_FORMS`, for a GPU."""
    target = "cpu" if device.type == "cpu" else "cuda_compiled" if to_compile else form
    network = optimize(with_bgr_input(checkpoint.network()), target, dtype, fixed_shapes=to_compile or target != "cpu")
    return Scorer(network, dtype).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
