"""The whole frame as one CUDA graph: upload, resize, network, top-k and download."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future

import numpy as np
import torch
from torch import Tensor

from vrf_perception.errors import is_out_of_memory
from vrf_perception.inference.backends import Pending, Request, Score
from vrf_perception.inference.backends.host import cudnn_flag
from vrf_perception.inference.build import Build
from vrf_perception.inference.device_thread import DEVICE_THREAD, FreedOnDeviceThread, on_device
from vrf_perception.inference.layout import FrameLayout
from vrf_perception.inference.letterbox import letterbox
from vrf_perception.inference.selection import Candidates, top_candidates, unpack

WARM_UP_RUNS = 2  # the first chooses and loads the kernels, and the second runs as the capture will


@torch.no_grad()
def whole_frame(frames: Tensor, layout: FrameLayout, scorer: Score, pixel_type: torch.dtype) -> Tensor:
    """uint8 frames [B, h, w, 3] to their packed top candidates, with fixed shapes and no host sync."""
    return top_candidates(*scorer(letterbox(frames, layout, pixel_type)))


class Lane:
    """The stream and the memory pool of graphs that replay one after another, whichever detectors they belong to.

    Destroying a graph frees the cuBLAS workspace of the stream that it was captured on (pytorch issue 193402), whose
    address the other graphs still hold. So captures have a stream that runs nothing else. Its workspace then comes
    from the pool, and freed memory stays in the pool for as long as any of the graphs lives.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self.stream = torch.cuda.Stream(device)
        # torch hands out 32 streams of each priority in turn, so one of the usual priority may be someone else's too.
        self._capture_stream = torch.cuda.Stream(device, priority=-1)
        self._graphs: weakref.WeakSet[torch.cuda.CUDAGraph] = weakref.WeakSet()

    def capture(self, graph: torch.cuda.CUDAGraph, work: Callable[[], object]) -> None:
        """Unlike `torch.cuda.graph`, it neither collects garbage nor empties the cache, which would hold up frames."""
        sharing = list(self._graphs)  # a pool's id is valid only while one of its graphs lives
        pool = sharing[0].pool() if sharing else torch.cuda.graph_pool_handle()
        try:
            self._record(graph, pool, work)
        except Exception:
            self._recover(pool)
            raise
        self._graphs.add(graph)

    def _record(self, graph: torch.cuda.CUDAGraph, pool: tuple[int, int], work: Callable[[], object]) -> None:
        with torch.cuda.stream(self._capture_stream):
            graph.capture_begin(pool=pool, capture_error_mode="thread_local")  # type: ignore[arg-type]
            try:
                work()
            finally:
                graph.capture_end()

    def _recover(self, pool: tuple[int, int]) -> None:
        """After a failed capture, older torch acts as if it were still capturing, and refuses to replay any graph."""
        for name in ("_cuda_endAllocateToPool", "_cuda_endAllocateCurrentStreamToPool"):  # its name by version
            with contextlib.suppress(AttributeError, RuntimeError):  # since pytorch PR 180395 it has ended already
                getattr(torch._C, name)(self._device.index, pool)
        scratch = torch.zeros(1, device=self._device)
        self._record(torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle(), scratch.zero_)  # resets the generator


@functools.cache
def _lane(device: torch.device, index: int) -> Lane:
    return Lane(device)


class GraphBackend(FreedOnDeviceThread):
    """One request's graph, with the pinned buffers that it reads and writes."""

    def __init__(
        self, score: Score, device: torch.device, pixel_type: torch.dtype, request: Request, build: Build
    ) -> None:
        self._score, self._device, self._pixel_type, self._layout = score, device, pixel_type, request.layout
        self._in_flight: tuple[Future[None], list[Candidates]] | None = None
        try:
            build.on_device(device, lambda: self._warm_up(request, autotune=not build.beside_frames))
        except RuntimeError as error:
            # Autotuning asks for large workspaces. torch then tries smaller ones, except on a Jetson, whose error it
            # does not take for a lack of memory.
            if build.beside_frames or not is_out_of_memory(error):
                raise
            build.on_device(device, lambda: self._warm_up(request, autotune=False))
        on_device(device, lambda: self._lane.capture(self._graph, self._run_and_download))

    def submit(self, frames: Sequence[np.ndarray], layout: FrameLayout) -> Pending:
        self._collect()  # an earlier submission gets its own result before the buffers are reused
        for slot, frame in zip(self._frames.numpy(), frames, strict=True):
            np.copyto(slot, frame)  # torch's copy would wake its threads, which then spin
        result: list[Candidates] = []
        self._in_flight = DEVICE_THREAD.post(self._device, self._replay, frame=True), result

        def pending() -> list[Candidates]:
            if not result:
                self._collect()
            return result

        return pending

    def __del__(self) -> None:
        if self._in_flight:  # a replay that nobody collected may still be using the buffers
            DEVICE_THREAD.between_jobs(self._lane.stream.synchronize)
        super().__del__()

    def _warm_up(self, request: Request, autotune: bool) -> None:
        """cuDNN's autotuning synchronises the device in every layer, so beside frames its heuristics choose."""
        self._lane, self._graph = _lane(self._device, request.lane), torch.cuda.CUDAGraph()
        self._frames = torch.zeros((request.batch, *request.layout.source, 3), dtype=torch.uint8).pin_memory()
        torch.cuda.synchronize(self._device)  # the weights were uploaded on another stream
        with torch.cuda.stream(self._lane.stream), cudnn_flag("benchmark", autotune):
            shapes = [self._run().shape for _ in range(WARM_UP_RUNS)]
        self._result = torch.empty(shapes[0]).pin_memory()
        self._lane.stream.synchronize()

    def _run(self) -> Tensor:
        frames = self._frames.to(self._device, non_blocking=True)
        return whole_frame(frames, self._layout, self._score, self._pixel_type)

    def _run_and_download(self) -> None:
        self._result.copy_(self._run(), non_blocking=True)

    def _replay(self) -> None:
        with torch.cuda.stream(self._lane.stream):
            self._graph.replay()

    def _collect(self) -> None:
        if self._in_flight:
            (replayed, result), self._in_flight = self._in_flight, None
            on_device(self._device, self._lane.stream.synchronize, frame=True)
            replayed.result()
            result += unpack(self._result.numpy().copy())
