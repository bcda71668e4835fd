"""The CUDA graph path: what can be proven on a CPU, and the real thing where there is a GPU."""

import pytest
import torch
from fake_cuda import Recorder, tensors

from vrf_perception import Detector
from vrf_perception.inference.backends import graph
from vrf_perception.inference.layout import plan
from vrf_perception.inference.scorer import fast_scorer
from vrf_perception.networks.checkpoint import find_checkpoint

MODELS = ["vrf_detr", "mfa_yolo_n"]
META = torch.device("meta")


@pytest.mark.parametrize("tiles", [1, 2])
@pytest.mark.parametrize("model", MODELS)
def test_the_whole_frame_has_fixed_shapes_and_never_touches_the_host(model, tiles):
    """Meta tensors hold no values, so reading one, or a shape that depends on one, raises."""
    scorer, layout = fast_scorer(find_checkpoint(model, None)[0], META, torch.float16), plan((1080, 1920), 640, tiles)
    frames = torch.empty(2, 1080, 1920, 3, dtype=torch.uint8, device=META)
    with Recorder() as recorder:
        packed = graph.whole_frame(frames, layout, scorer, torch.float16)
    assert packed.shape[::2] == (2 * len(layout.views), 14) and 300 <= packed.shape[1] <= 4000
    assert packed.dtype == torch.float32
    assert len(recorder.calls) > 300
    assert {
        str(call[0]) for call in recorder.calls if any(x.device != META and x.dim() for x in tensors(call))
    } == set()


def test_resize_and_top_k_take_few_operators_and_nms_is_left_to_the_host():
    outputs = torch.empty(1, 10710, 4, device=META), torch.empty(1, 10710, 10, device=META)
    frames = torch.empty(1, 1080, 1920, 3, dtype=torch.uint8, device=META)
    with Recorder() as recorder:
        graph.whole_frame(frames, plan((1080, 1920), 960), lambda canvases: outputs, torch.float16)
    assert 5 < sum(not call[0].is_view and "empty" not in str(call[0]) for call in recorder.calls) <= 10


@pytest.mark.parametrize("model", MODELS)
def test_replays_find_what_the_cpu_finds(model, eager, scene, assert_same_objects, request):
    frames = [scene.bgr, scene.bgr[:, ::-1]]
    expected, gpu = eager[model].batch(frames), request.getfixturevalue("gpu")
    request.getfixturevalue("monkeypatch").setattr("vrf_perception.inference.detector.USUAL_FRAME", (540, 960))
    detector = Detector(model, 384, "fp32", "cuda")
    for frame, wanted in zip(frames, expected, strict=True):
        assert_same_objects(detector(frame), wanted)
    assert (detector.backend, gpu.captures, gpu.violations) == ("graph", 1, [])


def test_a_frame_is_staged_without_waking_torchs_threads(scene, gpu):
    detector, frames = Detector("mfa_yolo_n", 64, "fp32", "cuda"), [scene.bgr, scene.bgr[:, ::-1]]
    detector(scene.bgr)
    with Recorder() as on_this_thread:
        for frame in frames:
            detector(frame)
    assert [str(call[0]) for call in on_this_thread.calls if not call[0].is_view] == []


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("backend", ["graph", "compiled", "tensorrt"])
@pytest.mark.parametrize("model", MODELS)
def test_on_a_gpu_the_graph_agrees_with_fp32(model, backend, eager, scene, assert_same_objects):
    if backend == "tensorrt":
        pytest.importorskip("tensorrt")
    detector, frames = Detector(model, 384, device="cuda", backend=backend), [scene.bgr, scene.bgr[:, ::-1]] * 2
    for results in (map(detector, frames), detector.stream(frames), detector.batch(frames)):
        for frame, found in zip(frames, results, strict=True):
            assert_same_objects(found, eager[model](frame))
    assert (detector.backend, detector.precision) == (backend, "fp16")
