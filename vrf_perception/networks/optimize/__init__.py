"""Every rewrite that makes a network faster without changing what it computes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from vrf_perception.networks.blocks import Conv
from vrf_perception.networks.ddh import GroupNormAct
from vrf_perception.networks.deformable import DeformableConv
from vrf_perception.networks.fusion import RepConv
from vrf_perception.networks.lfm import LFM
from vrf_perception.networks.msrf import MSRF
from vrf_perception.networks.optimize import fewer_kernels, folding, portable

Rewrites = list[tuple[type[nn.Module], Callable[[Any], nn.Module]]]  # a type of layer, and what replaces it

FOLDED: Rewrites = [(Conv, folding.fold_batch_norm), (RepConv, folding.fold_branches)]
DENSE: Rewrites = [*FOLDED, (nn.Conv2d, folding.as_dense)]
UNROLLED: Rewrites = [*FOLDED, (LFM, portable.UnrolledLFM)]
GATHERED: Rewrites = [(DeformableConv, portable.GatheredDeformableConv)]
ONNX: Rewrites = [*UNROLLED, (nn.AdaptiveAvgPool2d, lambda _: portable.MatrixPool())]
TARGETS: dict[str, Rewrites] = {
    "training": [(nn.Conv2d, folding.as_trainable_dense)],  # in mixed precision
    "folded": FOLDED,
    "cpu": UNROLLED + GATHERED,
    "cuda": [*DENSE, (MSRF, fewer_kernels.StackedMSRF), (nn.Conv2d, fewer_kernels.as_matrix_product)],
    "cuda_compiled": DENSE,  # the compiler fuses kernels by itself
    "onnx": ONNX,
    "onnx_cpu": ONNX + GATHERED,
}
FP32_NORMS: Rewrites = [(nn.LayerNorm, portable.InFloat), (GroupNormAct, portable.InFloat)]


@torch.no_grad()
def optimize(network: nn.Module, target: str, dtype: torch.dtype = torch.float32) -> nn.Module:
    """Rewrites the network in place for one of `TARGETS`. Except for "training", the result is for inference only."""
    if target == "training":
        return _apply(network, TARGETS[target])
    _apply(network.eval(), TARGETS[target]).to(dtype)
    if target.startswith("onnx") and dtype == torch.float16:  # a norm's sum of squares can overflow fp16
        _apply(network, FP32_NORMS)
    return network.eval().requires_grad_(False)


def _apply(network: nn.Module, rewrites: Rewrites) -> nn.Module:
    for kind, rewrite in rewrites:
        for parent in list(network.modules()):
            for name, child in parent.named_children():
                if type(child) is kind:
                    setattr(parent, name, rewrite(child))
    return network
