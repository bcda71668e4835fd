"""Forms of the networks' layers for an uncompiled CUDA graph, whose time depends on its number of kernels."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vrf_perception.networks.grid import feature_map, tokens
from vrf_perception.networks.msrf import MSRF


class Pointwise(nn.Linear):
    """A 1x1 convolution as a matrix product, which adds its bias in the same kernel. cuDNN's takes a second."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__(conv.in_channels, conv.out_channels, device="meta")
        assert conv.bias is not None
        self.weight, self.bias = nn.Parameter(conv.weight.flatten(1)), nn.Parameter(conv.bias)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class StackedMSRF(MSRF):
    """A folded `MSRF` whose three branches share their kernels, all but the dilated convolutions."""

    def __init__(self, msrf: MSRF) -> None:
        nn.Module.__init__(self)
        for name, child in msrf.named_children():
            if name != "branches":
                self.add_module(name, child)
        dilated, point = ([branch.get_submodule(f"{i}.conv") for branch in msrf.branches] for i in range(2))
        self.dilated_bias, self.point_bias = (
            nn.Parameter(torch.stack([conv.get_parameter("bias")[None] for conv in convs]))
            for convs in (dilated, point)
        )
        self.point_weight = nn.Parameter(torch.stack([conv.get_parameter("weight").flatten(1).T for conv in point]))
        self.dilated = nn.ModuleList(dilated)
        for conv in dilated:
            conv.register_parameter("bias", None)

    def fuse_scales(self, narrow: Tensor) -> Tensor:
        batch, _, height, width = narrow.shape
        x = torch.stack([tokens(conv(narrow)).flatten(0, 1) for conv in self.dilated])  # [3, BHW, C / 4]
        x = F.silu(torch.baddbmm(self.point_bias, F.silu(x + self.dilated_bias), self.point_weight))  # [3, BHW, C]
        pooled = torch.stack((x.mean((0, 2)), x.amax((0, 2))), -1).view(batch, -1, 2)
        mask = tokens(self.select(feature_map(pooled, height, width))).sigmoid().flatten(0, 1)  # [BHW, 3]
        fused = (x[0] * mask[:, :1]).addcmul_(x[1], mask[:, 1:2]).addcmul_(x[2], mask[:, 2:])
        return feature_map(fused.view(batch, height * width, -1), height, width)


def as_matrix_product(conv: nn.Conv2d) -> nn.Module:
    return Pointwise(conv) if conv.kernel_size == conv.stride == (1, 1) and conv.bias is not None else conv
