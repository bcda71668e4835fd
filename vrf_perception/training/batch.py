"""What the host sends the device for one step. Every shape is the same at every step."""

from typing import NamedTuple

import torch
from torch import Tensor

from vrf_perception.networks.grid import STRIDES


class Layout(NamedTuple):
    """How to paint B canvases of four tiles each, in reading order."""

    slots: Tensor  # [B, 4] rows of the bank
    split: Tensor  # [B, 2] the point where the tiles meet
    placement: Tensor  # [B, 4, 7] origin x, y; scale x, y; the stored width, height; whether x and y are swapped
    colour: Tensor  # [B, 4, 5] gains of red, green and blue; saturation; gamma
    blend: Tensor  # [B] the share of the previous canvas that is mixed in


class Targets(NamedTuple):
    """Objects in random order, then padding."""

    boxes: Tensor  # [B, G, 4] in pixels of the canvas
    labels: Tensor  # [B, G]
    valid: Tensor  # [B, G]
    ignored: Tensor  # [B, H / 8, W / 8] cells that are not to be taught as background

    @property
    def canvas(self) -> tuple[int, int]:
        """Width and height."""
        return self.ignored.shape[2] * STRIDES[0], self.ignored.shape[1] * STRIDES[0]


class Batch(NamedTuple):
    layout: Layout
    targets: Targets
    origin: Tensor  # [B, 1, 2] where VRF-DETR's position code starts
    noise: Tensor  # [B, denoising queries, 6] in 0..1

    def tensors(self) -> list[Tensor]:
        return [*self.layout, *self.targets, self.origin, self.noise]

    def copied_to(self, device: torch.device) -> "Batch":
        layout, targets, rest = ([x.to(device, copy=True) for x in part] for part in (*self[:2], self[2:]))
        return Batch(Layout(*layout), Targets(*targets), *rest)
