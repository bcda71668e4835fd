"""Muon, AdamW and SGD on one flat gradient, in a few kernels, with a learning rate that lives on the device."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from vrf_perception.networks.blocks import Conv
from vrf_perception.training.machine import has_bf16
from vrf_perception.training.recipe import Recipe

GRADIENT_LIMIT = 10.0  # the norm to which the whole gradient is clipped
SECOND_MOMENTUM = 0.99  # AdamW's beta2
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)  # Muon's published coefficients
NARROWEST_MATRIX = 16  # a matrix with fewer rows or columns goes to AdamW
SAMPLING_LAYERS = ("offsets", "cross.weights")  # deformable attention; diverges at the full rate
CLASS_LAYERS = ("class_out", "proposal_class", "dense_class")
NEW_CLASS_RATE = 8.0  # multiple of the base rate for class layers with new classes, which must change the most


class Rule(NamedTuple):
    """How a group of parameters is updated. `shape` is Muon's view of each, as a matrix."""

    method: str
    rate: float = 1.0
    weight_decay: float = 0.0
    shape: tuple[int, int] = (0, 0)


def rule_for(name: str, parameter: Tensor, normalised: bool, recipe: Recipe, new_classes: bool) -> Rule:
    """Muon takes the hidden matrices, faster where a batch norm follows, and leaves the rest to AdamW."""
    if recipe.optimizer != "muon":
        return Rule(recipe.optimizer, weight_decay=recipe.decay * (parameter.dim() > 1))
    shape = (len(parameter), parameter[0].numel())
    if any(part in name for part in SAMPLING_LAYERS):
        return Rule("adamw", 0.1, recipe.decay / 8)
    if any(part in name for part in CLASS_LAYERS):
        return Rule("adamw", NEW_CLASS_RATE if new_classes else 2 / 3, recipe.decay / 8)
    if min(shape) < NARROWEST_MATRIX or any(part in name for part in ("head.box_out", "denoiser")):
        return Rule("adamw", 2 / 3, recipe.decay / 8)
    return Rule("muon", 1.0 if normalised else 0.4, recipe.decay, shape)


def channels_last(tensor: Tensor) -> Tensor:
    """A view whose axes are in the order in which a parameter lies in memory."""
    return tensor.permute(0, 2, 3, 1) if tensor.dim() == 4 else tensor


def orthogonalised(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """[N, rows, columns] with every singular value brought near 1."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-9)).to(dtype)
    x = x.mT if tall else x
    a, b, c = NEWTON_SCHULZ
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return (x.mT if tall else x).float()


class Optimizer:
    """Updates the trainable parameters of a module, which must be in channels-last memory.

    Attributes:
        parameters: in the order in which `step` expects their gradients.
        state: the step count, momentum and variances, by name.
    """

    def __init__(self, module: nn.Module, recipe: Recipe, new_classes: bool = False) -> None:
        normalised = {block.conv.weight for block in module.modules() if isinstance(block, Conv)}
        groups: dict[Rule, list[nn.Parameter]] = defaultdict(list)
        for name, parameter in module.named_parameters():
            if parameter.requires_grad:
                groups[rule_for(name, parameter, parameter in normalised, recipe, new_classes)].append(parameter)
        self.parameters = [parameter for group in groups.values() for parameter in group]
        self._weights = [channels_last(parameter.detach()).view(-1) for parameter in self.parameters]
        self._sizes = {rule: sum(parameter.numel() for parameter in group) for rule, group in groups.items()}
        self._momentum = recipe.momentum
        self._dtype = torch.bfloat16 if has_bf16(self._weights[0].device) else torch.float32
        zeros = self._weights[0].new_zeros
        self.state = {"steps": zeros(()), "momentum": zeros(sum(self._sizes.values()))}
        for index, (rule, size) in enumerate(self._sizes.items()):
            if rule.method == "adamw":
                self.state[f"variance.{index}"] = zeros(size)

    @staticmethod
    def flatten(gradients: Sequence[Tensor]) -> Tensor:
        return torch.cat([channels_last(gradient).flatten() for gradient in gradients])

    @torch.no_grad()
    def step(self, gradient: Tensor, rate: Tensor) -> None:
        """Overwrites `gradient`."""
        gradient.mul_((GRADIENT_LIMIT / (gradient.norm() + 1e-6)).clamp(max=1))
        self.state["steps"].add_(1)
        parts = (
            x.split(list(self._sizes.values())) for x in (gradient, self.state["momentum"], torch.cat(self._weights))
        )
        for index, (rule, own, momentum, weights) in enumerate(zip(self._sizes, *parts, strict=True)):
            torch.mul(self._update(index, rule, own, momentum, weights), rate * rule.rate, out=own)
        torch._foreach_sub_(self._weights, gradient.split([len(weight) for weight in self._weights]))

    def _update(self, index: int, rule: Rule, gradient: Tensor, momentum: Tensor, weights: Tensor) -> Tensor:
        beta = self._momentum
        if rule.method == "sgd":  # with Nesterov's momentum, through which the decay passes too
            momentum.mul_(beta).add_(gradient.add_(weights, alpha=rule.weight_decay))
            return gradient.add_(momentum, alpha=beta)
        momentum.lerp_(gradient, 1 - beta)
        if rule.method == "adamw":
            steps = self.state["steps"]
            variance = self.state[f"variance.{index}"].lerp_(gradient.square(), 1 - SECOND_MOMENTUM)
            spread = (variance / (1 - torch.pow(SECOND_MOMENTUM, steps))).sqrt() + 1e-8
            direction = momentum / (1 - torch.pow(beta, steps)) / spread
        else:
            matrices = orthogonalised(gradient.lerp_(momentum, beta).view(-1, *rule.shape), self._dtype)
            direction = matrices.flatten().mul_(0.2 * max(rule.shape) ** 0.5)  # about as large as AdamW's
        return direction.add_(weights, alpha=rule.weight_decay)
