"""Forms of the networks' layers that export as standard ONNX operators, and that CPUs run fast."""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vrf_perception.networks.ddh import GroupNormAct
from vrf_perception.networks.lfm import LFM
from vrf_perception.networks.msrf import CONTEXT_SIZE


class UnrolledLFM(nn.Module):
    """A folded `LFM` with one map for each of the nine window positions.

    A softmax over nine adjacent values cannot use a CPU's vectors, and would take half of MFA-YOLO's time. Across
    nine maps it is plain arithmetic, which runtimes fuse. Each channel's positions are sorted by their weight, and the
    highest is subtracted from all, so the first exponential is 1. No other can overflow, because the input comes from
    a SiLU and so is at least -0.28.

    `stacked` joins the nine maps one below the other, and projects with a dilated 9x1 kernel. In channels-last memory
    that copies nine blocks, where joining along the channels copies nine short runs for every pixel.
    """

    def __init__(self, lfm: LFM, stacked: bool = False) -> None:
        super().__init__()
        channels, nine_fold = len(lfm.position_weight), lfm.features.conv.state_dict()
        weights, order = lfm.position_weight.sort(1, descending=True)
        order = order + 9 * torch.arange(channels)[:, None]  # [C, 9]: channels of the nine-fold maps
        self.features = nn.ModuleList(
            nn.Conv2d(channels, channels, 3, lfm.stride, 1, groups=channels) for _ in range(9)
        )
        for position, conv in enumerate(self.features):
            conv.load_state_dict({name: x[order[:, position]] for name, x in nine_fold.items()})
        self.total = nn.Conv2d(channels, channels, 3, lfm.stride, 1, groups=channels, bias=False)
        nn.init.ones_(self.total.weight)  # the mean's ninth is in `rates`, since bf16 cannot hold it exactly
        rates = (weights[:, 1:] - weights[:, :1]).T[:, None, :, None, None] / 9
        self.rates = nn.ParameterList(rate.contiguous() for rate in rates)
        self.project, self.stacked = lfm.project, stacked
        kernel = self.project.conv.weight[:, order.flatten()].view(-1, channels, 9, 1)
        self.project.conv.weight = nn.Parameter(kernel if stacked else kernel.transpose(1, 2).flatten(1, 2)[..., None])

    def forward(self, x: Tensor) -> Tensor:
        total = self.total(x)
        weights = [(total * rate).exp() for rate in self.rates]
        scale = (functools.reduce(torch.add, weights) + 1).reciprocal()
        first, *others = self.features
        weighted = [F.relu(first(x)) * scale]
        weighted += [F.relu(conv(x)) * weight * scale for conv, weight in zip(others, weights, strict=True)]
        if self.stacked:
            conv, height = self.project.conv, int(total.shape[2])
            return F.silu(F.conv2d(torch.cat(weighted, 2), conv.weight, conv.bias, dilation=(height, 1)))
        return self.project(torch.cat(weighted, 1))


class ChannelsLastGroupNorm(nn.Module):
    """A `GroupNormAct` in fp32, from each channel's moments. OpenVINO's own transposes the map there and back."""

    def __init__(self, norm: GroupNormAct) -> None:
        super().__init__()
        self.weight, self.bias, self.num_groups, self.eps = norm.weight, norm.bias, norm.num_groups, norm.eps

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = (int(n) for n in x.shape)
        wide, groups = x.float(), (batch, self.num_groups, channels // self.num_groups)
        mean = wide.mean((2, 3)).view(groups).mean(2, keepdim=True)
        length = torch.linalg.vector_norm(wide, dim=(2, 3)).view(groups)
        variance = F.relu((length * length).mean(2, keepdim=True) / (height * width) - mean * mean)
        scale = self.weight.float().view(groups[1:]) / (variance + self.eps).sqrt()
        shift = self.bias.float().view(groups[1:]) - mean * scale
        return F.silu(wide * scale.view(batch, channels, 1, 1) + shift.view(batch, channels, 1, 1)).to(x.dtype)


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
