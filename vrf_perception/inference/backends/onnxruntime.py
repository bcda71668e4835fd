"""ONNX Runtime, on TensorRT, CUDA or the CPU."""

import hashlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from vrf_perception.errors import ConfigError
from vrf_perception.inference.backends.host import ArrayScore
from vrf_perception.inference.caches import cache_folder
from vrf_perception.inference.runtimes import import_onnxruntime

TENSORRT, CUDA, CPU = "TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"
WARNINGS, ERRORS = 2, 3  # its log levels


def gpu_providers() -> list[str]:
    """Those that this build of ONNX Runtime has, fastest first."""
    return [name for name in (TENSORRT, CUDA) if name in import_onnxruntime().get_available_providers()]


def provider_options(provider: str, model: bytes, gpu: int) -> dict[str, Any]:
    """Without `trt_fp16_enable`, TensorRT 10 keeps each tensor's own type. With it, it would round the boxes too."""
    if provider != TENSORRT:  # cuDNN's heuristics are quick, where timing its kernels would hold up the frames
        return {"device_id": gpu, "cudnn_conv_algo_search": "HEURISTIC"} if provider == CUDA else {}
    return {
        "device_id": gpu,
        "trt_engine_cache_enable": True,
        # A folder for each model's bytes, so that new weights can never be answered by an old engine.
        "trt_engine_cache_path": str(cache_folder("onnxruntime_tensorrt", hashlib.sha256(model).hexdigest()[:24])),
    }


@dataclass(frozen=True)
class OnnxRuntime:
    """A `Runtime` for ONNX. It runs on `provider`, and leaves to the slower ones only the operators that it lacks."""

    precision: str
    provider: str = CPU
    gpu: int = 0
    threads: int = field(default_factory=torch.get_num_threads)

    def __post_init__(self) -> None:
        if self.provider not in import_onnxruntime().get_available_providers():
            raise ConfigError(f"this build of it has no {self.provider}; install onnxruntime-gpu")
        if self.precision not in (("fp32", "int8") if self.provider == CPU else ("fp32", "fp16")):
            raise ConfigError(f"{self.provider} does not run {self.precision}")

    @property
    def form(self) -> str:
        return "onnxruntime" if self.provider == CPU else "onnxruntime_gpu"

    @property
    def cache_key(self) -> str:
        return repr((import_onnxruntime().__version__, self.provider, self.gpu))

    def compile(self, onnx: bytes) -> bytes:
        if self.provider == TENSORRT:
            self.load(onnx)  # fills the provider's own cache of engines
        return onnx

    def load(self, compiled: bytes) -> ArrayScore:
        runtime = import_onnxruntime()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = self.threads
        # On a GPU, its warnings name operators that were left to the CPU.
        options.log_severity_level = ERRORS if self.provider == CPU else WARNINGS
        options.add_session_config_entry("session.force_spinning_stop", "1")  # frees the cores between frames
        names = [TENSORRT, CUDA, CPU][[TENSORRT, CUDA, CPU].index(self.provider) :]
        providers = [(name, provider_options(name, compiled, self.gpu)) for name in names]
        session = runtime.InferenceSession(compiled, options, providers=providers)
        if session.get_providers()[0] != self.provider:
            raise ConfigError(f"{self.provider} did not load; its libraries may be missing")
        session.disable_fallback()
        image = session.get_inputs()[0]
        if self.provider != CPU:  # a GPU's first run chooses its kernels, which no frame should wait for
            session.run(None, {image.name: np.zeros(image.shape, np.uint8)})
        return lambda canvases: session.run(None, {image.name: canvases})
