"""OpenVINO on the CPU."""

import functools
import io
import platform
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch

from vrf_perception.errors import ConfigError
from vrf_perception.inference.backends.host import ArrayScore
from vrf_perception.inference.runtimes import import_openvino

ON_ARM = platform.machine() == "aarch64"


@functools.cache
def _core() -> Any:
    """One for the life of the process.

    A core gives its thread a stack for signals. Freed on another thread, it leaves that dangling, and the next SIGINT
    is a segmentation fault.
    """
    return import_openvino().Core()


def native_precisions() -> list[str]:
    """What this CPU computes without emulation, fastest first."""
    capabilities = _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    half = "fp16" if ON_ARM else "bf16"
    return [half, "fp32"] if half.upper() in capabilities else ["fp32"]


@dataclass(frozen=True)
class OpenVino:
    """A `Runtime` for ONNX."""

    precision: str
    threads: int = field(default_factory=torch.get_num_threads)
    form: ClassVar[str] = "openvino_arm" if ON_ARM else "openvino"

    def __post_init__(self) -> None:
        if self.precision not in ("int8", *native_precisions()):
            raise ConfigError(f"this CPU does not run {self.precision} natively")

    @property
    def options(self) -> dict[str, Any]:
        return {
            # Each tensor keeps the type that the model gives it. "bf16" or "f16" would round the boxes too, and on Arm
            # "f32" would widen every layer.
            "INFERENCE_PRECISION_HINT": "dynamic" if ON_ARM else "f32",
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": self.threads,
            "ENABLE_CPU_PINNING": False,  # the cores are shared with the rest of the robot
        }

    @property
    def cache_key(self) -> str:
        return repr((import_openvino().get_version(), _core().get_property("CPU", "FULL_DEVICE_NAME"), self.options))

    def compile(self, onnx: bytes) -> bytes:
        _core().compile_model(_core().read_model(onnx), "CPU", self.options).export_model(blob := io.BytesIO())
        return blob.getvalue()

    def load(self, compiled: bytes) -> ArrayScore:
        request = _core().import_model(io.BytesIO(compiled), "CPU", self.options).create_infer_request()
        return lambda canvases: request.infer([canvases], share_inputs=True).to_tuple()
