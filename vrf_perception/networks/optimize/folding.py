"""Rewrites of convolution weights: folding batch norms and branches in, and expanding depthwise kernels.

A depthwise convolution is computed as a dense one because dense kernels run on tensor cores, which narrow grouped ones
do not. That also avoids oneDNN's bf16 dilated depthwise weight gradient, which is wrong on the CPU.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vrf_perception.networks.blocks import Conv
from vrf_perception.networks.fusion import RepConv


class Rewritten(nn.Module):
    """The first base of a layer's faster subclass, which takes over all the parts of the layer that it replaces."""

    def __init__(self, original: nn.Module) -> None:
        self.__dict__.update(original.__dict__)


def fold_batch_norm(block: Conv) -> Conv:
    assert isinstance(block.norm, nn.BatchNorm2d)
    block.conv, block.norm = nn.utils.fuse_conv_bn_eval(block.conv, block.norm), nn.Identity()
    return block


def fold_branches(block: RepConv) -> Conv:
    """The batch norms of both branches must be folded first."""
    wide, point = block.wide.conv, block.point.conv
    assert wide.bias is not None and point.bias is not None
    wide.weight += F.pad(point.weight, (1, 1, 1, 1))
    wide.bias += point.bias
    block.wide.act = True
    return block.wide


def dense_weight(conv: nn.Conv2d) -> Tensor:
    """The block-diagonal kernel that equals a depthwise one."""
    source = torch.arange(conv.out_channels, device=conv.weight.device) // (conv.out_channels // conv.groups)
    return conv.weight * (source[:, None] == torch.arange(conv.groups, device=source.device))[..., None, None]


class DenseDepthwise(nn.Conv2d):
    """A depthwise convolution that expands its kernel in each call, so that its parameters can still be trained."""

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, dense_weight(self), self.bias, self.stride, self.padding, self.dilation)


def as_trainable_dense(conv: nn.Conv2d) -> nn.Conv2d:
    if conv.groups > 1:
        conv.__class__ = DenseDepthwise
    return conv


def as_dense(conv: nn.Conv2d) -> nn.Conv2d:
    if conv.groups > 1:
        conv.weight, conv.groups = nn.Parameter(dense_weight(conv)), 1
    return conv
