"""The slow steps of making a back end ready, done either at once or in ways that hold up no frame."""

import functools
import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

import torch

from vrf_perception.inference.caches import cached_on_disk, read_cached
from vrf_perception.inference.child import call_in_child
from vrf_perception.inference.device_thread import DEVICE_THREAD, half_of_the_cpu, on_device

log = logging.getLogger(__name__)

Result = TypeVar("Result")
Loaded = TypeVar("Loaded", covariant=True)
Shape = tuple[int, int, int, int]  # of the network's input: canvases, height, width, 3


class Cancelled(BaseException):
    """The detector was closed. It is no `Exception`, so that it is not taken for a back end's failure."""


@dataclass(frozen=True)
class Build:
    """How to build. With `beside_frames`, some detector of this process may be answering frames meanwhile."""

    beside_frames: bool = False
    cancelled: threading.Event = field(default_factory=threading.Event)

    def check(self) -> None:
        if self.cancelled.is_set():
            raise Cancelled

    def cached(self, kind: str, key: str, job: Callable[[], bytes], tunes_an_engine: bool) -> bytes:
        """The job's result, from the disk's cache if it is there.

        TensorRT picks its kernels by timing them, which frames on the same GPU disturb. What comes of such a build is
        cached apart, and serves only until there is a result that no frames disturbed.
        """
        if not (tunes_an_engine and self.beside_frames):
            return cached_on_disk(kind, key, job)
        if undisturbed := read_cached(kind, key):
            return undisturbed
        log.warning(
            "this TensorRT engine is tuned beside live frames, which may make it slower. To tune it alone, "
            "stop the node and run vrf detect on a frame of this camera, with the same settings"
        )
        return cached_on_disk(kind, f"{key} beside frames", job)

    def on_device(self, device: torch.device, job: Callable[[], Result]) -> Result:
        """Runs a long job of torch's. On a GPU, frames can run between its operators, so it must not capture."""
        self.check()
        if not self.beside_frames:
            return on_device(device, job)
        if device.type == "cpu":
            return half_of_the_cpu("checks").post(device, job).result()
        return on_device(device, lambda: DEVICE_THREAD.interleaved(job, self.check))

    def load(self, device: torch.device, job: Callable[[], Result]) -> Result:
        """Runs one long call of another library's, on this thread. On a GPU, frames go on and captures wait."""
        self.check()
        if device.type != "cuda":
            return job()
        with DEVICE_THREAD.frames_only(device), torch.cuda.device(device):
            return job()


class Runtime(Protocol[Loaded]):
    """What runs a model, whatever its origin. It must be picklable."""

    @property
    def cache_key(self) -> str:
        """Changes whenever `compile` may give something else: with the version, the hardware and the options."""

    def compile(self, model: Any) -> bytes:
        """The slow part, which may run in a child process."""

    def load(self, compiled: bytes) -> Loaded: ...


@dataclass(frozen=True)
class CompiledModel(Generic[Loaded]):
    """A model from `source`, compiled by `runtime` for one input shape at a time, and cached on disk.

    Attributes:
        source: a picklable function that gives what `runtime.compile` takes, such as the bytes of an ONNX file.
        fingerprint: changes whenever the results of `source` may.
    """

    source: Callable[[Shape], Any]
    fingerprint: str
    runtime: Runtime[Loaded]
    device: torch.device

    def load(self, shape: Shape, build: Build) -> Loaded:
        job = functools.partial(self._compile, shape)
        if build.beside_frames or self.device.type == "cuda":  # a GPU's compiler synchronises as it times kernels
            job = functools.partial(call_in_child, job, build.check)
        key = repr((self.fingerprint, shape, self.runtime.cache_key))
        kind = type(self.runtime).__name__.lower()
        compiled = build.cached(kind, key, job, tunes_an_engine=kind == "tensorrt")
        return build.load(self.device, lambda: self.runtime.load(compiled))

    def _compile(self, shape: Shape) -> bytes:
        return self.runtime.compile(self.source(shape))
