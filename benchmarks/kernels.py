"""Counts the CUDA kernels and the memory traffic of the uncompiled graph, without a GPU.

    python benchmarks/kernels.py [--frame 1080p] [--resolution 960] [--operators]

The graph's work runs on meta tensors, which have shapes and no values. Each operator that is no view counts as one
kernel that reads its inputs and writes its outputs once, with the exceptions in `kernels_of`. Expect an error of 10%.
"""

import argparse
import itertools
from collections import Counter
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from vrf_perception.cli.options import frame_size
from vrf_perception.inference.backends.graph import whole_frame
from vrf_perception.inference.layout import plan
from vrf_perception.inference.scorer import fast_scorer
from vrf_perception.networks.checkpoint import find_checkpoint
from vrf_perception.networks.optimize import GRAPH_FORMS

META = torch.device("meta")
NO_KERNEL = ("_unsafe_view", "empty", "empty_like", "new_empty", "empty_strided")
GATHERS = ("embedding", "_embedding_bag_forward_only", "_embedding_bag")  # they read only the rows that they are given


def kernels_of(name: str, args: tuple[Any, ...]) -> int:
    if name == "convolution":  # cuDNN adds the bias apart, and needs a copy of a slice of the channels
        return 1 + (args[2] is not None) + (not args[0].is_contiguous(memory_format=torch.channels_last))
    if name == "topk":  # a radix selection in several blocks for a long row, then a sort
        return 10 if args[0].shape[-1] > 4096 else 2
    return {"native_group_norm": 5, "_embedding_bag_forward_only": 2, "_embedding_bag": 2}.get(name, 1)


class Tally(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.kernels, self.bytes = Counter[str](), 0

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = operator(*args, **(kwargs or {})), operator.overloadpacket.__name__
        if name in ("convolution", "avg_pool2d", "_adaptive_avg_pool2d", "upsample_nearest2d"):
            result = result.contiguous(memory_format=torch.channels_last)  # as on CUDA
        if not operator.is_view and name not in NO_KERNEL:
            self.kernels[name] += kernels_of(name, args)
            tensors = [x for x in tree_leaves((args, result)) if isinstance(x, Tensor)]
            self.bytes += sum(x.numel() * x.element_size() for x in tensors)
            if name in GATHERS:
                self.bytes += (args[1].numel() - len(args[0])) * args[0][0].numel() * args[0].element_size()
        return result


def attention_in_one_kernel(query: Tensor, *_: object) -> Tensor:
    """Stands in for flash attention, which meta tensors would spell out."""
    return query.transpose(1, 2).clone(memory_format=torch.contiguous_format).transpose(1, 2)


def count(model: str, frame: tuple[int, int], resolution: int, form: str = "cuda") -> Tally:
    scorer = fast_scorer(find_checkpoint(model, None)[0], META, torch.float16, form=form)
    frames = torch.empty(1, *frame, 3, dtype=torch.uint8, device=META)
    with mock.patch.object(F, "scaled_dot_product_attention", attention_in_one_kernel):
        for _ in range(2):  # the first run builds constants, as it does before a capture
            with Tally() as tally:
                whole_frame(frames, plan(frame, resolution), scorer, torch.float16)
    return tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--frame", type=frame_size, default="1080p")
    parser.add_argument("--resolution", type=int, default=960)
    parser.add_argument("--operators", action="store_true", help="also list the kernels by operator")
    args = parser.parse_args()
    print("| model | form | kernels | memory traffic, GB |", "|---|---|---|---|", sep="\n")
    for model, form in itertools.product(("vrf_detr", "mfa_yolo_n"), GRAPH_FORMS):
        tally = count(model, args.frame, args.resolution, form)
        print(f"| {model} | {form} | {tally.kernels.total()} | {tally.bytes / 1e9:.2f} |")
        if args.operators:
            print(", ".join(f"{name} {kernels}" for name, kernels in tally.kernels.most_common()))


if __name__ == "__main__":
    main()
