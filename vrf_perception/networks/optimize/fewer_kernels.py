"""Forms of the networks' layers that launch fewer CUDA kernels, by merging layers that run side by side.

They expect folded layers and channels-last maps.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vrf_perception.networks.ddh import DDH, GroupNormAct
from vrf_perception.networks.grid import feature_map, tokens
from vrf_perception.networks.msrf import MSRF
from vrf_perception.networks.optimize.folding import Rewritten


def take_biases(convs: list[Any]) -> nn.Parameter:
    """Removes the convolutions' biases, and returns them as [convolutions, 1, C]."""
    biases = torch.stack([conv.bias for conv in convs])
    for conv in convs:
        conv.bias = None
    return nn.Parameter(biases[:, None])


class Pointwise(nn.Linear):
    """A 1x1 convolution as a matrix product, which adds its bias in the same kernel."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__(conv.in_channels, conv.out_channels, device="meta")
        assert conv.bias is not None
        self.weight, self.bias = nn.Parameter(conv.weight.flatten(1)), nn.Parameter(conv.bias)

    def forward(self, x: Tensor) -> Tensor:
        batch, _, height, width = x.shape
        return super().forward(tokens(x).flatten(0, 1)).view(batch, height, width, -1).permute(0, 3, 1, 2)


def as_matrix_product(conv: nn.Conv2d) -> nn.Module:
    return Pointwise(conv) if conv.kernel_size == conv.stride == (1, 1) and conv.bias is not None else conv


def side_by_side(norms: list[GroupNormAct]) -> GroupNormAct:
    """One norm for the channels of all."""
    merged = GroupNormAct(sum(norm.num_channels for norm in norms))
    merged.num_groups = sum(norm.num_groups for norm in norms)
    merged.weight = nn.Parameter(torch.cat([norm.weight for norm in norms]))
    merged.bias = nn.Parameter(torch.cat([norm.bias for norm in norms]))
    return merged


class MergedDDH(Rewritten, DDH):
    """Computes both tasks together. Their gates scale the mixing weights, which are far fewer than the features."""

    def __init__(self, head: DDH) -> None:
        super().__init__(head)
        tasks = self.class_task, self.box_task
        self.reduce_weight = nn.Parameter(torch.cat([task.reduce.weight for task in tasks]))
        self.reduce_bias = nn.Parameter(torch.cat([task.reduce.bias for task in tasks]))
        self.expand_weight = nn.Parameter(torch.block_diag(*(task.expand.weight for task in tasks)))
        self.expand_bias = nn.Parameter(torch.cat([task.expand.bias for task in tasks]))
        self.mix = nn.Parameter(torch.cat([task.mix.weight.flatten(1) for task in tasks]))
        self.task_norm = side_by_side([task.norm for task in tasks])
        del self.class_task, self.box_task

    def branches(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x = self.shared_features(x)
        batch, channels, height, width = x.shape
        hidden = F.relu(F.linear(x.mean((2, 3)), self.reduce_weight, self.reduce_bias))
        gates = F.linear(hidden, self.expand_weight, self.expand_bias).sigmoid()
        gates = gates.view(batch, 2, 1, 2, 1)  # for each task and each shared layer
        mix = (self.mix.view(2, channels // 2, 2, -1) * gates).reshape(batch, channels, channels)
        classes, boxes = self.task_norm(feature_map(tokens(x) @ mix.mT, height, width)).chunk(2, 1)
        aligned = classes * self.align_map(F.relu(self.align_reduce(x))).sigmoid()
        return self.class_out(aligned), boxes, self.offsets(x)


class MergedMSRF(Rewritten, MSRF):
    """Its three branches share their kernels, all but the dilated convolutions."""

    def __init__(self, msrf: MSRF) -> None:
        super().__init__(msrf)
        dilated, point = ([branch.get_submodule(f"{i}.conv") for branch in self.branches] for i in range(2))
        self.dilated_bias = take_biases(dilated)
        self.point_bias = take_biases(point)
        self.point_weight = nn.Parameter(torch.stack([conv.get_parameter("weight").flatten(1).T for conv in point]))
        self.branches = nn.ModuleList(dilated)

    def fuse_scales(self, narrow: Tensor) -> Tensor:
        batch, _, height, width = narrow.shape
        x = torch.stack([tokens(conv(narrow)).flatten(0, 1) for conv in self.branches])  # [3, BHW, C / 4]
        x = F.silu(torch.baddbmm(self.point_bias, F.silu(x + self.dilated_bias), self.point_weight))  # [3, BHW, C]
        pooled = torch.stack((x.mean((0, 2)), x.amax((0, 2))), -1).reshape(batch, -1, 2)
        masks = tokens(self.select(feature_map(pooled, height, width))).flatten(0, 1).sigmoid()  # [BHW, 3]
        blended = x[0] * masks[:, :1]
        blended.addcmul_(x[1], masks[:, 1:2]).addcmul_(x[2], masks[:, 2:])
        return feature_map(blended.reshape(batch, height * width, -1), height, width)
