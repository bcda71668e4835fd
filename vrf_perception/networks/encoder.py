"""VRF-DETR's one encoder layer on P5 (section 3.2), and the self-attention that it replaces."""

import torch
from torch import Tensor, nn

from vrf_perception.networks.blocks import attend, mlp
from vrf_perception.networks.grid import cell_centres, feature_map, tokens


class EncoderLayer(nn.Module):
    """A post-norm transformer layer around `attention`, which maps [B, C, H, W] to the same."""

    def __init__(self, width: int, attention: nn.Module) -> None:
        super().__init__()
        self.msrf, self.msrf_norm = attention, nn.LayerNorm(width)
        self.ffn, self.ffn_norm = mlp(width, 1024, width, act=nn.GELU), nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        y = self.msrf_norm((x + self.msrf(x)).permute(0, 2, 3, 1))
        return self.ffn_norm(y + self.ffn(y)).permute(0, 3, 1, 2).to(x.dtype)


class SelfAttention(nn.Module):
    """The ablation's baseline (eq. 1): RT-DETR's attention within one scale, with a sine position code."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))

    def forward(self, x: Tensor) -> Tensor:
        _, channels, height, width = x.shape
        rates = torch.pow(1e-4, torch.arange(channels // 4, device=x.device) / (channels // 4))
        angle = (cell_centres(height, width, x.device)[..., None] * rates).flatten(1)
        x = tokens(x)
        placed = x + torch.cat((angle.sin(), angle.cos()), -1).to(x.dtype)
        return feature_map(self.out(attend(self.query(placed), self.key(placed), self.value(x))), height, width)
