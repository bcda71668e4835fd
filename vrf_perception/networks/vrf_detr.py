"""VRF-DETR (the paper's section 3.1): a GMSC backbone, an MSRF² encoder, a CGF neck and a deformable decoder."""

from collections.abc import Collection, Sequence

from torch import Tensor, nn

from vrf_perception.networks.blocks import Bottleneck, C2f, Conv
from vrf_perception.networks.decoder import Decoder, ExtraQueries
from vrf_perception.networks.encoder import EncoderLayer, SelfAttention
from vrf_perception.networks.fusion import Fusion
from vrf_perception.networks.gmsc import GMSC
from vrf_perception.networks.grid import upsample
from vrf_perception.networks.msrf import MSRF

WIDTH = 256


class VRFDETR(nn.Module):
    PARTS = ("msrf", "gmsc", "gmsc_msrf", "gmsc_agconv", "cgf")  # table 8; "msrf" is the encoder's
    DILATIONS = (3, 5, 7)  # table 2

    def __init__(
        self,
        classes: int,
        without: Collection[str] = (),
        dilations: Sequence[int] = DILATIONS,
        offset_limit: float | None = None,
    ) -> None:
        super().__init__()

        def block(channels: int) -> nn.Module:
            if "gmsc" in without:
                return Bottleneck(channels, residual=True)
            return GMSC(channels, dilations, "gmsc_msrf" not in without, "gmsc_agconv" not in without)

        self.stem = nn.Sequential(Conv(3, 64, 3, 2), Conv(64, 128, 3, 2), C2f(128, 128, 1, block))
        self.stage3 = nn.Sequential(Conv(128, 256, 3, 2), C2f(256, 256, 1, block))
        self.stage4 = nn.Sequential(Conv(256, 384, 3, 2), C2f(384, 384, 1, block))
        self.stage5 = nn.Sequential(Conv(384, 384, 3, 2), C2f(384, 384, 3, block))
        self.project3, self.project4, self.project5 = (Conv(c, WIDTH, act=False) for c in (256, 384, 384))
        self.encoder = EncoderLayer(WIDTH, SelfAttention(WIDTH) if "msrf" in without else MSRF(WIDTH, dilations))
        self.lateral5, self.lateral4 = Conv(WIDTH, WIDTH), Conv(WIDTH, WIDTH)
        self.top_down4, self.top_down3, self.bottom_up4, self.bottom_up5 = (
            Fusion(WIDTH, "cgf" not in without) for _ in range(4)
        )
        self.down3, self.down4 = Conv(WIDTH, WIDTH, 3, 2), Conv(WIDTH, WIDTH, 3, 2)
        self.decoder = Decoder(WIDTH, classes, offset_limit)

    def pyramid(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """P3, P4 and P5."""
        c3 = self.stage3(self.stem(image))
        c4 = self.stage4(c3)
        t5 = self.lateral5(self.encoder(self.project5(self.stage5(c4))))
        t4 = self.lateral4(self.top_down4(upsample(t5), self.project4(c4)))
        p3 = self.top_down3(upsample(t4), self.project3(c3))
        p4 = self.bottom_up4(self.down3(p3), t4)
        p5 = self.bottom_up5(self.down4(p4), t5)
        return p3, p4, p5

    def forward(
        self, image: Tensor, origin: Tensor | float = 0.0, extra: ExtraQueries | None = None
    ) -> dict[str, Tensor]:
        """`origin` [B, 1, 2] shifts the position code; training draws it at random, so that any size works."""
        return self.decoder(self.pyramid(image), origin, extra)
