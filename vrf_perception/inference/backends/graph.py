"""The whole frame as one CUDA graph: upload, resize, network, top-k, NMS and download."""

import functools
import threading
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from vrf_perception.inference.backends import LANES, Pending
from vrf_perception.inference.backends.eager import Score
from vrf_perception.inference.caches import LruCache
from vrf_perception.inference.layout import FrameLayout
from vrf_perception.inference.letterbox import as_tensor, letterbox
from vrf_perception.inference.selection import Candidates, top_candidates, unpack

GRAPHS = 8  # one for each frame size, batch size and lane in use
WARM_UP_RUNS = 3

# Capturing breaks if another thread synchronises the device, as compiling and capturing both do.
_building = threading.Lock()


@torch.no_grad()
def whole_frame(frames: Tensor, layout: FrameLayout, scorer: Score, pixel_type: torch.dtype) -> Tensor:
    """uint8 frames [B, h, w, 3] to their packed top candidates, with fixed shapes and no host sync."""
    return top_candidates(*scorer(letterbox(frames.to(pixel_type), layout)))


class FrameGraph:
    """One captured graph, with the pinned buffers that it reads and writes."""

    def __init__(self, backend: "GraphBackend", batch: int, layout: FrameLayout, stream: torch.cuda.Stream) -> None:
        self.stream = stream
        self._pending: Pending = list
        self.frames = torch.zeros((batch, *layout.source, 3), dtype=torch.uint8).pin_memory()
        self.resident = torch.empty_like(self.frames, device=backend.device)

        def run() -> Tensor:
            self.resident.copy_(self.frames, non_blocking=True)
            return whole_frame(self.resident, layout, backend.scorer, backend.pixel_type)

        torch.cuda.synchronize(backend.device)
        benchmark, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
        try:
            with torch.cuda.stream(stream):
                for _ in range(WARM_UP_RUNS):
                    packed = run()
            self.result = torch.empty(packed.shape).pin_memory()
            self.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph, stream=stream, capture_error_mode="thread_local"):
                self.result.copy_(run(), non_blocking=True)
        finally:
            torch.backends.cudnn.benchmark = benchmark

    def launch(self, frames: Sequence[np.ndarray]) -> Pending:
        self._pending()  # a submission that was not collected yet keeps its own result
        for slot, frame in zip(self.frames, frames, strict=True):
            slot.copy_(as_tensor(frame))  # torch spreads the copy over its threads, which NumPy does not
        with torch.cuda.stream(self.stream):
            self.graph.replay()
        self._pending = functools.cache(functools.partial(_collect, self.stream, self.result))
        return self._pending


def _collect(stream: torch.cuda.Stream, result: Tensor) -> list[Candidates]:
    stream.synchronize()
    return unpack(result.numpy().copy())


class GraphBackend:
    """Each lane has its own stream and graphs, so one frame uploads while the one before it computes."""

    def __init__(self, scorer: Score, device: torch.device, dtype: torch.dtype) -> None:
        self.scorer, self.device, self.hardware = scorer, device, str(device)
        self.pixel_type = torch.float16 if dtype == torch.float16 else torch.float32  # bf16 is too coarse to resize in
        self._streams = [torch.cuda.Stream(device) for _ in range(LANES)]
        self._graphs: LruCache[FrameGraph] = LruCache(GRAPHS)

    def submit(self, frames: Sequence[np.ndarray], layout: FrameLayout, lane: int = 0) -> Pending:
        key = len(frames), layout, lane
        new = key not in self._graphs
        with torch.cuda.device(self.device):
            if new and not _building.acquire(blocking=False):
                return self._without_graph(frames, layout)
            try:
                graph = self._graphs.get(key, lambda: FrameGraph(self, len(frames), layout, self._streams[lane]))
            finally:
                if new:
                    _building.release()
            return graph.launch(frames)

    def _without_graph(self, frames: Sequence[np.ndarray], layout: FrameLayout) -> Pending:
        """Answers now, rather than wait minutes for another thread's compilation."""
        resident = torch.stack([as_tensor(frame).to(self.device) for frame in frames])
        packed = whole_frame(resident, layout, self.scorer, self.pixel_type).cpu().numpy()
        return lambda: unpack(packed)
