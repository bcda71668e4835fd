"""Multi-scale receptive field adaptive fusion, MSRF² (VRF-DETR eq. 2-6)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from vrf_perception.networks.blocks import ChannelGate, Conv, attend
from vrf_perception.networks.grid import feature_map, tokens

CONTEXT_SIZE = 16


class MSRF(nn.Module):
    """Attention whose queries are the input, and whose keys and values are 16x16 cells of multi-scale context."""

    def __init__(self, channels: int, dilations: Sequence[int]) -> None:
        super().__init__()
        narrow = channels // 4
        self.reduce = Conv(channels, narrow)
        self.branches = nn.ModuleList(
            nn.Sequential(Conv(narrow, narrow, 3, dilation=rate, groups=narrow), Conv(narrow, channels))
            for rate in dilations
        )
        self.select = nn.Conv2d(2, 3, 7, padding=3)
        self.mix = Conv(channels, channels)
        self.pool: nn.Module = nn.AdaptiveAvgPool2d(CONTEXT_SIZE)
        self.key_value = Conv(channels, 2 * channels)
        self.gate = ChannelGate(channels, 4)

    def fuse_scales(self, narrow: Tensor) -> Tensor:
        """The three receptive fields' maps, weighted at each pixel."""
        a, b, c = (branch(narrow) for branch in self.branches)  # eq. 4
        mean = (a + b + c).mean(1, keepdim=True) / 3
        peak = torch.maximum(torch.maximum(a, b), c)
        # Compiled, amax has a NaN gradient in bf16; max also finds indices, which inference does not need.
        peak = peak.max(1, keepdim=True).values if self.training else peak.amax(1, keepdim=True)
        mask = self.select(torch.cat((mean, peak), 1)).sigmoid()  # eq. 6: [B, 3, H, W]
        return a * mask[:, :1] + b * mask[:, 1:2] + c * mask[:, 2:]

    def attend_to(self, context: Tensor, x: Tensor) -> Tensor:
        key, value = tokens(self.key_value(self.pool(context))).chunk(2, -1)  # [B, 256, C]
        return feature_map(attend(tokens(x).to(key.dtype), key, value), x.shape[2], x.shape[3])

    def forward(self, x: Tensor) -> Tensor:
        context = self.mix(self.fuse_scales(self.reduce(x))) * x  # eq. 3 and 5
        return self.attend_to(context, x) + self.gate(x)  # eq. 2
