"""From a planned batch to the loss terms: paint the canvases, run the network, compare."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from vrf_perception.networks.optimize import optimize
from vrf_perception.networks.vrf_detr import VRFDETR
from vrf_perception.training.batch import Batch, paint
from vrf_perception.training.denoising import Denoiser
from vrf_perception.training.distillation import DistillationLoss, Teacher, pyramid_width
from vrf_perception.training.losses import Terms, detr_losses, yolo_losses
from vrf_perception.training.recipe import Recipe


class Objective(nn.Module):
    """Holds all that is trained: the network, and the helpers that only training needs."""

    def __init__(
        self, network: nn.Module, classes: int, recipe: Recipe, dtype: torch.dtype, teacher: Teacher | None = None
    ) -> None:
        super().__init__()
        self.network: Any = network if dtype == torch.float32 else optimize(network, "training")
        self.recipe, self.dtype, self.teacher = recipe, dtype, teacher
        self.is_detr = isinstance(network, VRFDETR)
        self.denoiser = Denoiser(classes) if self.is_detr and recipe.denoising_pairs else None
        self.imitation = DistillationLoss(pyramid_width(network), pyramid_width(teacher.network)) if teacher else None
        self.run_stages_through(lambda stage: stage)

    def run_stages_through(self, wrap: Callable[[Any], Any]) -> None:
        """Each stage is compiled apart, so that a new class list or loss setting reuses the others' cached kernels."""
        self._paint, self._predict = wrap(paint), wrap(self.predict)
        self._losses = wrap(detr_losses if self.is_detr else yolo_losses)
        self._teacher_features = wrap(self.teacher.features) if self.teacher else None

    def forward(self, pixels: Tensor, batch: Batch) -> Terms:
        recipe = self.recipe
        canvases = self._paint(pixels, batch.layout, *recipe.canvas_size)
        teacher_features = None
        if self._teacher_features:
            count = math.ceil(recipe.teacher_share * len(canvases))
            enlarged = self._paint(pixels, batch.layout, *recipe.canvas_size, recipe.teacher_zoom, count)
            with self._mixed_precision(pixels.device):
                teacher_features = self._teacher_features(enlarged)
        with self._mixed_precision(pixels.device):
            outputs = self._predict(canvases, batch, teacher_features)
        terms = self._losses(outputs, batch.targets, recipe)
        return terms | {"distillation": recipe.teacher_gain * outputs["imitation"]} if self.teacher else terms

    def predict(self, canvases: Tensor, batch: Batch, teacher_features: list[Tensor] | None) -> Terms:
        levels = self.network.pyramid(canvases)
        if self.is_detr:
            extra = None if self.denoiser is None else self.denoiser(batch.targets, batch.noise)
            outputs = self.network.decoder(levels, batch.origin, extra)
        else:
            outputs = self.network.predict(levels)
        if self.imitation is not None:
            outputs["imitation"] = self.imitation(levels, teacher_features)
        return outputs

    def _mixed_precision(self, device: torch.device) -> contextlib.AbstractContextManager[Any]:
        if self.dtype == torch.float32:
            return contextlib.nullcontext()
        return torch.autocast(device.type, self.dtype, cache_enabled=False)  # a CUDA graph cannot hold the cache
