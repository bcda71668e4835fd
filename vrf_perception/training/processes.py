"""The processes that `torchrun` starts, one a GPU. Without it there is one, and nothing is sent."""

import os
from collections.abc import Iterable
from datetime import timedelta
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

Value = TypeVar("Value")
TIMEOUT = timedelta(hours=2)  # the others wait while the first compiles or validates


class Processes:
    def __init__(self, device: torch.device) -> None:
        self.count, self.rank = int(os.environ.get("WORLD_SIZE", 1)), int(os.environ.get("RANK", 0))
        self.on_this_machine = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        self.device = device
        if device.type == "cuda":
            own = int(os.environ.get("LOCAL_RANK", 0)) if self.count > 1 else device.index or 0
            self.device = torch.device("cuda", own)
            torch.cuda.set_device(self.device)
        if self.count > 1:
            dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=TIMEOUT)

    @property
    def is_first(self) -> bool:
        """The first process alone reads and writes the run's folder, so machines need share no disk."""
        return self.rank == 0

    def average(self, tensor: Tensor) -> None:
        if self.count > 1:
            dist.all_reduce(tensor)
            tensor.div_(self.count)

    def largest(self, *values: float) -> list[float]:
        if self.count == 1:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.float64, device=self.device)
        dist.all_reduce(tensor, dist.ReduceOp.MAX)
        return tensor.tolist()

    def from_first(self, value: Value) -> Value:
        message = [value]
        if self.count > 1:
            dist.broadcast_object_list(message)
        return message[0]

    def copy_from_first(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors if self.count > 1 else ():
            message = tensor.contiguous()
            dist.broadcast(message, 0)
            tensor.copy_(message)

    def close(self) -> None:
        if self.count > 1 and dist.is_initialized():
            dist.destroy_process_group()
