"""Modulated deformable convolution (DCNv2) from standard operators."""

import torch.nn.functional as F
from torch import Tensor, nn

from vrf_perception.networks.grid import cell_centres, feature_map, sample, tokens


def tap_positions(field: Tensor) -> tuple[Tensor, Tensor]:
    """Each tap's x, y [B, HW, 9, 2] and weight [B, HW, 9], from [B, 27, H, W]: nine (dx, dy), then nine logits."""
    batch, _, height, width = field.shape
    taps = cell_centres(height, width, field.device)[:, None] + (cell_centres(3, 3, field.device) - 1.5)
    field = tokens(field).float()
    return taps + field[..., :18].reshape(batch, -1, 9, 2), field[..., 18:].sigmoid()


class DeformableConv(nn.Module):
    """A 3x3 convolution whose taps are moved and weighted by a given field (MFA-YOLO eq. 10).

    Column t * channels + c of `weight` is tap t, row by row, of channel c.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Linear(9 * channels, channels, bias=False).weight

    def forward(self, x: Tensor, field: Tensor) -> Tensor:
        xy, mask = tap_positions(field)
        columns = sample(x, xy) * mask[..., None]  # [B, HW, 9, C]
        return feature_map(F.linear(columns.flatten(2).to(x.dtype), self.weight), x.shape[2], x.shape[3])
