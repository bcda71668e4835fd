"""Every rewrite that makes a network faster while it finds the same objects."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from vrf_perception.networks.blocks import Conv
from vrf_perception.networks.ddh import DDH, GroupNormAct
from vrf_perception.networks.decoder import Decoder
from vrf_perception.networks.fusion import RepConv
from vrf_perception.networks.lfm import LFM
from vrf_perception.networks.mfa_yolo import MFAYOLO
from vrf_perception.networks.msrf import MSRF
from vrf_perception.networks.optimize import fewer_kernels, folding, lean_decoder, portable, sparse_head

Rewrites = list[tuple[type[nn.Module], Callable[[Any], nn.Module]]]  # a type of layer, and what replaces it

FOLDED: Rewrites = [(Conv, folding.fold_batch_norm), (RepConv, folding.fold_branches)]
LEAN: Rewrites = [*FOLDED, (MFAYOLO, sparse_head.with_sparse_head), (Decoder, lean_decoder.LeanDecoder)]
DENSE: Rewrites = [*LEAN, (nn.Conv2d, folding.as_dense)]
MERGED: Rewrites = [
    (DDH, fewer_kernels.MergedDDH),
    (MSRF, fewer_kernels.MergedMSRF),
    (nn.Conv2d, fewer_kernels.as_matrix_product),
]
ONNX: Rewrites = [*LEAN, (nn.AdaptiveAvgPool2d, lambda _: portable.MatrixPool())]
TARGETS: dict[str, Rewrites] = {
    "training": [(nn.Conv2d, folding.as_trainable_dense)],  # in mixed precision
    "folded": FOLDED,
    "cpu": [*LEAN, (LFM, portable.UnrolledLFM)],
    "cuda": DENSE + MERGED,
    "cuda_grouped": LEAN + MERGED,
    "cuda_plain": LEAN,
    "cuda_compiled": DENSE,  # the compiler fuses kernels by itself
    "onnx": [*ONNX, (LFM, portable.UnrolledLFM)],
    "onnx_openvino": [
        *ONNX,
        (LFM, functools.partial(portable.UnrolledLFM, stacked=True)),
        (GroupNormAct, portable.ChannelsLastGroupNorm),
    ],
}
GRAPH_FORMS = ("cuda", "cuda_grouped", "cuda_plain")  # which is fastest depends on the GPU, so they are timed there
FP32_NORMS: Rewrites = [(nn.LayerNorm, portable.InFloat), (GroupNormAct, portable.InFloat)]


@torch.no_grad()
def optimize(
    network: nn.Module, target: str, dtype: torch.dtype = torch.float32, fixed_shapes: bool = True
) -> nn.Module:
    """The network rewritten for one of `TARGETS`, which uses up the one given. Only "training" can be trained.

    Without `fixed_shapes`, the picture may decide how many rows the result has, which saves work.
    """
    if target == "training":
        return _apply(network, TARGETS[target])
    network = _apply(network.eval(), TARGETS[target]).to(dtype)
    if isinstance(network, sparse_head.SparseMFAYOLO):
        network.fixed_shapes = fixed_shapes
    if target.startswith("onnx") and dtype == torch.float16:  # a norm's sum of squares can overflow fp16
        _apply(network, FP32_NORMS)
    return network.eval().requires_grad_(False)


def _apply(network: nn.Module, rewrites: Rewrites) -> nn.Module:
    root = nn.Sequential(network)  # so that the network itself can be replaced too
    for kind, rewrite in rewrites:
        for parent in list(root.modules()):
            for name, child in parent.named_children():
                if type(child) is kind:
                    setattr(parent, name, rewrite(child))
    return root[0]
