"""What a network is built from: a model name and the switches of its paper's ablation tables."""

from dataclasses import dataclass

from torch import nn

from vrf_perception import settings
from vrf_perception.errors import ConfigError
from vrf_perception.networks.mfa_yolo import MFAYOLO
from vrf_perception.networks.vrf_detr import VRFDETR


@dataclass(frozen=True)
class Architecture:
    """A network's structure, as a checkpoint stores it.

    Attributes:
        model: one of `settings.MODELS`.
        without: the paper's modules to replace by its baseline's, from `VRFDETR.PARTS` or `MFAYOLO.PARTS`.
        dilations: the three rates of MSRF² or PSAP; None for the paper's best.
        offset_limit: VRF-DETR only; bounds the decoder's sampling offsets, of which 4 reach the edge of the box,
            and normalises its position code.
    """

    model: str
    without: tuple[str, ...] = ()
    dilations: tuple[int, ...] | None = None
    offset_limit: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "model", settings.choose("model", self.model, settings.MODELS))
        parts = VRFDETR.PARTS if self.is_detr else MFAYOLO.PARTS
        without = {settings.choose(f"part of {self.model}", part, parts) for part in self.without}
        object.__setattr__(self, "without", tuple(sorted(without)))
        if self.dilations is not None:
            if len(self.dilations) != 3:
                raise ConfigError(f"dilations must be three rates, not {self.dilations}")
            rates = tuple(settings.whole_within("a dilation", rate, (1, 32)) for rate in self.dilations)
            object.__setattr__(self, "dilations", rates)
        if self.offset_limit is not None:
            if not self.is_detr:
                raise ConfigError(f"offset_limit applies to vrf_detr, not to {self.model}")
            object.__setattr__(self, "offset_limit", settings.within("offset_limit", self.offset_limit, (1, 1024)))

    @property
    def is_detr(self) -> bool:
        return self.model == "vrf_detr"

    def build(self, classes: int) -> nn.Module:
        """The network, with random weights."""
        if self.is_detr:
            return VRFDETR(classes, self.without, self.dilations or VRFDETR.DILATIONS, self.offset_limit)
        scale = self.model.removeprefix("mfa_yolo_")
        return MFAYOLO(scale, classes, self.without, self.dilations or MFAYOLO.DILATIONS)
