"""Feature distillation from a teacher that sees the same canvases at a higher resolution.

Feature maps are compared by their correlation, so the teacher may be any of the models, with any classes.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vrf_perception import settings
from vrf_perception.networks.checkpoint import Checkpoint, find_checkpoint
from vrf_perception.networks.grid import tokens
from vrf_perception.networks.optimize import optimize


def find_teacher(name: str) -> Checkpoint:
    """A model's shipped weights, or a checkpoint file."""
    shipped = name.lower().replace("-", "_") in settings.MODELS
    return (find_checkpoint(name, None) if shipped else find_checkpoint(None, name))[0]


def pyramid_width(network: Any) -> int:
    return int(network.down4.conv.in_channels)


class Teacher:
    """Not a module, so that its weights are neither trained nor saved."""

    def __init__(self, checkpoint: Checkpoint, zoom: int, device: torch.device) -> None:
        network = optimize(checkpoint.network(), "cuda_compiled" if device.type == "cuda" else "folded")
        self.network: Any = network.to(device).to(memory_format=torch.channels_last)
        self.zoom = zoom

    def features(self, canvases: Tensor) -> list[Tensor]:
        """Its three levels, pooled to the student's cells and standardised: [B, cells, channels] each."""
        with torch.no_grad():  # torch 2.3 cannot compile a method that has this as a decorator
            levels = self.network.pyramid(canvases)
            return [_standardised(tokens(F.avg_pool2d(level, self.zoom))) for level in levels]


class DistillationLoss(nn.Module):
    """One minus the correlation of each of the teacher's channels with a linear projection of the student's."""

    def __init__(self, student_width: int, teacher_width: int) -> None:
        super().__init__()
        self.readers = nn.ModuleList(nn.Linear(student_width, teacher_width, bias=False) for _ in range(3))

    def forward(self, levels: Sequence[Tensor], teacher_features: Sequence[Tensor]) -> Tensor:
        correlations = [
            (_standardised(read(tokens(level[: len(wanted)]))) * wanted).mean()
            for read, level, wanted in zip(self.readers, levels, teacher_features, strict=True)
        ]
        return 1 - torch.stack(correlations).mean()


def _standardised(x: Tensor) -> Tensor:
    variance, mean = torch.var_mean(x.float(), (0, 1), correction=0)
    return (x - mean) * (variance + 1e-6).rsqrt()
