"""The pyramid at the end of MFA-YOLO's backbone, and the one it replaces."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vrf_perception.networks.blocks import Conv


class PSAP(nn.Module):
    """Progressive shared atrous pyramid (eq. 6): one 3x3 kernel, applied in turn at each dilation."""

    def __init__(self, channels: int, dilations: Sequence[int]) -> None:
        super().__init__()
        self.reduce = Conv(channels, channels // 2)
        self.shared = nn.Conv2d(channels // 2, channels // 2, 3, bias=False)
        self.merge = Conv(2 * channels, channels)
        self.dilations = tuple(dilations)

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.reduce(x)]
        for rate in self.dilations:
            parts.append(F.conv2d(parts[-1], self.shared.weight, padding=rate, dilation=rate))
        return self.merge(torch.cat(parts, 1))


class SPPF(nn.Module):
    """The ablation's baseline: three 5x5 max pools in turn."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.reduce = Conv(channels, channels // 2)
        self.merge = Conv(2 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.reduce(x)]
        for _ in range(3):
            parts.append(F.max_pool2d(parts[-1], 5, 1, 2))
        return self.merge(torch.cat(parts, 1))
