"""The ways to run a checkpoint on this machine, in the order in which they are tried."""

from typing import NamedTuple

import torch

from vrf_perception.errors import ConfigError
from vrf_perception.inference.backends import Backend, onnxruntime, openvino
from vrf_perception.inference.backends.eager import EagerBackend, compiled
from vrf_perception.inference.backends.graph import GraphBackend
from vrf_perception.inference.devices import DTYPES
from vrf_perception.inference.runtimes import installed
from vrf_perception.inference.scorer import fast_scorer
from vrf_perception.networks.checkpoint import Checkpoint


class BackendChoice(NamedTuple):
    backend: str
    precision: str
    provider: str = onnxruntime.CPU

    def __str__(self) -> str:
        return f"{self.backend} in {self.precision}"

    @property
    def builds_per_shape(self) -> bool:
        """Whether each input shape gets code of its own, which then has to be checked too."""
        return self.backend not in ("eager", "graph")

    def build(self, checkpoint: Checkpoint, device: torch.device) -> Backend:
        if self.backend == "openvino":
            if device.type != "cpu":
                raise ConfigError("it runs on the CPU only; set device to cpu")
            return openvino.OpenVinoBackend(checkpoint, self.precision)
        if self.backend == "onnxruntime":
            return onnxruntime.OnnxRuntimeBackend(checkpoint, self.precision, self.provider, device.index or 0)
        if self.backend == "graph" and device.type != "cuda":
            raise ConfigError("it needs a CUDA device")
        dtype = DTYPES[self.precision]
        scorer = fast_scorer(checkpoint, device, dtype, to_compile=self.backend == "compiled")
        score = compiled(scorer) if self.backend == "compiled" else scorer
        if self.backend == "eager" or device.type == "cpu":
            return EagerBackend(score, device)
        return GraphBackend(score, device, dtype)


LAST_RESORT = BackendChoice("eager", "fp32")


def rank_backends(backend: str, precision: str, device: torch.device, cpu_only: bool) -> list[BackendChoice]:
    """What was asked for, then the other fast back ends, then eager fp32. Asking for fp32 rules out the rest.

    `cpu_only` keeps ONNX Runtime off a GPU that it can use although torch cannot.
    """

    def precisions(*fastest: str) -> list[str]:
        return ["fp32"] if precision == "fp32" else [p for p in (precision, *fastest, "fp32") if p != "auto"]

    def variants(name: str) -> list[BackendChoice]:
        if name == "openvino":
            native = openvino.native_precisions() if installed("openvino") else []
            return [BackendChoice(name, p) for p in precisions(*native)]
        if name == "onnxruntime":
            gpus = onnxruntime.gpu_providers() if installed(name) and not cpu_only and name == backend else []
            on_gpu = [BackendChoice(name, p, provider) for provider in gpus for p in precisions("fp16")]
            return on_gpu + [BackendChoice(name, p) for p in precisions()]
        return [BackendChoice(name, p) for p in (precisions("fp16") if device.type == "cuda" else precisions())]

    if backend == "eager":
        names = ["eager"]
    elif device.type == "cuda":
        names = [backend, "graph"]
    else:
        names = [backend, *(name for name in ("openvino", "onnxruntime") if installed(name, "onnx"))]
    ranked = [path for name in names if name != "auto" for path in variants(name)]
    return list(dict.fromkeys([*(ranked or variants("eager")), LAST_RESORT]))
