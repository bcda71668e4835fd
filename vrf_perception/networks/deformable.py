"""Modulated deformable convolution (DCNv2) from standard operators."""

import torch.nn.functional as F
from torch import Tensor, nn

from vrf_perception.networks.grid import cell_centres, feature_map, sample, tokens


class DeformableConv(nn.Module):
    """A 3x3 convolution whose taps are moved and weighted by a given field (MFA-YOLO eq. 10).

    Column t * channels + c of `weight` is tap t, row by row, of channel c.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Linear(9 * channels, channels, bias=False).weight

    def forward(self, x: Tensor, field: Tensor) -> Tensor:
        """`field` is [B, 27, H, W]: nine (dx, dy), then nine mask logits."""
        batch, _, height, width = x.shape
        field = tokens(field).float()
        taps = cell_centres(height, width, x.device)[:, None] + (cell_centres(3, 3, x.device) - 1.5)  # [HW, 9, 2]
        columns = sample(x, taps + field[..., :18].reshape(batch, -1, 9, 2)) * field[..., 18:, None].sigmoid()
        return feature_map(F.linear(columns.flatten(2).to(x.dtype), self.weight), height, width)
