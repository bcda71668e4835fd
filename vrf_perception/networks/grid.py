"""Feature maps as grids: cell coordinates, tokens, and sampling between cells."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

STRIDES = (8, 16, 32)


def cell_centres(height: int, width: int, device: torch.device) -> Tensor:
    """[height * width, 2] x, y of each cell, row by row. Cell i's centre is i + 0.5."""
    y, x = torch.meshgrid(torch.arange(height, device=device), torch.arange(width, device=device), indexing="ij")
    return torch.stack((x, y), -1).reshape(-1, 2) + 0.5


def anchors(shapes: Sequence[Sequence[int]], device: torch.device) -> tuple[Tensor, Tensor]:
    """Pixel centre [A, 2] and stride [A, 1] of each cell of P3, P4 and P5, given their (height, width)."""
    cells = [cell_centres(height, width, device) for height, width in shapes]
    strides = torch.cat([torch.full_like(c[:, :1], stride) for c, stride in zip(cells, STRIDES, strict=True)])
    return torch.cat(cells) * strides, strides


def tokens(x: Tensor) -> Tensor:
    """[B, C, H, W] as [B, H * W, C]; free in channels-last memory."""
    return x.permute(0, 2, 3, 1).flatten(1, 2)


def feature_map(x: Tensor, height: int, width: int) -> Tensor:
    """The inverse of `tokens`."""
    return x.reshape(x.shape[0], height, width, x.shape[2]).permute(0, 3, 1, 2)


def upsample(x: Tensor) -> Tensor:
    larger = F.interpolate(x, scale_factor=2.0, mode="nearest")
    return larger if larger.dtype == x.dtype else larger.to(x.dtype)  # autocast widens it; an export needs no Cast


def sample(features: Tensor, xy: Tensor) -> Tensor:
    """Bilinear fp32 samples [B, N, P, C] of [B, C, H, W] at xy [B, N, P, 2], in cells; zero outside the map."""
    height, width = features.shape[-2:]
    if torch.compiler.is_compiling():
        return gather_sample(features, xy)
    grid = torch.stack((xy[..., 0] * (2 / width), xy[..., 1] * (2 / height)), -1) - 1
    return F.grid_sample(features.float(), grid, align_corners=False).permute(0, 2, 3, 1)


def gather_sample(features: Tensor, xy: Tensor) -> Tensor:
    """`sample` as channels-last gathers, which torch.compile fuses with their users."""
    batch, _, height, width = features.shape
    table = features.permute(0, 2, 3, 1).float()
    image = torch.arange(batch, device=xy.device)[:, None, None]
    x, y = (xy - 0.5).unbind(-1)
    left, top = x.detach().floor(), y.detach().floor()
    corners = []
    for column, share_x in ((left, 1 - (x - left)), (left + 1, x - left)):
        for row, share_y in ((top, 1 - (y - top)), (top + 1, y - top)):
            share = share_x * share_y * ((column >= 0) & (column < width) & (row >= 0) & (row < height))
            cell = table[image, row.long().clamp(0, height - 1), column.long().clamp(0, width - 1)]
            corners.append(cell * share[..., None])
    return corners[0] + corners[1] + corners[2] + corners[3]
