"""Forms of the networks' layers that export as standard ONNX operators, and that CPUs run fast."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vrf_perception.networks.ddh import GroupNormAct
from vrf_perception.networks.folding import replace
from vrf_perception.networks.lfm import LFM
from vrf_perception.networks.msrf import CONTEXT_SIZE


class TapMajorLFM(nn.Module):
    """A folded `LFM` whose nine-fold maps are ordered by window position first.

    A softmax over nine adjacent values cannot use a CPU's vectors, and took half of MFA-YOLO's time. Here it runs
    across whole rows of channels.
    """

    def __init__(self, lfm: LFM) -> None:
        super().__init__()
        channels = len(lfm.position_weight)
        order = torch.arange(9 * channels).view(channels, 9).T.flatten()
        self.features = nn.Conv2d(9 * channels, 9 * channels, 3, lfm.stride, 1, groups=9 * channels)
        self.features.load_state_dict({name: x[order] for name, x in lfm.features.conv.state_dict().items()})
        self.mean = nn.Conv2d(channels, channels, 3, lfm.stride, 1, groups=channels, bias=False)
        nn.init.ones_(self.mean.weight)  # the ninth is in `rates`, since bf16 cannot hold it exactly
        self.rates = nn.Parameter(lfm.position_weight.T.contiguous() / 9)  # [9, C]
        self.highest, self.lowest = nn.Parameter(self.rates.amax(0)), nn.Parameter(self.rates.amin(0))
        self.project = lfm.project
        self.project.conv.weight = nn.Parameter(self.project.conv.weight[:, order])

    def forward(self, x: Tensor) -> Tensor:
        features = F.relu(self.features(torch.cat([x] * 9, 1))).permute(0, 2, 3, 1)  # [B, H, W, 9C]
        mean = self.mean(x).permute(0, 2, 3, 1).reshape(-1, 1, x.shape[1])
        weights = (mean * self.rates - torch.maximum(mean * self.highest, mean * self.lowest)).exp()  # [BHW, 9, C]
        weighted = features.reshape(-1, 9, x.shape[1]) * weights * weights.sum(1, keepdim=True).reciprocal()
        return self.project(weighted.reshape(features.shape).permute(0, 3, 1, 2))


class MatrixPool(nn.Module):
    """Adaptive average pooling to MSRF²'s context, as two matrix products; ONNX has no such operator."""

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = (int(n) for n in x.shape)
        rows = self.windows(height, x) @ x.permute(0, 2, 3, 1).reshape(batch, height, width * channels)
        cells = self.windows(width, x) @ rows.reshape(batch * CONTEXT_SIZE, width, channels)
        return cells.reshape(batch, CONTEXT_SIZE, CONTEXT_SIZE, channels).permute(0, 3, 1, 2)

    @staticmethod
    def windows(length: int, like: Tensor) -> Tensor:
        """[CONTEXT_SIZE, length]: each row averages one window."""
        spans = [(i * length // CONTEXT_SIZE, -(-(i + 1) * length // CONTEXT_SIZE)) for i in range(CONTEXT_SIZE)]
        return torch.tensor([[(a <= j < b) / (b - a) for j in range(length)] for a, b in spans], dtype=like.dtype)


class InFloat(nn.Module):
    """Runs a layer in fp32 inside a half-precision network."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer.float()

    def forward(self, x: Tensor) -> Tensor:
        return self.layer(x.float()).to(x.dtype)


@torch.no_grad()
def for_cpu(network: nn.Module) -> nn.Module:
    """Rewrites a folded network in place."""
    replace(network, LFM, TapMajorLFM)
    return network.eval().requires_grad_(False)


def for_export(network: nn.Module, dtype: torch.dtype) -> nn.Module:
    """Rewrites a folded network in place. In fp16, whose range a sum of squares can leave, norms stay in fp32."""
    replace(for_cpu(network), nn.AdaptiveAvgPool2d, lambda _: MatrixPool())
    network.to(dtype)
    if dtype == torch.float16:
        replace(network, nn.LayerNorm, InFloat)
        replace(network, GroupNormAct, InFloat)
    return network.eval()
