"""Choosing the device, and explaining a missing GPU."""

import platform
import re
from pathlib import Path

import torch

from vrf_perception.errors import ConfigError, first_line
from vrf_perception.inference.device_thread import on_device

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


def cuda_problem(index: int = 0) -> str | None:
    """Why torch cannot compute on this GPU, with the fix, or None. Only a launched kernel shows that it can."""
    if not torch.cuda.is_available():
        return why_no_cuda()
    device = torch.device("cuda", index)
    try:
        on_device(device, lambda: torch.ones(1, device=device).add(1).item(), frame=True)
    except RuntimeError as error:
        fix = "NVIDIA's build for your JetPack" if on_jetson() else "a build for this card"
        advice = f"; install {fix}" if "no kernel image" in str(error) else ""
        return f"torch {torch.__version__} cannot launch a kernel on {device} ({first_line(error)}){advice}"
    return None


def hardware_name(device: torch.device) -> str:
    """Tells apart the processors between which compiled code cannot be moved."""
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, compute capability {torch.cuda.get_device_capability(device)}"
    return f"{platform.machine()} with {torch.backends.cpu.get_cpu_capability()}"


def working_device(name: str) -> tuple[torch.device, str | None]:
    """`choose_device`, once a kernel has run on the GPU. If "auto" ends on the CPU, the reason comes with it."""
    device, automatic = choose_device(name), str(name).strip().lower() == "auto"
    problem = cuda_problem(device.index or 0) if automatic or device.type == "cuda" else None
    if problem and not automatic:
        raise ConfigError(f"device {name} was asked for, but {problem}")
    return torch.device("cpu") if problem else device, problem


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
