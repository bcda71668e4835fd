"""MFA-YOLO's dynamic decoupling head (eq. 7-11), and the plain head that it replaces.

Both give each cell class logits and, for each side of its box, logits over `BINS` distances. Bin i stands for
i - 1 strides, so that a cell just outside a tiny object can still describe it.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vrf_perception.networks.blocks import PRIOR_LOGIT, Conv
from vrf_perception.networks.deformable import DeformableConv
from vrf_perception.networks.grid import STRIDES, tokens

BINS = 16
GROUP_NORM_EPS = 1e-5  # torch's default


def decode_bins(bins: Tensor, centres: Tensor, strides: Tensor) -> Tensor:
    """Boxes [..., 4] from fp32 bins [..., 4, BINS] and their cells' centres [..., 2] and strides [..., 1]."""
    distances = (bins.softmax(-1) * torch.arange(-1, BINS - 1, device=bins.device)).sum(-1) * strides
    return torch.cat((centres - distances[..., :2], centres + distances[..., 2:]), -1)


def class_layer(width: int, classes: int) -> nn.Conv2d:
    layer = nn.Conv2d(width, classes, 1)
    layer.bias = nn.Parameter(torch.full((classes,), PRIOR_LOGIT))
    return layer


def box_layer(width: int) -> nn.Conv2d:
    """Starts out with box edges about one stride from the cell's centre."""
    layer = nn.Conv2d(width, 4 * BINS, 1)
    layer.bias = nn.Parameter(-(torch.arange(BINS) - 2.0).abs().repeat(4))
    return layer


class GroupNormAct(nn.GroupNorm):
    def __init__(self, channels: int) -> None:
        super().__init__(16, channels, GROUP_NORM_EPS)

    def forward(self, x: Tensor) -> Tensor:
        return F.silu(super().forward(x)).to(x.dtype)


class TaskDecomposition(nn.Module):
    """Weighs the two shared layers by global context (eq. 7), then mixes them for one task (eq. 8)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.reduce = nn.Linear(2 * width, width // 8)
        self.expand = nn.Linear(width // 8, 2)
        self.mix = nn.Conv2d(2 * width, width, 1, bias=False)
        self.norm = GroupNormAct(width)

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        gate = self.expand(F.relu(self.reduce(context))).sigmoid()  # [B, 2]
        gate = gate[..., None].expand(-1, -1, x.shape[1] // 2).flatten(1)  # [B, 2 * width]
        return self.norm(self.mix(x * gate[..., None, None]))


class DDH(nn.Module):
    """One head, shared by the three levels."""

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        width = channels // 2
        self.shared = nn.ModuleList(nn.Conv2d(c, width, 3, padding=1, bias=False) for c in (channels, width))
        self.shared_norms = nn.ModuleList(GroupNormAct(width) for _ in range(2))
        self.class_task, self.box_task = TaskDecomposition(width), TaskDecomposition(width)
        self.align_reduce = nn.Conv2d(channels, channels // 4, 1)
        self.align_map = nn.Conv2d(channels // 4, 1, 3, padding=1)
        self.offsets = nn.Conv2d(channels, 27, 3, padding=1)
        self.deform = DeformableConv(width)
        self.deform_norm = GroupNormAct(width)
        self.class_out, self.box_out = class_layer(width, classes), box_layer(width)
        self.level_scale = nn.Parameter(torch.ones(len(STRIDES)))
        for parameter in self.offsets.parameters():
            nn.init.zeros_(parameter)

    def shared_features(self, x: Tensor) -> Tensor:
        first = self.shared_norms[0](self.shared[0](x))
        return torch.cat((first, self.shared_norms[1](self.shared[1](first))), 1)

    def branches(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """One level's class logits, and the features and offsets that its box branch starts from."""
        x = self.shared_features(x)
        context = x.mean((2, 3))
        alignment = self.align_map(F.relu(self.align_reduce(x))).sigmoid()
        logits = self.class_out(self.class_task(x, context) * alignment)  # eq. 9
        return logits, self.box_task(x, context), self.offsets(x)

    def forward(self, levels: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        logits, bins = [], []
        for level, (classes, features, offsets) in enumerate(map(self.branches, levels)):
            logits.append(tokens(classes))
            box = self.deform_norm(self.deform(features, offsets))  # eq. 10
            bins.append(tokens(self.box_out(box) * self.level_scale[level]))  # eq. 11
        return torch.cat(logits, 1), torch.cat(bins, 1)  # [B, A, classes], [B, A, 4 * BINS]


class PlainHead(nn.Module):
    """The ablation's baseline: each level has its own class tower and box tower."""

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        width = channels // 2

        def towers(last: list[nn.Conv2d]) -> nn.ModuleList:
            return nn.ModuleList(nn.Sequential(Conv(channels, width, 3), Conv(width, width, 3), out) for out in last)

        self.class_towers = towers([class_layer(width, classes) for _ in STRIDES])
        self.box_towers = towers([box_layer(width) for _ in STRIDES])

    def forward(self, levels: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        logits, bins = (
            torch.cat([tokens(tower(x)) for tower, x in zip(towers, levels, strict=True)], 1)
            for towers in (self.class_towers, self.box_towers)
        )
        return logits, bins
