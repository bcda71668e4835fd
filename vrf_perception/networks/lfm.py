"""Localized feature mapping (MFA-YOLO eq. 1-5)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vrf_perception.networks.blocks import Conv


class LFM(nn.Module):
    """A 3x3 convolution whose nine window positions are reweighted at every pixel.

    Channel c * 9 + m of the nine-fold maps is position m of channel c. The paper tiles the positions out and
    convolves with stride 3 (eq. 5), which equals the 1x1 `project`.
    """

    def __init__(self, cin: int, cout: int, stride: int = 1) -> None:
        super().__init__()
        self.features = Conv(cin, 9 * cin, 3, stride, groups=cin, act=False)
        self.position_weight = nn.Parameter(torch.empty(cin, 9).uniform_(-1, 1))
        self.project = Conv(9 * cin, cout)
        self.stride = stride

    def forward(self, x: Tensor) -> Tensor:
        features = F.relu(self.features(x))  # eq. 1: [B, 9C, H, W]
        mean = F.avg_pool2d(x, 3, self.stride, 1).permute(0, 2, 3, 1)  # [B, H, W, C]
        weights = (mean[..., None] * self.position_weight).softmax(-1)  # eq. 2-3: [B, H, W, C, 9]
        return self.project(features * weights.flatten(3).permute(0, 3, 1, 2).to(features.dtype))  # eq. 4-5
