"""The back ends that can run an ONNX file: the order in which they are tried, and how each is made."""

import functools
from typing import Any

import torch
from torch import Tensor

from vrf_perception.errors import ConfigError
from vrf_perception.inference.backends import Backend, Request, onnxruntime, openvino
from vrf_perception.inference.backends.graph import GraphBackend
from vrf_perception.inference.backends.host import CpuBackend, CudaBackend, as_bytes
from vrf_perception.inference.backends.tensorrt import TensorRT
from vrf_perception.inference.build import Build, CompiledModel
from vrf_perception.inference.foreign.graph import scorer_as_onnx
from vrf_perception.inference.foreign.model import OnnxModel
from vrf_perception.inference.ranking import BackendChoice
from vrf_perception.inference.runtimes import installed

RUNTIMES = ("tensorrt", "openvino", "onnxruntime")


class OnnxFactory:
    """Makes one file's back ends. Each runs one canvas at a time, since most files take no more."""

    has_eager = False

    def __init__(self, model: OnnxModel, device: torch.device) -> None:
        self._model, self.device = model, device

    @property
    def fingerprint(self) -> str:
        return self._model.fingerprint

    def rank(self, backend: str, precision: str) -> list[BackendChoice]:
        """What was asked for, then the other runtimes. Only a file in fp32 can run in another precision."""
        model, on_gpu = self._model, self.device.type == "cuda"
        if backend not in ("auto", *RUNTIMES):
            raise ConfigError(f"backend {backend} cannot run an ONNX file: choose from auto, {', '.join(RUNTIMES)}")
        if precision == "int8" and model.precision != "int8":
            raise ConfigError(f"{model.name} is not in int8: export it so, or leave the precision at auto")
        usual = ("tensorrt", "onnxruntime") if on_gpu else ("openvino", "onnxruntime")
        names = [name for name in dict.fromkeys((backend, *usual)) if name == backend or installed(name)]
        ranked = []
        for name in (name for name in names if name != "auto" and not (name == "openvino" and model.signed_int8)):
            lower = "fp16" if on_gpu else openvino.native_precisions()[0] if name == "openvino" else "fp32"
            precisions = [lower, "fp32"] if model.precision == "fp32" and precision != "fp32" else [model.precision]
            provider = onnxruntime.CUDA if on_gpu and name == "onnxruntime" else onnxruntime.CPU
            ranked += [BackendChoice(name, each, provider) for each in precisions]
        if not ranked:
            needs = (
                "TensorRT or onnxruntime-gpu" if on_gpu else "OpenVINO (the cpu extra) or ONNX Runtime (the onnx extra)"
            )
            raise ConfigError(f"{model.name} needs {needs} to run on {self.device}")
        return list(dict.fromkeys(ranked))

    def reference(self, choice: BackendChoice, request: Request, build: Build) -> Backend | None:
        """The file as it is, if `choice` lowers its precision. It runs on the CPU if it can, which builds at once."""
        if choice.precision == self._model.precision:
            return None
        on_cpu = [name for name in ("openvino", "onnxruntime") if installed(name)]
        if not on_cpu:
            return self.make(choice._replace(precision="fp32"), request, build)
        return OnnxFactory(self._model, torch.device("cpu")).make(BackendChoice(on_cpu[0], "fp32"), request, build)

    def make(self, choice: BackendChoice, request: Request, build: Build) -> Backend:
        device, on_gpu = self.device, self.device.type == "cuda"
        if choice.backend == ("openvino" if on_gpu else "tensorrt"):
            raise ConfigError("it runs on the CPU only; set device to cpu" if on_gpu else "it needs a CUDA device")
        runtime: Any
        if choice.backend == "tensorrt":
            runtime = TensorRT(choice.precision, device, build.beside_frames)
        elif choice.backend == "openvino":  # both take each tensor's type from the graph, whatever they are told here
            runtime = openvino.OpenVino("fp32")
        else:
            runtime = onnxruntime.OnnxRuntime("fp32", choice.provider, device.index or 0)
        source = functools.partial(scorer_as_onnx, self._model, precision=choice.precision)
        compiled = CompiledModel(source, f"{self.fingerprint} {choice.precision}", runtime, device)
        loaded = compiled.load((1, *request.shape[1:]), build)
        if not on_gpu:
            return CpuBackend(loaded)

        def score_one(canvas: Tensor) -> list[Tensor]:
            if choice.backend == "tensorrt":
                return [output.clone() for output in loaded(canvas)]  # the engine reuses its buffers
            return [torch.from_numpy(output) for output in loaded(canvas.cpu().numpy())]

        def score(canvases: Tensor) -> list[Tensor]:
            return [torch.cat(parts) for parts in zip(*map(score_one, canvases.split(1)), strict=True)]

        if choice.backend != "tensorrt":
            return CudaBackend(score, device)
        return GraphBackend(lambda canvases: score(as_bytes(canvases)), device, torch.float16, request, build)
