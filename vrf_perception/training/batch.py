"""The batch that the host plans for one step, and how the device paints its canvases. All shapes are fixed."""

from typing import NamedTuple

import torch
from torch import Tensor

from vrf_perception.inference.letterbox import PADDING
from vrf_perception.networks.grid import STRIDES


class MosaicLayout(NamedTuple):
    """How to paint B canvases of four tiles each, in reading order."""

    slots: Tensor  # [B, 4] rows of the image cache
    split: Tensor  # [B, 2] the point where the tiles meet
    placement: Tensor  # [B, 4, 7] origin x, y; scale x, y; the stored width, height; whether x and y are swapped
    colour: Tensor  # [B, 4, 5] gains of red, green and blue; saturation; gamma
    blend: Tensor  # [B] the share of the previous canvas that is mixed in


class BatchTargets(NamedTuple):
    """The ground truth of B canvases, each padded to G objects. Objects come in random order, then the padding."""

    boxes: Tensor  # [B, G, 4] in pixels of the canvas
    labels: Tensor  # [B, G]
    valid: Tensor  # [B, G]
    ignored: Tensor  # [B, H / 8, W / 8] cells that add no background loss

    @property
    def canvas(self) -> tuple[int, int]:
        """Width and height."""
        return self.ignored.shape[2] * STRIDES[0], self.ignored.shape[1] * STRIDES[0]


class Batch(NamedTuple):
    layout: MosaicLayout
    targets: BatchTargets
    origin: Tensor  # [B, 1, 2] where VRF-DETR's positional encoding starts
    noise: Tensor  # [B, denoising queries, 6] in 0..1

    def tensors(self) -> list[Tensor]:
        return [*self.layout, *self.targets, self.origin, self.noise]

    def copied_to(self, device: torch.device) -> "Batch":
        layout, targets, rest = ([x.to(device, copy=True) for x in part] for part in (*self[:2], self[2:]))
        return Batch(MosaicLayout(*layout), BatchTargets(*targets), *rest)


def paint(
    pixels: Tensor, layout: MosaicLayout, width: int, height: int, zoom: int = 1, count: int | None = None
) -> Tensor:
    """The first `count` canvases as RGB in 0..1, [B, 3, zoom * height, zoom * width], channels last."""
    if count is None or count == len(layout.slots):
        canvases = _paint_tiles(pixels, layout, width, height, zoom)
        previous = canvases.roll(1, 0)
    else:
        with_last = MosaicLayout(*(torch.cat((part[-1:], part[:count])) for part in layout))
        painted = _paint_tiles(pixels, with_last, width, height, zoom)
        canvases, previous = painted[1:], painted[:-1]
    return canvases.lerp(previous, layout.blend[:count, None, None, None]).permute(0, 3, 1, 2)


def _paint_tiles(pixels: Tensor, layout: MosaicLayout, width: int, height: int, zoom: int) -> Tensor:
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
