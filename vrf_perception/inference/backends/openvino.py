"""OpenVINO on the CPU."""

import functools
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from vrf_perception.errors import ConfigError
from vrf_perception.inference.backends.host import ENGINES, HostBackend
from vrf_perception.inference.caches import LruCache, cached_on_disk
from vrf_perception.inference.export import fingerprint, scorer_as_onnx
from vrf_perception.inference.runtimes import import_openvino
from vrf_perception.networks.checkpoint import Checkpoint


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
    return ["bf16", "fp32"] if "BF16" in capabilities else ["fp32"]


class OpenVinoBackend(HostBackend):
    def __init__(self, checkpoint: Checkpoint, precision: str) -> None:
        if precision not in native_precisions():
            raise ConfigError(f"this CPU does not run {precision} natively")
        self.checkpoint, self.precision = checkpoint, precision
        self._requests: LruCache[Any] = LruCache(ENGINES)

    def score(self, canvases: np.ndarray) -> Sequence[np.ndarray]:
        request = self._requests.get(canvases.shape, lambda: self._build(canvases.shape))
        return request.infer([canvases], share_inputs=True).to_tuple()

    def _build(self, shape: tuple[int, ...]) -> Any:
        core = _core()
        options = {
            # "f32" leaves each tensor the type that the model gives it. "bf16" would round the boxes too.
            "INFERENCE_PRECISION_HINT": "f32",
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
            "ENABLE_CPU_PINNING": False,  # the cores are shared with the rest of the robot
        }

        def compile_model() -> bytes:
            model = core.read_model(scorer_as_onnx(self.checkpoint, shape, self.precision))
            core.compile_model(model, "CPU", options).export_model(blob := io.BytesIO())
            return blob.getvalue()

        machine = import_openvino().get_version(), core.get_property("CPU", "FULL_DEVICE_NAME"), options
        blob = cached_on_disk(
            "openvino", repr((fingerprint(self.checkpoint), shape, self.precision, machine)), compile_model
        )
        return core.import_model(io.BytesIO(blob), "CPU", options).create_infer_request()
