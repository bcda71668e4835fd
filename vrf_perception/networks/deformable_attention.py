"""Multi-scale deformable attention: each query reads a few points round its box, on each level."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from vrf_perception.networks.grid import STRIDES, sample, tokens

HEADS, POINTS = 8, 4


class DeformableAttention(nn.Module):
    """An offset of `POINTS` reaches the edge of the box. `offset_limit` bounds offsets smoothly."""

    def __init__(self, width: int, offset_limit: float | None = None) -> None:
        super().__init__()
        self.offsets = nn.Linear(width, HEADS * len(STRIDES) * POINTS * 2)
        self.weights = nn.Linear(width, HEADS * len(STRIDES) * POINTS)
        self.value, self.out = nn.Linear(width, width), nn.Linear(width, width)
        self.offset_limit = offset_limit
        self.reset_sampling()

    @torch.no_grad()
    def reset_sampling(self) -> None:
        """Each head looks along its own ray from the centre to the edge, with equal weights."""
        angle = torch.arange(HEADS) * 2 * math.pi / HEADS
        ray = torch.stack((angle.cos(), angle.sin()), -1)
        ray = ray / ray.abs().amax(-1, keepdim=True)
        steps = torch.arange(1.0, POINTS + 1)[:, None]
        self.offsets.bias.copy_((ray[:, None, None] * steps).expand(-1, len(STRIDES), -1, -1).flatten())
        for parameter in (self.offsets.weight, self.weights.weight, self.weights.bias):
            parameter.zero_()

    def sampling_offsets(self, query: Tensor) -> Tensor:
        """[B, Q, HEADS, levels, POINTS, 2], fp32."""
        offsets = self.offsets(query).float()
        if self.offset_limit is not None:
            offsets = (offsets / self.offset_limit).tanh() * self.offset_limit
        return offsets.reshape(query.shape[0], -1, HEADS, len(STRIDES), POINTS, 2)

    def forward(self, query: Tensor, centre: Tensor, size: Tensor, memory: Sequence[Tensor]) -> Tensor:
        batch, queries, channels = query.shape
        centre, step = centre[:, :, None, None, None], size[:, :, None, None, None] / (2 * POINTS)
        xy = (centre + self.sampling_offsets(query) * step).permute(3, 0, 2, 4, 1, 5).flatten(1, 2)  # [3, BH, P, Q, 2]
        weights = self.weights(query).float().reshape(batch, queries, HEADS, -1).softmax(-1)
        weights = weights.permute(0, 2, 3, 1).reshape(batch * HEADS, len(STRIDES), 1, POINTS, queries)
        reads = []
        for level, (x, stride) in enumerate(zip(memory, STRIDES, strict=True)):
            value = self.value(tokens(x)).transpose(1, 2).reshape(batch * HEADS, -1, x.shape[2], x.shape[3])
            reads.append(sample(value, xy[level] / stride).permute(0, 3, 1, 2) * weights[:, level])  # [BH, C/H, P, Q]
        read = (reads[0] + reads[1] + reads[2]).sum(2)
        return self.out(read.reshape(batch, channels, queries).transpose(1, 2).to(query.dtype))
