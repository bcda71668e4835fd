"""The CUDA graph path: what can be proven on a CPU, and the real thing where there is a GPU."""

import contextlib
import types

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from vrf_perception import Detector
from vrf_perception.inference.backends import graph
from vrf_perception.inference.layout import merge, plan
from vrf_perception.inference.scorer import fast_scorer
from vrf_perception.inference.selection import select
from vrf_perception.networks.checkpoint import find_checkpoint

MODELS = ["vrf_detr", "mfa_yolo_n"]
CPU, META = torch.device("cpu"), torch.device("meta")


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        self.calls.append((operator, args, kwargs or {}, result))
        return result


def tensors(*values):
    return [x for x in torch.utils._pytree.tree_leaves(values) if isinstance(x, torch.Tensor)]


@pytest.mark.parametrize("tiles", [1, 2])
@pytest.mark.parametrize("model", MODELS)
def test_the_whole_frame_has_fixed_shapes_and_never_touches_the_host(model, tiles):
    """Meta tensors hold no values, so reading one, or a shape that depends on one, raises."""
    scorer, layout = fast_scorer(find_checkpoint(model, None)[0], META, torch.float16), plan((1080, 1920), 640, tiles)
    frames = torch.empty(2, 1080, 1920, 3, dtype=torch.uint8, device=META)
    with Recorder() as recorder:
        packed = graph.whole_frame(frames, layout, scorer, torch.float16)
    assert packed.shape == (2 * len(layout.views), 300 if model == "vrf_detr" else 4000, 15)
    assert packed.dtype == torch.float32
    assert len(recorder.calls) > 300
    assert {
        str(call[0]) for call in recorder.calls if any(x.device != META and x.dim() for x in tensors(call))
    } == set()


@pytest.fixture
def rehearsal(monkeypatch):
    """CUDA graphs acted out on the CPU: a replay repeats the recorded operators on the same buffers, and no Python."""

    class Graph(Recorder):
        captured = 0

        @torch.no_grad()
        def replay(self):
            for operator, args, kwargs, result in self.calls:
                for old, new in zip(tensors(result), tensors(operator(*args, **kwargs)), strict=True):
                    if old.data_ptr() != new.data_ptr():
                        old.copy_(new)

    def capture(recording, stream, capture_error_mode):
        Graph.captured += 1
        return recording

    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "graph", capture)
    monkeypatch.setattr(torch.cuda, "Stream", lambda device: types.SimpleNamespace(synchronize=lambda: None))
    for name in ("stream", "device", "synchronize"):
        monkeypatch.setattr(torch.cuda, name, contextlib.nullcontext)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda self: self)
    monkeypatch.setattr(graph, "WARM_UP_RUNS", 1)
    return Graph


def backend_for(model):
    return graph.GraphBackend(fast_scorer(find_checkpoint(model, None)[0], CPU, torch.float32), CPU, torch.float32)


@pytest.mark.parametrize("model", MODELS)
def test_replays_answer_each_frame_even_when_collected_late(model, rehearsal, eager, scene, assert_same_objects):
    backend, layout, frames = backend_for(model), plan((540, 960), 384), [scene.bgr, scene.bgr[:, ::-1]]
    pending = [backend.submit([frame], layout) for frame in frames]
    with graph._building:  # as while another thread compiles
        pending.append(backend.submit([scene.bgr], layout, lane=1))
    for frame, collect in zip([*frames, scene.bgr], pending, strict=True):
        assert_same_objects(merge([select(collect()[0], eager[model].threshold)], layout), eager[model](frame))
    assert rehearsal.captured == 1


def test_the_least_recently_used_graph_is_dropped(rehearsal, monkeypatch):
    monkeypatch.setattr(graph, "GRAPHS", 2)
    backend, captures = backend_for("mfa_yolo_n"), []
    for width in (40, 50, 40, 60, 40, 50):
        backend.submit([np.zeros((40, width, 3), np.uint8)], plan((40, width), 64))()
        captures.append(rehearsal.captured)
    assert captures == [1, 2, 2, 3, 3, 4]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("backend", ["graph", "compiled"])
@pytest.mark.parametrize("model", MODELS)
def test_on_a_gpu_the_graph_agrees_with_fp32(model, backend, eager, scene, assert_same_objects):
    detector, frames = Detector(model, 384, device="cuda", backend=backend), [scene.bgr, scene.bgr[:, ::-1]] * 2
    for results in (map(detector, frames), detector.stream(frames), detector.batch(frames)):
        for frame, found in zip(frames, results, strict=True):
            assert_same_objects(found, eager[model](frame))
    assert (detector.backend, detector.precision) == (backend, "fp16")
