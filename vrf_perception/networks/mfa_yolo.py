"""MFA-YOLO (the paper's fig. 3): an LFM backbone ending in PSAP, a two-way pyramid, and DDH."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor, nn

from vrf_perception.networks.blocks import Bottleneck, C2f, Conv
from vrf_perception.networks.ddh import BINS, DDH, PlainHead, decode_bins
from vrf_perception.networks.grid import anchors, upsample
from vrf_perception.networks.lfm import LFM
from vrf_perception.networks.psap import PSAP, SPPF

SCALES = {"n": ((16, 32, 64, 128, 256), 1), "s": ((32, 64, 128, 256, 512), 1), "m": ((48, 96, 192, 384, 576), 2)}


class MFAYOLO(nn.Module):
    PARTS = ("lfm", "psap", "ddh")  # table 3
    DILATIONS = (1, 3, 5)  # table 4

    def __init__(
        self, scale: str, classes: int, without: Collection[str] = (), dilations: Sequence[int] = DILATIONS
    ) -> None:
        super().__init__()
        (c1, c2, c3, c4, c5), depth = SCALES[scale]

        def mapping(cin: int, cout: int, stride: int = 1) -> nn.Module:
            return Conv(cin, cout, 3, stride) if "lfm" in without else LFM(cin, cout, stride)

        def block(channels: int) -> nn.Module:
            return Bottleneck(channels, mapping(channels, channels), residual=True)

        pyramid = SPPF(c5) if "psap" in without else PSAP(c5, dilations)
        self.stem = nn.Sequential(Conv(3, c1, 3, 2), Conv(c1, c2, 3, 2), C2f(c2, c2, depth, block))
        self.stage3 = nn.Sequential(mapping(c2, c3, 2), C2f(c3, c3, 2 * depth, block))
        self.stage4 = nn.Sequential(mapping(c3, c4, 2), C2f(c4, c4, 2 * depth, block))
        self.stage5 = nn.Sequential(mapping(c4, c5, 2), C2f(c5, c5, depth, block), pyramid)
        self.top_down4 = C2f(c5 + c4, c4, depth, Bottleneck)
        self.top_down3 = C2f(c4 + c3, c4, depth, Bottleneck)
        self.down3, self.bottom_up4 = Conv(c4, c3, 3, 2), C2f(c3 + c4, c4, depth, Bottleneck)
        self.down4, self.bottom_up5 = Conv(c4, c4, 3, 2), C2f(c4 + c5, c4, depth, Bottleneck)
        self.head = PlainHead(c4, classes) if "ddh" in without else DDH(c4, classes)

    def pyramid(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """P3, P4 and P5."""
        c3 = self.stage3(self.stem(image))
        c4 = self.stage4(c3)
        c5 = self.stage5(c4)
        t4 = self.top_down4(torch.cat((upsample(c5), c4), 1))
        p3 = self.top_down3(torch.cat((upsample(t4), c3), 1))
        p4 = self.bottom_up4(torch.cat((self.down3(p3), t4), 1))
        p5 = self.bottom_up5(torch.cat((self.down4(p4), c5), 1))
        return p3, p4, p5

    def predict(self, levels: Sequence[Tensor]) -> dict[str, Tensor]:
        """Besides `logits` and `boxes`, one row a cell, returns `bins` [B, A, 4, BINS]."""
        logits, bins = self.head(levels)
        bins = bins.float().reshape(bins.shape[0], -1, 4, BINS)
        boxes = decode_bins(bins, *anchors([x.shape[-2:] for x in levels], bins.device))
        return {"logits": logits.float(), "boxes": boxes, "bins": bins}

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        return self.predict(self.pyramid(image))
