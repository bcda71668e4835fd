"""Measures the ranges of a network's activations on sample pictures, from which INT8 takes its scales."""

import dataclasses
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from vrf_perception.errors import ConfigError, DataError, InferenceError, out_of_memory_as_error
from vrf_perception.inference.layout import plan
from vrf_perception.inference.letterbox import letterbox_on_host
from vrf_perception.inference.scorer import Scorer, with_bgr_input
from vrf_perception.media.sources import FrameSource
from vrf_perception.networks.checkpoint import Checkpoint, Int8Range
from vrf_perception.networks.optimize import optimize

PICTURES = 64  # more hardly move the ranges
RESOLUTIONS = (640, 960)  # pixels, taken in turn, so that the ranges hold for objects of several sizes
COVERED = 0.75  # of the pictures fit a range whole; clipping the others' few peaks costs less than coarser steps
NARROWEST_LINEAR = 256  # channels, in and out; narrower linear layers give scores and offsets, and take little time
Item = TypeVar("Item")


def _worth_quantizing(function: Callable[..., Any], args: Any) -> bool:
    if function is F.linear:
        return min(args[1].shape) >= NARROWEST_LINEAR
    return function is F.conv2d and args[1].shape[1] >= 3  # which leaves out the depthwise ones


class _RangeRecorder(torch.overrides.TorchFunctionMode):
    """Sees every layer, also those that share a weight or are no module."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.layers = {id(weight): name.removesuffix(".weight") for name, weight in network.named_parameters()}
        self.uses = Counter[str]()  # in the current picture
        self.extremes: dict[tuple[str, int], list[list[float]]] = defaultdict(list)  # by layer and use

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if _worth_quantizing(function, args):
            layer = self.layers[id(args[1])]
            extremes = [float(value) for x in (args[0], result) for value in (x.amin(), x.amax())]
            self.extremes[layer, self.uses[layer]].append(extremes)
            self.uses[layer] += 1
        return result


def evenly_spread(items: Sequence[Item]) -> list[Item]:
    """At most `PICTURES` of the items."""
    count = min(PICTURES, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def sample_pictures(path: Path) -> Iterator[np.ndarray]:
    """At most `PICTURES`, evenly spread over a folder or a video."""
    source, step = FrameSource(path), 1
    if source.is_video:
        step = max(1, (source.count or 0) // PICTURES)
    else:
        source.images = evenly_spread(source.images)
    return (frame.bgr for frame in itertools.islice(source, 0, step * PICTURES, step))


@out_of_memory_as_error("lower --resolution")
@torch.no_grad()
def calibrate(
    checkpoint: Checkpoint,
    pictures: Iterable[np.ndarray],
    resolutions: Sequence[int] = RESOLUTIONS,
    device: torch.device | str = "cpu",
) -> Checkpoint:
    """The checkpoint with `int8_ranges` from BGR pictures, which should be like those that it will see."""
    network = optimize(with_bgr_input(checkpoint.network()), "onnx")
    scorer = Scorer(network, torch.float32).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    recorder = _RangeRecorder(network)
    for index, bgr in enumerate(pictures):
        canvas = letterbox_on_host(bgr, plan(bgr.shape[:2], resolutions[index % len(resolutions)]))[0]
        recorder.uses.clear()
        with recorder:
            scorer(torch.from_numpy(canvas)[None].to(device))
    if not recorder.extremes:
        raise DataError("there is no picture to calibrate on")
    ranges: dict[str, list[Int8Range]] = defaultdict(list)
    for (layer, _), extremes in recorder.extremes.items():
        if not np.isfinite(extremes).all():
            raise InferenceError(f"the network's output is not finite, from {layer} on")
        outwards = np.array([-1, 1, -1, 1])
        bounds = np.quantile(np.maximum(extremes * outwards, 0), COVERED, 0) * outwards
        ranges[layer].append(Int8Range(*(float(f"{bound:.4g}") for bound in bounds)))
    first = next(iter(ranges.values()))
    first[0] = first[0]._replace(input_high=1.0)  # its input is the picture, which is exact in 255 steps
    return dataclasses.replace(checkpoint, int8_ranges=dict(ranges))


def require_ranges(checkpoint: Checkpoint) -> None:
    if not checkpoint.int8_ranges:
        raise ConfigError(
            "these weights are not calibrated for int8: run `vrf calibrate PICTURES --weights FILE -o NEW_FILE`"
        )
