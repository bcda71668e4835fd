"""A small fine-tune's result: the starting checkpoint, moved only a part of the way to the trained network.

A few pictures pull every weight towards themselves, and the network forgets the rest of the world. A point between the
two sets of weights keeps most of what each knows (Wortsman et al., "Robust fine-tuning of zero-shot models", 2022).
"""

from dataclasses import replace

from vrf_perception.class_names import find_classes
from vrf_perception.errors import ConfigError
from vrf_perception.networks.checkpoint import Checkpoint
from vrf_perception.training.optimizer import CLASS_LAYERS
from vrf_perception.training.start import Start

SMALL_RUN_IMAGES = 200  # a fine-tune on fewer is blended by default
SMALL_RUN_BLEND = 0.5  # docs/training.md has the measurement


def choose_blend(asked: float | None, start: Start, images: int) -> float:
    """The share of the way that the result goes. 1 is the trained network as it is."""
    same_network = start.source is not None and start.source.architecture == start.architecture
    possible = same_network and not start.new_classes
    if asked is None:
        return SMALL_RUN_BLEND if possible and images < SMALL_RUN_IMAGES else 1.0
    if asked < 1 and not possible:
        raise ConfigError(
            "a blend under 1 needs a starting checkpoint with the same network and all the data's classes"
        )
    return asked


def blended(source: Checkpoint, trained: Checkpoint, share: float) -> Checkpoint:
    """It has all of `source`'s classes, and its threshold. The rows of classes that were not trained stay the same."""
    trained_rows = find_classes(trained.class_names, source.class_names)
    tensors = source.network().state_dict()
    for name, tensor in tensors.items():
        if any(layer in name for layer in CLASS_LAYERS):
            tensor[trained_rows] = tensor[trained_rows].lerp(trained.tensors[name], share)
        elif tensor.is_floating_point():
            tensor.lerp_(trained.tensors[name], share)
    training = trained.training | {"blend": share}
    return replace(source, tensors=tensors, training=training, int8_ranges={})
