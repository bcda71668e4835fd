"""How a run uses the machine. Unlike a recipe, this may change between one call and the next."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from vrf_perception.errors import ConfigError
from vrf_perception.inference.devices import DTYPES
from vrf_perception.settings.validators import Validated, number, one_of, setting, text

MEMORY_SHARE = 1 / 3  # of the device's memory, for the image cache; the step needs the rest


def has_bf16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bf16. Emulated, it is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())  # torch 2.3 cannot tell


@contextlib.contextmanager
def tensor_float_32(device: torch.device, enabled: bool) -> Iterator[None]:
    """On a GPU, whether fp32 matrix products may use TF32, which is faster and precise enough for gradients."""
    before = torch.get_float32_matmul_precision()
    if device.type == "cuda":
        torch.set_float32_matmul_precision("high" if enabled else "highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


@dataclass(frozen=True)
class Machine(Validated):
    """The options of the same names.

    Attributes:
        memory: GiB of the device for images; None means a third of it.
        save_every: minutes between checkpoints.
        stop_after: minutes, start-up included, after which this call saves and returns.
    """

    device: str = setting("auto", text)
    precision: str = setting("auto", one_of("auto", *DTYPES))
    backend: str = setting("auto", one_of("auto", "eager", "graph", "compiled"))
    memory: float | None = setting(None, number(0, 1_000_000))
    save_every: float = setting(2.0, number(0, 1_000_000))
    stop_after: float | None = setting(None, number(0, 1_000_000))

    def dtype(self, device: torch.device) -> torch.dtype:
        """The default is bf16 on a GPU that has it, fp16 on an older one, and fp32 on the CPU."""
        if self.precision != "auto":
            return DTYPES[self.precision]
        if device.type == "cpu":
            return torch.float32
        return torch.bfloat16 if has_bf16(device) else torch.float16

    def speed_ups(self, device: torch.device) -> tuple[bool, bool]:
        """Whether to compile the step, and whether to capture it in a CUDA graph."""
        on_gpu = device.type == "cuda"
        if self.backend == "graph" and not on_gpu:
            raise ConfigError("backend graph needs a CUDA device")
        return self.backend == "compiled" or (self.backend == "auto" and on_gpu), on_gpu and self.backend != "eager"

    def image_bytes(self, device: torch.device, sharing: int) -> float:
        """Room for one process's images, when `sharing` processes run on this machine."""
        if self.memory is not None:
            return self.memory * 2**30
        if device.type == "cuda":
            return MEMORY_SHARE * torch.cuda.get_device_properties(device).total_memory
        return MEMORY_SHARE * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / sharing
