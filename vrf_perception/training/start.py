"""The network that a run starts from: random, or a checkpoint fitted to the run's classes and switches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from vrf_perception import settings
from vrf_perception.class_names import find_classes
from vrf_perception.errors import ConfigError
from vrf_perception.networks.architecture import Architecture
from vrf_perception.networks.checkpoint import Checkpoint, find_checkpoint, shipped_weights
from vrf_perception.networks.decoder import Decoder, DecoderLayer
from vrf_perception.training.recipe import Recipe

UNCALIBRATED_THRESHOLD = 0.25  # of a network from scratch, until its first validation
OFFSET_LIMIT = 8.0  # bound of the decoder's sampling offsets; 4 reaches the edge of the box
NORM_MOMENTUM = 0.05  # statistics of a new camera or scene settle within a short run


@dataclass(frozen=True)
class Start:
    """`source` is the checkpoint and `origin` describes it. Both are None for random weights."""

    architecture: Architecture
    network: nn.Module
    threshold: float = UNCALIBRATED_THRESHOLD
    origin: dict[str, Any] | None = None
    new_classes: tuple[str, ...] = ()
    source: Checkpoint | None = None


def starting_point(recipe: Recipe, class_names: Sequence[str]) -> Start:
    """The network in training mode. Draws on torch's random numbers."""
    model = recipe.model or settings.DEFAULT_MODEL
    if recipe.scratch or not (recipe.weights or _ships_with_weights(model)):
        architecture = _switched(Architecture(model), recipe, bound=True)
        start = Start(architecture, architecture.build(len(class_names)))
    else:
        checkpoint, path = find_checkpoint(recipe.model, recipe.weights)
        origin = {"file": path.name, "digest": checkpoint.digest(), "training": checkpoint.training}
        rows = _known_rows(checkpoint.class_names, class_names)
        new = tuple(name for row, name in enumerate(class_names) if row not in rows)
        architecture = _switched(checkpoint.architecture, recipe, bound=bool(new))
        network = _adapted(checkpoint, architecture, len(class_names), rows)
        start = Start(architecture, network, checkpoint.threshold, origin, new, checkpoint)
    for module in start.network.train().modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = NORM_MOMENTUM
    _freeze(start.network, recipe.freeze)
    return start


@torch.no_grad()
def _adapted(checkpoint: Checkpoint, architecture: Architecture, classes: int, rows: dict[int, int]) -> nn.Module:
    """A network with every tensor of the checkpoint that still fits, and the rows of the classes that it knows."""
    stored = checkpoint.network().state_dict()
    network = architecture.build(classes)
    tensors = network.state_dict()
    with torch.device("meta"):
        wider = architecture.build(classes + 1).state_dict()

    # An unbounded decoder's offsets and positional encoding have usually grown so large that bounds would saturate.
    restart = checkpoint.architecture.offset_limit is None and architecture.offset_limit is not None
    dropped = ("decoder.layers.", "decoder.position.") if restart else ()
    for name, tensor in tensors.items():
        if name not in stored or name.startswith(dropped):
            continue
        if tensor.shape != wider[name].shape:
            _copy_rows(tensor, stored[name], rows)
        elif tensor.shape == stored[name].shape:
            tensor.copy_(stored[name])
    if restart:
        decoder = network.get_submodule("decoder")
        assert isinstance(decoder, Decoder)
        _pass_proposals_through(decoder)
    return network


def _copy_rows(target: Tensor, source: Tensor, rows: dict[int, int]) -> None:
    """A new class starts as the average of the known ones, which already tells objects from the ground."""
    target.copy_(source.mean(0, keepdim=True) + (target if target.dim() > 1 else 0))  # the noise tells new ones apart
    for row, source_row in rows.items():
        target[row] = source[source_row]


def _pass_proposals_through(decoder: Decoder) -> None:
    """Makes fresh layers repeat the proposals, so that a restarted decoder begins where they stand."""
    for layer in decoder.layers:
        assert isinstance(layer, DecoderLayer)
        for branch in (layer.out, layer.cross.out, layer.ffn[-1]):
            for parameter in branch.parameters():
                parameter.zero_()
        layer.class_out.load_state_dict(decoder.proposal_class.state_dict())


def _known_rows(old: Sequence[str], new: Sequence[str]) -> dict[int, int]:
    """For each new class that has a namesake, its row and the namesake's."""
    return {row: old_row for row, old_row in enumerate(find_classes(new, old)) if old_row >= 0}


def _ships_with_weights(model: str) -> bool:
    try:
        return shipped_weights(model).is_file()
    except ConfigError:
        return False


def _switched(base: Architecture, recipe: Recipe, bound: bool) -> Architecture:
    """Bounding restarts a decoder: it then learns new classes sooner, but needs a long run to regain the old ones."""
    return replace(
        base,
        without=base.without if recipe.without is None else recipe.without,
        dilations=recipe.dilations or base.dilations,
        offset_limit=recipe.offset_limit or base.offset_limit or (OFFSET_LIMIT if bound and base.is_detr else None),
    )


def _freeze(network: nn.Module, names: Sequence[str]) -> None:
    parts = dict(network.named_children())
    for name in names:
        part = parts[settings.choose("part to freeze", name, list(parts))].requires_grad_(False)
        for module in part.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.eval()
    if not any(parameter.requires_grad for parameter in network.parameters()):
        raise ConfigError("every part is frozen, which leaves nothing to train")
