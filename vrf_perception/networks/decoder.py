"""RT-DETR's deformable decoder, with boxes kept in pixels so that one checkpoint serves every input size."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vrf_perception.networks.blocks import PRIOR_LOGIT, Conv, attend, mlp
from vrf_perception.networks.deformable_attention import DeformableAttention
from vrf_perception.networks.grid import STRIDES, anchors, tokens

QUERIES = 300
LAYERS = 3


class ExtraQueries(NamedTuple):
    """Queries that a trainer appends to the selected ones, for denoising."""

    content: Tensor  # [B, D, width]
    centre: Tensor  # [B, D, 2]
    size: Tensor  # [B, D, 2], above zero
    allowed: Tensor  # boolean, broadcasts to [B, heads, Q + D, Q + D]: which query (row) may see which (column)


def box_head(width: int) -> nn.Sequential:
    head = mlp(width, width, width, 4)
    for parameter in head[-1].parameters():
        nn.init.zeros_(parameter)
    return head


def class_head(width: int, classes: int) -> nn.Linear:
    head = nn.Linear(width, classes)
    nn.init.constant_(head.bias, PRIOR_LOGIT)
    return head


def refine(centre: Tensor, size: Tensor, delta: Tensor) -> tuple[Tensor, Tensor]:
    delta = delta.float()
    return centre + delta[..., :2] * size / 2, size * delta[..., 2:].clamp(-4, 4).exp()


def corners(centre: Tensor, size: Tensor) -> Tensor:
    return torch.cat((centre - size / 2, centre + size / 2), -1)


def sine_position_code(centre: Tensor, size: Tensor) -> Tensor:
    """[..., 128]: sines and cosines of the centre (periods 16 to 4096 px) and the log size (1 to 16)."""
    steps = torch.arange(16, device=centre.device) / 15
    # torch.pow, since in torch 2.3 `number ** tensor` uploads the number, which a CUDA graph cannot capture.
    turns = torch.cat(
        (centre[..., None] / (16 * torch.pow(256, steps)), size.log()[..., None] / torch.pow(16, steps)), -2
    )
    angle = 2 * math.pi * turns.flatten(-2)
    return torch.cat((angle.sin(), angle.cos()), -1)


class DecoderLayer(nn.Module):
    def __init__(self, width: int, classes: int, offset_limit: float | None) -> None:
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.cross = DeformableAttention(width, offset_limit)
        self.ffn = mlp(width, 1024, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.class_out, self.box_out = class_head(width, classes), box_head(width)

    def forward(
        self,
        x: Tensor,
        position: Tensor,
        centre: Tensor,
        size: Tensor,
        memory: Sequence[Tensor],
        allowed: Tensor | None,
    ) -> Tensor:
        placed = x + position
        x = self.norms[0](x + self.out(attend(self.query(placed), self.key(placed), self.value(x), allowed)))
        x = self.norms[1](x + self.cross(x + position, centre, size, memory))
        return self.norms[2](x + self.ffn(x))


class Decoder(nn.Module):
    """Every cell proposes a box; the best `QUERIES` are refined by `LAYERS` layers.

    In training mode it also returns `proposal_logits`, `dense_logits` and `proposal_boxes`, one row a cell, and
    `layer_logits` and `layer_boxes` [LAYERS, B, Q + D, ...], in which the extra queries come last.

    With an `offset_limit`, the position code is normalised too. Left free, it can grow to many times the content that
    it is added to, and every query then attends and samples alike.
    """

    def __init__(self, width: int, classes: int, offset_limit: float | None) -> None:
        super().__init__()
        self.project = nn.ModuleList(Conv(width, width, act=False) for _ in STRIDES)
        self.content = nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width))
        self.proposal_class, self.proposal_box = class_head(width, classes), box_head(width)
        self.dense_class = class_head(width, classes)  # training only: one-to-many supervision
        self.position = mlp(128, 2 * width, width)
        self.normalise_position = offset_limit is not None
        self.layers = nn.ModuleList(DecoderLayer(width, classes, offset_limit) for _ in range(LAYERS))

    def forward(
        self, levels: Sequence[Tensor], origin: Tensor | float = 0.0, extra: ExtraQueries | None = None
    ) -> dict[str, Tensor]:
        memory = [project(x) for project, x in zip(self.project, levels, strict=True)]
        content = self.content(torch.cat([tokens(x) for x in memory], 1))  # [B, A, width]
        proposal_logits = self.proposal_class(content).float()
        centres, strides = anchors([x.shape[-2:] for x in levels], content.device)
        best = proposal_logits.detach().amax(-1).topk(min(QUERIES, int(content.shape[1]))).indices  # [B, Q]
        x = content.detach().gather(1, best[..., None].expand(-1, -1, content.shape[2]))
        centre, size = refine(centres[best], 2 * strides[best], self.proposal_box(x))
        if extra is not None:
            x, centre, size = (torch.cat(pair, 1) for pair in zip((x, centre, size), extra[:3], strict=True))

        logits, boxes = [], []
        for layer in self.layers:
            assert isinstance(layer, DecoderLayer)
            centre, size = centre.detach(), size.detach()
            position = self.position(sine_position_code(centre + origin, size).to(x.dtype))
            if self.normalise_position:
                position = F.layer_norm(position, (position.shape[-1],))
            x = layer(x, position, centre, size, memory, None if extra is None else extra.allowed)
            centre, size = refine(centre, size, layer.box_out(x))
            if self.training or layer is self.layers[-1]:
                logits.append(layer.class_out(x).float())
                boxes.append(corners(centre, size))

        result = {"logits": logits[-1], "boxes": boxes[-1]}
        if self.training:
            result["layer_logits"], result["layer_boxes"] = torch.stack(logits), torch.stack(boxes)
            result["proposal_logits"], result["dense_logits"] = proposal_logits, self.dense_class(content).float()
            result["proposal_boxes"] = corners(*refine(centres, 2 * strides, self.proposal_box(content)))
        return result
