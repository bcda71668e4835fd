"""Forms of the networks' layers that export as standard ONNX operators, and that CPUs run fast."""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vrf_perception.networks.deformable import DeformableConv, tap_positions
from vrf_perception.networks.grid import feature_map, tokens
from vrf_perception.networks.lfm import LFM
from vrf_perception.networks.msrf import CONTEXT_SIZE


class UnrolledLFM(nn.Module):
    """A folded `LFM` with one map for each of the nine window positions.

    A softmax over nine adjacent values cannot use a CPU's vectors, and would take half of MFA-YOLO's time. Across
    nine maps it is plain arithmetic, which runtimes fuse.
    """

    def __init__(self, lfm: LFM) -> None:
        super().__init__()
        channels, nine_fold = len(lfm.position_weight), lfm.features.conv.state_dict()
        self.features = nn.ModuleList(
            nn.Conv2d(channels, channels, 3, lfm.stride, 1, groups=channels) for _ in range(9)
        )
        for position, conv in enumerate(self.features):
            conv.load_state_dict({name: x[position::9] for name, x in nine_fold.items()})
        self.total = nn.Conv2d(channels, channels, 3, lfm.stride, 1, groups=channels, bias=False)
        nn.init.ones_(self.total.weight)  # the mean's ninth is in `rates`, since bf16 cannot hold it exactly
        rates = lfm.position_weight.T[:, None, :, None, None] / 9
        self.rates = nn.ParameterList(rate.contiguous() for rate in rates)
        self.highest, self.lowest = nn.Parameter(rates.amax(0)), nn.Parameter(rates.amin(0))
        self.project = lfm.project
        by_position = torch.arange(9 * channels).view(channels, 9).T.flatten()
        self.project.conv.weight = nn.Parameter(self.project.conv.weight[:, by_position])

    def forward(self, x: Tensor) -> Tensor:
        total = self.total(x)
        peak = torch.maximum(total * self.highest, total * self.lowest)
        weights = [(total * rate - peak).exp() for rate in self.rates]
        scale = functools.reduce(torch.add, weights).reciprocal()
        weighted = [F.relu(conv(x)) * weight * scale for conv, weight in zip(self.features, weights, strict=True)]
        return self.project(torch.cat(weighted, 1))


class GatheredDeformableConv(nn.Module):
    """A `DeformableConv` that copies whole pixels, tap by tap. On a CPU, GridSample reads one channel at a time."""

    def __init__(self, deformable: DeformableConv) -> None:
        super().__init__()
        self.weight = deformable.weight

    def forward(self, x: Tensor, field: Tensor) -> Tensor:
        batch, channels, height, width = (int(n) for n in x.shape)
        table = tokens(F.pad(x, (1, 2, 1, 2))).flatten(0, 1)  # a tap that leaves the map stops in the zeros round it
        xy, mask = tap_positions(field)
        column, row = (xy[..., 0] + 0.5).clamp(0, width + 1), (xy[..., 1] + 0.5).clamp(0, height + 1)
        right, down = column - column.floor(), row - row.floor()
        image = torch.arange(batch, dtype=torch.int32)[:, None, None]
        first = (image * (height + 3) + row.floor().int()) * (width + 3) + column.floor().int()
        corners = [
            ((first + dy * (width + 3) + dx).reshape(-1, 9).T, (wx * wy * mask).reshape(-1, 9).T.to(x.dtype))
            for dy, wy in enumerate((1 - down, down))
            for dx, wx in enumerate((1 - right, right))
        ]
        taps = [
            functools.reduce(torch.add, (table.index_select(0, at[t]) * share[t][:, None] for at, share in corners))
            for t in range(9)
        ]
        return feature_map(F.linear(torch.cat(taps, 1).reshape(batch, -1, 9 * channels), self.weight), height, width)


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
