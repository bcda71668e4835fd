"""The node of VRF-DETR's neck: context-guided fusion (section 3.4.2), then RepC3."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vrf_perception.networks.blocks import ChannelGate, Conv, clamp_features


class RepConv(nn.Module):
    """A 3x3 and a 1x1 convolution side by side, which fold into one for inference."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.wide, self.point = Conv(channels, channels, 3, act=False), Conv(channels, channels, act=False)

    def forward(self, x: Tensor) -> Tensor:
        return F.silu(self.wide(x) + self.point(x))


class Fusion(nn.Module):
    """Each map is added to the other, weighted by a gate on both (CGF, eq. 9). Without CGF they are only joined."""

    def __init__(self, width: int, cgf: bool = True) -> None:
        super().__init__()
        self.gate = ChannelGate(2 * width, 16, F.relu) if cgf else None
        self.main, self.skip = Conv(2 * width, width // 2), Conv(2 * width, width // 2)
        self.blocks = nn.Sequential(*(RepConv(width // 2) for _ in range(3)))
        self.merge = Conv(width // 2, width)

    def exchange(self, a: Tensor, b: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
        gate_a, gate_b = logits.sigmoid().chunk(2, 1)
        return a + b * (b * gate_b), b + a * (a * gate_a)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        if self.gate is not None:
            a, b = self.exchange(a, b, self.gate.logits(torch.cat((a.mean((2, 3)), b.mean((2, 3))), 1)))
        x = torch.cat((a, b), 1)
        return clamp_features(self.merge(self.blocks(self.main(x)) + self.skip(x)))  # RepC3
