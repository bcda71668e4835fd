"""ONNX Runtime, on TensorRT, CUDA or the CPU."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from vrf_perception.errors import ConfigError
from vrf_perception.inference.backends.host import ENGINES, HostBackend
from vrf_perception.inference.caches import LruCache, cache_folder
from vrf_perception.inference.export import scorer_as_onnx
from vrf_perception.inference.runtimes import import_onnxruntime
from vrf_perception.networks.checkpoint import Checkpoint

TENSORRT, CUDA, CPU = "TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"


def gpu_providers() -> list[str]:
    """Those that this build of ONNX Runtime has, fastest first."""
    return [name for name in (TENSORRT, CUDA) if name in import_onnxruntime().get_available_providers()]


def provider_options(provider: str, model: bytes, precision: str, gpu: int) -> dict[str, Any]:
    if provider != TENSORRT:
        return {"device_id": gpu} if provider == CUDA else {}
    return {
        "device_id": gpu,
        "trt_fp16_enable": precision == "fp16",
        "trt_layer_norm_fp32_fallback": True,
        "trt_engine_cache_enable": True,
        # A folder for each model's bytes, so that new weights can never be answered by an old engine.
        "trt_engine_cache_path": str(cache_folder("tensorrt", hashlib.sha256(model).hexdigest()[:24])),
    }


class OnnxRuntimeBackend(HostBackend):
    """Runs on `provider`, and leaves to the slower ones only the operators that it lacks."""

    def __init__(self, checkpoint: Checkpoint, precision: str, provider: str = CPU, gpu: int = 0) -> None:
        if precision not in (("fp32",) if provider == CPU else ("fp32", "fp16")):
            raise ConfigError(f"{provider} does not run {precision}")
        self.checkpoint, self.precision, self.gpu = checkpoint, precision, gpu
        self.providers = [TENSORRT, CUDA, CPU][[TENSORRT, CUDA, CPU].index(provider) :]
        self.hardware, self.batches = provider.removesuffix("ExecutionProvider").lower(), provider != CPU
        self._sessions: LruCache[Any] = LruCache(ENGINES)

    def score(self, canvases: np.ndarray) -> Sequence[np.ndarray]:
        return self._sessions.get(canvases.shape, lambda: self._build(canvases.shape)).run(None, {"canvases": canvases})

    def _build(self, shape: tuple[int, ...]) -> Any:
        runtime = import_onnxruntime()
        model = scorer_as_onnx(self.checkpoint, shape, self.precision, on_cpu=self.providers == [CPU])
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
        options.add_session_config_entry("session.force_spinning_stop", "1")  # frees the cores between frames
        providers = [(name, provider_options(name, model, self.precision, self.gpu)) for name in self.providers]
        session = runtime.InferenceSession(model, options, providers=providers)
        if session.get_providers()[0] != self.providers[0]:
            raise ConfigError(f"{self.providers[0]} did not load; its libraries may be missing")
        session.disable_fallback()
        return session
