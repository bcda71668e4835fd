"""Paints the planned canvases from the bank, on the device."""

import torch
from torch import Tensor

from vrf_perception.inference.letterbox import PADDING
from vrf_perception.training.batch import Layout


def paint(pixels: Tensor, layout: Layout, width: int, height: int, zoom: int = 1, count: int | None = None) -> Tensor:
    """The first `count` canvases as RGB in 0..1, [B, 3, zoom * height, zoom * width], channels last."""
    if count is None or count == len(layout.slots):
        canvases = _paint_tiles(pixels, layout, width, height, zoom)
        previous = canvases.roll(1, 0)
    else:
        with_last = Layout(*(torch.cat((part[-1:], part[:count])) for part in layout))
        painted = _paint_tiles(pixels, with_last, width, height, zoom)
        canvases, previous = painted[1:], painted[:-1]
    return canvases.lerp(previous, layout.blend[:count, None, None, None]).permute(0, 3, 1, 2)


def _paint_tiles(pixels: Tensor, layout: Layout, width: int, height: int, zoom: int) -> Tensor:
    device = pixels.device
    x = (torch.arange(width * zoom, device=device)[None, None, :, None] + 0.5) / zoom
    y = (torch.arange(height * zoom, device=device)[None, :, None, None] + 0.5) / zoom
    split_x, split_y = layout.split[:, None, None].split(1, -1)
    tile = ((x >= split_x).long() + 2 * (y >= split_y).long())[..., 0]  # [B, H, W]
    canvas = torch.arange(len(tile), device=device)[:, None, None]

    left, top, scale_x, scale_y, columns, rows, turned = layout.placement[canvas, tile].split(1, -1)
    x, y = (x - left) / scale_x, (y - top) / scale_y
    u, v = torch.where(turned > 0, y, x), torch.where(turned > 0, x, y)  # in the stored image
    inside = (u >= 0) & (u <= columns) & (v >= 0) & (v <= rows)

    start = layout.slots[canvas, tile][..., None] * pixels.shape[1] + torch.arange(2, -1, -1, device=device)  # BGR
    u, v = u - 0.5, v - 0.5
    corners = []
    for column in (u.floor(), u.floor() + 1):
        for row in (v.floor(), v.floor() + 1):
            at = row.clamp(min=0).minimum(rows - 1).long() * columns.long()
            at = at + column.clamp(min=0).minimum(columns - 1).long()
            corners.append(pixels.view(-1)[start + 3 * at] * ((1 - (u - column).abs()) * (1 - (v - row).abs()) / 255))
    rgb = corners[0] + corners[1] + corners[2] + corners[3]

    gains, saturation, gamma = layout.colour[canvas, tile].split((3, 1, 1), -1)
    grey = rgb.mean(-1, keepdim=True)
    return torch.where(inside, ((grey + (rgb - grey) * saturation) * gains).clamp(1e-4, 1) ** gamma, PADDING / 255)
