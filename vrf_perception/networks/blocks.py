"""Standard layers that both networks are built from."""

import itertools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PRIOR_LOGIT = -6.0  # an untrained class score is 0.25%
HEAD_WIDTH = 32  # channels in an attention head
FEATURE_LIMIT = 48.0


def clamp_features(x: Tensor) -> Tensor:
    """Clamps features to `FEATURE_LIMIT`, which is above the 30 or so that they reach on photographs.

    VRF-DETR squares its features in many blocks in a row, so a texture at the pixel pitch would overflow even fp32.
    """
    return x.clamp(-FEATURE_LIMIT, FEATURE_LIMIT)


def batch_norm(channels: int) -> nn.BatchNorm2d:
    return nn.BatchNorm2d(channels, eps=1e-3, momentum=0.02)


def mlp(*widths: int, act: Callable[[], nn.Module] = nn.ReLU) -> nn.Sequential:
    layers = [layer for a, b in itertools.pairwise(widths) for layer in (nn.Linear(a, b), act())]
    return nn.Sequential(*layers[:-1])


def attend(query: Tensor, key: Tensor, value: Tensor, allowed: Tensor | None = None) -> Tensor:
    """Multi-head attention on [B, N, C]. `allowed` is a boolean mask that broadcasts to [B, heads, N, N]."""
    heads = query.shape[-1] // HEAD_WIDTH
    query, key, value = (x.reshape(x.shape[0], -1, heads, HEAD_WIDTH).transpose(1, 2) for x in (query, key, value))
    return F.scaled_dot_product_attention(query, key, value, allowed).transpose(1, 2).flatten(2)


class Conv(nn.Module):
    """Convolution, batch norm and SiLU."""

    def __init__(
        self,
        cin: int,
        cout: int,
        kernel: int = 1,
        stride: int = 1,
        dilation: int = 1,
        groups: int = 1,
        act: bool = True,
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(cin, cout, kernel, stride, dilation * (kernel // 2), dilation, groups, bias=False)
        self.norm: nn.Module = batch_norm(cout)
        self.act = act

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(self.conv(x))
        return F.silu(x) if self.act else x


class C2f(nn.Module):
    """Cross-stage block: half the channels pass through `depth` blocks, and every step is merged."""

    def __init__(self, cin: int, cout: int, depth: int, block: Callable[[int], nn.Module]) -> None:
        super().__init__()
        self.split = Conv(cin, cout)
        self.blocks = nn.ModuleList(block(cout // 2) for _ in range(depth))
        self.merge = Conv((2 + depth) * cout // 2, cout)

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.split(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(block(parts[-1]))
        return self.merge(torch.cat(parts, 1))


class Bottleneck(nn.Module):
    """Two 3x3 layers, of which the caller picks the second."""

    def __init__(self, channels: int, second: nn.Module | None = None, residual: bool = False) -> None:
        super().__init__()
        self.first = Conv(channels, channels, 3)
        self.second = Conv(channels, channels, 3) if second is None else second
        self.residual = residual

    def forward(self, x: Tensor) -> Tensor:
        y = self.second(self.first(x))
        return x + y if self.residual else y


class ChannelGate(nn.Module):
    """x times a per-channel gate drawn from its global mean (VRF-DETR eq. 2 and 9)."""

    def __init__(self, channels: int, ratio: int, act: Callable[[Tensor], Tensor] = F.relu6) -> None:
        super().__init__()
        self.reduce = nn.Linear(channels, channels // ratio)
        self.expand = nn.Linear(channels // ratio, channels)
        self.act = act

    def logits(self, mean: Tensor) -> Tensor:
        """The gate's logits [B, C, 1, 1] for channel means [B, C]."""
        return self.expand(self.act(self.reduce(mean)))[..., None, None]

    def forward(self, x: Tensor) -> Tensor:
        return x * self.logits(x.mean((2, 3))).sigmoid()
