"""VRF-DETR's decoder for inference, with its projections merged and one table that all its layers sample.

Values are projected for every cell, before they are sampled. Sampling first would read all 256 channels, instead of one
head's 32, at each of a layer's 115,200 corners, which is more memory traffic than the projection at any usual size.
"""

import copy
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vrf_perception.networks.decoder import LAYERS, QUERIES, Decoder, corners
from vrf_perception.networks.deformable_attention import HEADS, POINTS, DeformableAttention
from vrf_perception.networks.grid import STRIDES, anchors, tokens
from vrf_perception.networks.optimize.sampling import (
    Constants,
    Points,
    Shapes,
    per_level,
    shapes_of,
    weighted_samples,
    x_then_y,
)


class DecoderGrid(NamedTuple):
    """A box is [2, 2] here: its centre, then the logarithm of its size."""

    anchors: Tensor  # [A, 4]: each cell's first box
    images: Tensor  # [B, 1], int32: each image's first cell
    levels: Tensor  # [levels * POINTS, 3]: the stride, last column and last row of each sampling point's level
    origins: Tensor  # [LAYERS, B, 1, HEADS, levels * POINTS], int32: see `Points`
    rates: Tensor  # [2, 1, 16]: the position code's radians for each pixel, and for each unit of log size
    phases: Tensor  # [2, 1, 1, 1]: 0 for the sines, and a quarter turn for the cosines
    steps: Tensor  # 0.0 and 1.0


def build_grid(shapes: Shapes, batch: int, device: torch.device) -> DecoderGrid:
    centres, strides = anchors(shapes, device)
    octaves, steps = torch.arange(16, device=device) / 15, torch.arange(2.0, device=device)
    per_cell = torch.arange(LAYERS * HEADS, dtype=torch.int32, device=device).view(LAYERS, 1, 1, HEADS, 1)
    images = torch.arange(batch, dtype=torch.int32, device=device).view(-1, 1, 1, 1)
    counts, repeats = [height * width for height, width in shapes], [POINTS] * len(shapes)
    first_cells = per_level([(sum(counts[:i]),) for i in range(len(shapes))], repeats, torch.int32, device)[:, 0]
    levels = [(stride, width - 1, height - 1) for stride, (height, width) in zip(STRIDES, shapes, strict=True)]
    return DecoderGrid(
        torch.cat((centres, (2 * strides).log().expand(-1, 2)), 1),
        images.view(-1, 1) * sum(counts),
        per_level(levels, repeats, torch.float32, device),
        per_cell + (images * sum(counts) + first_cells) * (LAYERS * HEADS),
        2 * math.pi / torch.stack((16 * torch.pow(256, octaves), torch.pow(16, octaves)))[:, None],
        steps.view(2, 1, 1, 1) * (math.pi / 2),
        steps,
    )


def refined(box: Tensor, log_size: Tensor, delta: Tensor, is_size: Tensor) -> Tensor:
    """`decoder.refine`."""
    return box + is_size * torch.clamp(delta, -4, 4) + (1 - is_size) * delta * torch.exp(log_size) / 2


def wave(x: Tensor, rate: Tensor, phase: Tensor) -> Tensor:
    return torch.sin(x * rate + phase)


def sampling_point(offset: Tensor, centre: Tensor, log_size: Tensor, stride: Tensor) -> Tensor:
    return (centre + offset * (torch.exp(log_size) / (2 * POINTS))) / stride - 0.5


class TableAttention(nn.Module):
    """A `DeformableAttention` whose values are projected already."""

    def __init__(self, attention: DeformableAttention) -> None:
        super().__init__()
        self.attention = attention
        del attention.value
        x_then_y(attention.offsets, attention.offsets.out_features)

    def forward(self, query: Tensor, centre: Tensor, log_size: Tensor, memory: Sequence[Tensor]) -> Tensor:
        table, origin, levels, steps = memory
        offsets = self.attention.sampling_offsets(query).reshape(*query.shape[:2], 2, HEADS, -1)
        x, y = sampling_point(offsets, centre[..., None, None], log_size[..., None, None], levels[:, 0]).unbind(2)
        weights = self.attention.weights(query).float().reshape(x.shape).softmax(-1)
        points = Points(x, y, weights, levels[:, 1], levels[:, 2], origin)
        return self.attention.out(weighted_samples(table, LAYERS * HEADS, points, steps).flatten(2))


def followed_by(conv: nn.Conv2d, linears: Sequence[nn.Linear]) -> nn.Conv2d:
    """One 1x1 convolution that equals `conv` followed by each of the linear layers, side by side."""
    assert conv.bias is not None
    weight, bias = torch.cat([x.weight for x in linears]), torch.cat([x.bias for x in linears])
    merged = copy.deepcopy(conv)
    merged.weight = nn.Parameter((weight @ conv.weight.flatten(1))[..., None, None])
    merged.bias, merged.out_channels = nn.Parameter(weight @ conv.bias + bias), len(bias)
    return merged


class LeanDecoder(nn.Module):
    """A folded `Decoder`. Its projection of each level is linear, so it merges into the layers that read it."""

    def __init__(self, decoder: Decoder) -> None:
        super().__init__()
        parts: Any = decoder
        values = [layer.cross.value for layer in parts.layers]
        self.values = nn.ModuleList(followed_by(project.conv, values) for project in parts.project)
        self.content = nn.ModuleList(followed_by(project.conv, parts.content[:1]) for project in parts.project)
        self.content_norm = parts.content[1]
        self.proposal_class, self.proposal_box = decoder.proposal_class, decoder.proposal_box
        self.position, self.normalise_position = decoder.position, decoder.normalise_position
        self.layers = parts.layers
        for layer in self.layers:
            layer.cross = TableAttention(layer.cross)
        self.grid = Constants(build_grid)

    def forward(self, levels: Sequence[Tensor], *_training_only: object) -> dict[str, Tensor]:
        grid = self.grid(shapes_of(levels), int(levels[0].shape[0]), levels[0].device)
        values, content = (
            torch.cat([tokens(conv(x)) for conv, x in zip(convs, levels, strict=True)], 1)
            for convs in (self.values, self.content)
        )
        content = self.content_norm(content)  # [B, A, width]
        batch, cells, width = (int(n) for n in content.shape)
        table = values.reshape(-1, width // HEADS)
        best = self.proposal_class(content).float().amax(-1).topk(min(QUERIES, cells)).indices  # [B, Q]
        x = F.embedding(best + grid.images, content.flatten(0, 1))

        def refine(box: Tensor, delta: Tensor) -> Tensor:
            return refined(box, box[:, :, 1:], delta.float().reshape(batch, -1, 2, 2), grid.steps[:, None])

        box = refine(F.embedding(best, grid.anchors).reshape(batch, -1, 2, 2), self.proposal_box(x))
        for index, layer in enumerate(self.layers):
            position = self.position(wave(box[:, :, None, :, :, None], grid.rates, grid.phases).flatten(2).to(x.dtype))
            if self.normalise_position:
                position = F.layer_norm(position, (width,))
            memory = table, grid.origins[index], grid.levels, grid.steps
            x = layer(x, position, box[:, :, 0], box[:, :, 1], memory, None)
            box = refine(box, layer.box_out(x))
        return {"logits": layer.class_out(x).float(), "boxes": corners(box[:, :, 0], box[:, :, 1].exp())}
