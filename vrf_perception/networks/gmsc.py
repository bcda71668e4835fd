"""The gated multi-scale context block of VRF-DETR's backbone (section 3.3.2)."""

from collections.abc import Sequence

from torch import Tensor, nn

from vrf_perception.networks.blocks import ChannelGate, Conv, batch_norm, clamp_features
from vrf_perception.networks.msrf import MSRF

GELU_SLOPE = 1.702  # x * sigmoid(1.702 x) approximates GELU


class AGConv(nn.Module):
    """Attention-gated convolution (eq. 7). The hidden width is 2/3 of the channels, to a multiple of 8."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = 8 * round(channels / 12)
        self.expand = nn.Conv2d(channels, 2 * hidden, 1)
        self.depthwise = nn.Conv2d(hidden, hidden, 3, padding=1, groups=hidden)
        self.gate = ChannelGate(hidden, 4)
        self.project = nn.Conv2d(hidden, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        x, v = self.expand(x).chunk(2, 1)
        x = self.depthwise(x)
        return self.project(x * (GELU_SLOPE * x).sigmoid() * self.gate(v))


class GMSC(nn.Module):
    """MSRF², then AGConv, each with a residual. Switched off, either is the bottleneck's 3x3 convolution."""

    def __init__(self, channels: int, dilations: Sequence[int], msrf: bool = True, agconv: bool = True) -> None:
        super().__init__()
        self.msrf = MSRF(channels, dilations) if msrf else Conv(channels, channels, 3)
        self.norm = batch_norm(channels)
        self.agconv = AGConv(channels) if agconv else Conv(channels, channels, 3)
        nn.init.constant_(self.norm.weight, 0.3)

    def forward(self, x: Tensor) -> Tensor:
        x = clamp_features(x + self.norm(self.msrf(x)))
        return clamp_features(x + self.agconv(x))
