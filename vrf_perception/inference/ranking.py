"""The back ends that can run a checkpoint on this machine: the order in which they are tried, and how each is made."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Protocol

import torch

from vrf_perception.errors import ConfigError
from vrf_perception.inference.backends import Backend, Request, Score, onnxruntime, openvino
from vrf_perception.inference.backends.graph import GraphBackend
from vrf_perception.inference.backends.host import array_backend, as_bytes, torch_backend
from vrf_perception.inference.backends.inductor import Inductor
from vrf_perception.inference.backends.tensorrt import TensorRT
from vrf_perception.inference.build import Build, CompiledModel, Shape
from vrf_perception.inference.devices import DTYPES
from vrf_perception.inference.export import fingerprint, scorer_as_onnx
from vrf_perception.inference.runtimes import installed
from vrf_perception.inference.scorer import Scorer, fast_scorer, plain_scorer
from vrf_perception.networks.checkpoint import Checkpoint
from vrf_perception.networks.optimize import GRAPH_FORMS

INT8_BACKENDS = ("tensorrt", "openvino", "onnxruntime")


class BackendChoice(NamedTuple):
    """One way to run a network.

    Attributes:
        provider: ONNX Runtime's execution provider.
        stand_in: whether it is the eager torch that answers while a faster back end is built.
        form: how torch's network is rewritten for a GPU.
        only_if_faster: INT8 gives way to fp16 unless it wins on this GPU.
    """

    backend: str
    precision: str
    provider: str = onnxruntime.CPU
    stand_in: bool = False
    form: str = GRAPH_FORMS[0]
    only_if_faster: bool = False

    def __str__(self) -> str:
        return f"{self.backend} in {self.precision}"

    @property
    def with_form(self) -> str:
        return f"{self} as {self.form}" if self.backend == "graph" else str(self)

    @property
    def rivals(self) -> list["BackendChoice"]:
        """Itself, and what is timed against it. The graph's forms are made for tensor cores, and so not for fp32."""
        if self.backend == "graph" and self.precision != "fp32":
            return [self._replace(form=form) for form in GRAPH_FORMS]
        return [self, BackendChoice(self.backend, "fp16")] if self.only_if_faster else [self]

    @property
    def takes_minutes(self) -> bool:
        """Whether building it does. Without TensorRT, an engine fails at once."""
        if self.backend == "tensorrt":
            return installed("tensorrt")
        return self.backend == "compiled" or self.provider == onnxruntime.TENSORRT

    def hardware(self, device: torch.device) -> str:
        on_provider = self.provider != onnxruntime.CPU  # which may use a GPU that torch cannot
        return self.provider.removesuffix("ExecutionProvider").lower() if on_provider else str(device)

    def shape(self, request: Request, device: torch.device) -> Shape:
        """The input that its network gets. A CPU takes one canvas at a time."""
        return (1, *request.shape[1:]) if self.hardware(device) == "cpu" else request.shape

    def key(self, request: Request, device: torch.device) -> Hashable:
        """Requests with the same key can share a `Backend`, whether of this choice or of one ranked below it."""
        if self.backend == "eager":
            return None
        return request if device.type == "cuda" else self.shape(request, device)


LAST_RESORT = BackendChoice("eager", "fp32")


def rank_backends(backend: str, precision: str, device: torch.device, cpu_only: bool) -> list[BackendChoice]:
    """What was asked for, then the other fast back ends, then eager torch. Asking for fp32 rules out the rest.

    On a CUDA device every choice is on the GPU. `cpu_only` keeps ONNX Runtime off a GPU that torch cannot use.
    """
    on_gpu = device.type == "cuda"
    if precision == "int8" and backend not in ("auto", *INT8_BACKENDS):
        raise ConfigError(f"backend {backend} has no int8: choose from auto, {', '.join(INT8_BACKENDS)}")

    def variants(name: str) -> list[BackendChoice]:
        def each(*fastest: str, provider: str = onnxruntime.CPU) -> list[BackendChoice]:
            skipped = ("auto",) if name in INT8_BACKENDS else ("auto", "int8")
            precisions = ["fp32"] if precision == "fp32" else [precision, *fastest, "fp32"]
            return [BackendChoice(name, p, provider) for p in precisions if p not in skipped]

        if name == "openvino":
            return each(*(openvino.native_precisions() if installed(name) else ()))
        if name == "onnxruntime":
            gpus = onnxruntime.gpu_providers() if installed(name) and not cpu_only and name == backend else []
            if on_gpu and not gpus:
                return each("fp16", provider=onnxruntime.CUDA)[:1]  # it fails, and so the user learns why
            return [choice for gpu in gpus for choice in each("fp16", provider=gpu)] + ([] if on_gpu else each())
        return each("fp16") if on_gpu else each()

    if backend == "eager":
        names = ["eager"]
    elif on_gpu:
        names = [backend, "graph", "eager"]
    else:
        names = [backend, *(name for name in ("openvino", "onnxruntime") if installed(name, "onnx"))]
    if (backend, precision) == ("auto", "int8") and not set(names) & set(INT8_BACKENDS):
        names.insert(0, "tensorrt" if on_gpu else "openvino")
    ranked = [choice for name in names if name != "auto" for choice in variants(name)]
    if on_gpu and (backend, precision) == ("auto", "int8"):
        ranked[0] = ranked[0]._replace(only_if_faster=True)
    return list(dict.fromkeys([*(ranked or variants("eager")), LAST_RESORT]))


class Factory(Protocol):
    """Makes one model's back ends. With `has_eager`, it has one that takes any shape without a build."""

    device: torch.device
    has_eager: bool

    @property
    def fingerprint(self) -> str:
        """Changes with the model, and with the code that rewrites it."""

    def make(self, choice: BackendChoice, request: Request, build: Build) -> Backend: ...

    def reference(self, choice: BackendChoice, request: Request, build: Build) -> Backend | None:
        """What the start-up check compares `choice` with, or None if nothing is more trustworthy than it."""


class BackendFactory:
    """Makes one checkpoint's back ends."""

    has_eager = True

    def __init__(self, checkpoint: Checkpoint, device: torch.device) -> None:
        self._checkpoint, self.device = checkpoint, device
        self._scorers: dict[BackendChoice | None, Scorer] = {}

    def reference(self, choice: BackendChoice, request: Request, build: Build) -> Backend | None:
        """The network as it was trained, in fp32."""
        if (choice.backend, choice.precision) == ("eager", "fp32"):
            return None
        return torch_backend(self._scorer(None, build, plain_scorer), self.device)

    def make(self, choice: BackendChoice, request: Request, build: Build) -> Backend:
        device, on_gpu = self.device, self.device.type == "cuda"
        if choice.backend == "openvino" and on_gpu:
            raise ConfigError("it runs on the CPU only; set device to cpu")
        if choice.backend in ("graph", "tensorrt") and not on_gpu:
            raise ConfigError("it needs a CUDA device")
        score: Score
        if choice.backend in ("eager", "graph"):
            make = functools.partial(fast_scorer, dtype=DTYPES[choice.precision], form=choice.form)
            score = self._scorer(choice, build, make)
        else:
            loaded = self._compiled_model(choice, build).load(choice.shape(request, device), build)
            if choice.backend in ("openvino", "onnxruntime"):
                return array_backend(loaded, device, batches=choice.hardware(device) != "cpu")
            score = (lambda canvases: loaded(as_bytes(canvases))) if on_gpu else loaded
        if choice.backend == "eager" or not on_gpu:
            return torch_backend(score, device, choice.stand_in)
        pixel_type = torch.float16 if choice.precision in ("fp16", "int8") else torch.float32  # bf16 is too coarse
        return GraphBackend(score, device, pixel_type, request, build)

    def _scorer(self, choice: BackendChoice | None, build: Build, make: Callable[..., Scorer]) -> Scorer:
        if choice not in self._scorers:
            self._scorers[choice] = build.on_device(self.device, lambda: make(self._checkpoint, self.device))
        return self._scorers[choice]

    def _compiled_model(self, choice: BackendChoice, build: Build) -> CompiledModel[Any]:
        runtime: Inductor | TensorRT | openvino.OpenVino | onnxruntime.OnnxRuntime
        source: Callable[[Shape], Any]
        if choice.backend == "compiled":
            runtime, form = Inductor(self.device), "torch"
            source = functools.partial(_scorer_and_example, self._checkpoint, self.device, DTYPES[choice.precision])
        else:
            if choice.backend == "tensorrt":
                runtime = TensorRT(choice.precision, self.device, build.beside_frames)
            elif choice.backend == "openvino":
                runtime = openvino.OpenVino(choice.precision)
            else:
                runtime = onnxruntime.OnnxRuntime(choice.precision, choice.provider, self.device.index or 0)
            form = runtime.form
            source = functools.partial(scorer_as_onnx, self._checkpoint, precision=choice.precision, runtime=form)
        return CompiledModel(source, f"{self.fingerprint} {choice.precision} {form}", runtime, self.device)

    @functools.cached_property
    def fingerprint(self) -> str:
        return fingerprint(self._checkpoint)


def _scorer_and_example(
    checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype, shape: Shape
) -> tuple[Scorer, torch.Tensor]:
    return fast_scorer(checkpoint, device, dtype, to_compile=True), torch.zeros(shape, dtype=torch.uint8, device=device)
