"""Rewrites of a trained network that compute the same function faster."""

from collections.abc import Callable
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vrf_perception.networks.blocks import Conv
from vrf_perception.networks.fusion import RepConv

Module = TypeVar("Module", bound=nn.Module)


def replace(network: nn.Module, kind: type[Module], rewrite: Callable[[Module], nn.Module]) -> None:
    """Swaps every submodule of exactly this type for its rewrite, in place."""
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if type(child) is kind:
                setattr(parent, name, rewrite(child))


@torch.no_grad()
def fold(network: nn.Module) -> nn.Module:
    """Merges each batch norm and each RepConv branch into its convolution, in place. For inference only."""

    def fold_norm(block: Conv) -> Conv:
        if isinstance(block.norm, nn.BatchNorm2d):
            block.conv, block.norm = nn.utils.fuse_conv_bn_eval(block.conv, block.norm), nn.Identity()
        return block

    def fold_branches(block: RepConv) -> Conv:
        wide, point = block.wide.conv, block.point.conv
        assert wide.bias is not None and point.bias is not None
        wide.weight += F.pad(point.weight, (1, 1, 1, 1))
        wide.bias += point.bias
        block.wide.act = True
        return block.wide

    replace(network.eval(), Conv, fold_norm)
    replace(network, RepConv, fold_branches)
    return network.requires_grad_(False)


def dense_weight(conv: nn.Conv2d) -> Tensor:
    """The block-diagonal kernel that equals a depthwise one."""
    source = torch.arange(conv.out_channels, device=conv.weight.device) // (conv.out_channels // conv.groups)
    return conv.weight * (source[:, None] == torch.arange(conv.groups, device=source.device))[..., None, None]


class DenseDepthwise(nn.Conv2d):
    """A depthwise convolution, computed as a dense one."""

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, dense_weight(self), self.bias, self.stride, self.padding, self.dilation)


def densify(network: nn.Module, fixed: bool = False) -> nn.Module:
    """Computes depthwise convolutions as dense ones, in place.

    The parameters stay as they are and can be trained, unless `fixed` expands them once for inference.

    Dense kernels run on tensor cores, which narrow grouped ones do not. They also avoid oneDNN's bf16 dilated
    depthwise weight gradient, which is wrong on the CPU.
    """
    for module in network.modules():
        if type(module) is nn.Conv2d and module.groups > 1:
            if fixed:
                module.weight, module.groups = nn.Parameter(dense_weight(module), requires_grad=False), 1
            else:
                module.__class__ = DenseDepthwise
    return network
