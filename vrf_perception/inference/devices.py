"""Choosing the device, and explaining a missing GPU."""

import re
from pathlib import Path

import torch

from vrf_perception.errors import ConfigError

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def on_jetson() -> bool:
    return Path("/etc/nv_tegra_release").exists()


def why_no_cuda() -> str:
    """The likely reason that torch sees no GPU, with its fix."""
    if on_jetson():
        return f"torch {torch.__version__} cannot use this Jetson's GPU; install NVIDIA's build for your JetPack"
    if torch.version.cuda is None:
        return f"torch {torch.__version__} was built without CUDA; install a CUDA build"
    if not Path("/dev/nvidiactl").exists():
        return "no NVIDIA driver is visible; check nvidia-smi, and start a container with --gpus all"
    return f"the driver is too old for CUDA {torch.version.cuda}, or CUDA_VISIBLE_DEVICES hides the GPU"


def choose_device(name: str) -> torch.device:
    """The device for "auto", "cpu", "cuda" or "cuda:N"."""
    spelled = str(name).strip().lower()
    if not re.fullmatch(r"auto|cpu|cuda(:\d{1,3})?", spelled):
        raise ConfigError(f"unknown device {name!r}: choose from auto, cpu, cuda, cuda:N")
    if spelled == "cpu" or (spelled == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise ConfigError(f"device {spelled} was asked for, but CUDA is not available: {why_no_cuda()}")
    index = int(spelled.partition(":")[2] or torch.cuda.current_device())
    if index >= torch.cuda.device_count():
        raise ConfigError(f"there is no device {spelled}: torch sees {torch.cuda.device_count()} GPU(s)")
    return torch.device("cuda", index)
