"""Back ends that hand every candidate to the host: plain torch, OpenVINO and ONNX Runtime."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from vrf_perception.inference.backends import Pending, Score
from vrf_perception.inference.device_thread import DEVICE_THREAD, FreedOnDeviceThread, half_of_the_cpu
from vrf_perception.inference.layout import FrameLayout
from vrf_perception.inference.letterbox import letterbox, letterbox_on_host
from vrf_perception.inference.selection import Candidates

ArrayScore = Callable[[np.ndarray], Sequence[np.ndarray]]


class CpuBackend:
    """Letterboxes on the host. A CPU takes canvases one at a time, since a batch only spills its cache."""

    def __init__(self, score: ArrayScore, batches: bool = False) -> None:
        self._score, self._batches = score, batches

    def submit(self, frames: Sequence[np.ndarray], layout: FrameLayout) -> Pending:
        canvases = [canvas for frame in frames for canvas in letterbox_on_host(frame, layout)]
        batches = [np.stack(canvases)] if self._batches else [canvas[None] for canvas in canvases]
        return lambda: [Candidates(*pair) for batch in batches for pair in zip(*self._score(batch), strict=True)]


class CudaBackend(FreedOnDeviceThread):
    """Letterboxes on the GPU and scores without a graph, so that torch can take any shape at once."""

    def __init__(self, score: Score, device: torch.device, cudnn: bool = True) -> None:
        self._score, self._device, self._cudnn = score, device, cudnn

    def submit(self, frames: Sequence[np.ndarray], layout: FrameLayout) -> Pending:
        staged = torch.from_numpy(np.stack(frames))
        return DEVICE_THREAD.post(self._device, lambda: self._run(staged, layout), frame=True).result

    def _run(self, frames: Tensor, layout: FrameLayout) -> list[Candidates]:
        with contextlib.nullcontext() if self._cudnn else cudnn_flag("enabled", False):
            outputs = self._score(as_bytes(letterbox(frames.to(self._device), layout, torch.float32)))
        return [Candidates(*pair) for pair in zip(*(x.cpu().numpy() for x in outputs), strict=True)]


def torch_backend(score: Score, device: torch.device, stand_in: bool = False) -> CpuBackend | CudaBackend:
    """A `stand_in` answers while a faster back end is built, and gives up some speed so that no frame takes long.

    On a GPU it avoids cuDNN, whose first call for a shape takes as long as many frames. On a CPU it leaves half of the
    cores to the build.
    """
    if device.type == "cuda":
        return CudaBackend(score, device, cudnn=not stand_in)

    @torch.no_grad()
    def on_arrays(canvases: np.ndarray) -> list[np.ndarray]:
        return [x.numpy() for x in score(torch.from_numpy(canvases))]

    if not stand_in:
        return CpuBackend(on_arrays)
    thread = half_of_the_cpu("stand-in")
    return CpuBackend(lambda canvases: thread.post(device, lambda: on_arrays(canvases)).result())


def array_backend(score: ArrayScore, device: torch.device, batches: bool) -> CpuBackend | CudaBackend:
    def on_tensors(canvases: Tensor) -> list[Tensor]:
        return [torch.from_numpy(x) for x in score(canvases.cpu().numpy())]

    return CudaBackend(on_tensors, device) if device.type == "cuda" else CpuBackend(score, batches)


def as_bytes(canvases: Tensor) -> Tensor:
    """Floating-point canvases as the uint8 that compiled models take. They are rounded in place."""
    return canvases.round_().to(torch.uint8)


@contextlib.contextmanager
def cudnn_flag(name: str, value: bool) -> Iterator[None]:
    """Sets one flag of `torch.backends.cudnn`, whose own `flags` would reset all the others."""
    before = getattr(torch.backends.cudnn, name)
    setattr(torch.backends.cudnn, name, value)
    try:
        yield
    finally:
        setattr(torch.backends.cudnn, name, before)
