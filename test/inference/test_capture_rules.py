"""Whole detectors on a fake GPU that enforces CUDA's rules of capture."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from vrf_perception import Detector
from vrf_perception.detections import box_iou
from vrf_perception.errors import ConfigError
from vrf_perception.inference.backends.graph import Lane

RESOLUTION = 160
CUDA = torch.device("cuda", 0)
JETSON_ERROR = 'NVML_SUCCESS == r INTERNAL ASSERT FAILED at "CUDACachingAllocator.cpp":995, please report a bug'


def on_gpu(model="mfa_yolo_n", **options):
    return Detector(**{"model": model, "resolution": RESOLUTION, "precision": "fp32", "device": "cuda"} | options)


@pytest.fixture(scope="module")
def frames(scene):
    """Frames of ten sizes, on three canvases, and what the CPU finds in each."""
    crops = [scene.bgr[150 : 300 + 12 * index, 300:620] for index in range(10)]
    return list(zip(crops, Detector("mfa_yolo_n", RESOLUTION, "fp32", "cpu", "eager").batch(crops), strict=True))


def assert_best_is_found(found, expected):
    assert box_iou(expected.xyxy[:1], found.xyxy).max() > 0.9


def test_two_cameras_ten_sizes_and_a_live_swap_break_no_rule(frames, gpu):
    detector, fixed, answered_by = on_gpu(background=True), frames[0], set()

    def each_size(sizes=10):
        """One camera keeps its size while the other goes through all. Returns whether nothing is left to build."""
        ready = True
        for pair in [(fixed, changing) for changing in frames[:sizes]]:
            for found, (_, expected) in zip(detector.batch([bgr for bgr, _ in pair]), pair, strict=True):
                assert_best_is_found(found, expected)
            answered_by.add(detector.backend)
            ready &= not detector.preparing
        return ready

    while not each_size():
        pass
    captures = gpu.captures
    assert each_size() and gpu.violations == []
    assert (gpu.captures, detector.backend) == (captures, "graph")

    with ThreadPoolExecutor(1) as parameters:
        swap = parameters.submit(on_gpu, resolution=RESOLUTION + 8, background=True)
        while not swap.done():
            assert_best_is_found(detector(fixed[0]), fixed[1])
    detector.close()
    detector = swap.result()
    while not each_size(1):
        pass
    assert (gpu.violations, detector.backend, len(gpu.threads)) == ([], "graph", 1)
    assert answered_by == {"eager", "graph"}


def test_a_frame_is_answered_in_the_middle_of_a_warm_up(frames, gpu, monkeypatch):
    detector, warming_up, answered = on_gpu(background=True), threading.Event(), threading.Event()
    pin = torch.Tensor.pin_memory

    def endless_warm_up(tensor):
        warming_up.set()
        while not answered.is_set():
            tensor.dim()  # an operator of torch's, as in a layer
        return pin(tensor)

    monkeypatch.setattr(torch.Tensor, "pin_memory", endless_warm_up)
    detector(frames[0][0])
    warming_up.wait()
    assert_best_is_found(detector(frames[0][0]), frames[0][1])
    answered.set()
    assert (detector.backend, detector.preparing) == ("eager", True)


def test_evicting_a_graph_leaves_the_others_whole(frames, gpu, monkeypatch):
    monkeypatch.setattr("vrf_perception.inference.runner.CAPACITY", {"cuda": 2})
    detector, captures = on_gpu(), []
    for index in (0, 1, 0, 2, 0, 1):
        assert_best_is_found(detector(frames[index][0]), frames[index][1])
        captures.append(gpu.captures)
    assert (captures, gpu.violations) == ([2, 3, 3, 4, 4, 5], [])
    detector.close()
    gc.collect()
    assert_best_is_found(on_gpu()(frames[0][0]), frames[0][1])
    assert gpu.violations == []


def test_a_failed_capture_costs_only_its_own_size(frames, gpu, monkeypatch, caplog):
    detector, stack = on_gpu(), torch.stack
    detector(frames[0][0])
    with monkeypatch.context() as patch:
        patch.setattr(torch, "stack", lambda parts, *args: (parts[0].sum().item(), stack(parts, *args))[1])
        assert_best_is_found(detector(frames[1][0]), frames[1][1])
    assert detector.backend == "eager" and "graph in fp32 cannot be used: CUDA error" in caplog.text
    for bgr, expected in (frames[0], frames[2]):
        assert_best_is_found(detector(bgr), expected)
        assert (detector.backend, gpu.violations) == ("graph", [])


ILLEGAL_IN_A_CAPTURE = {
    "a pageable upload": lambda x: x.to(CUDA, non_blocking=True),
    "a blocking upload": lambda x: x.pin_memory().to(CUDA),
    "a list's upload": lambda x: x + torch.tensor([1.0, 2.0]),
    "a download": lambda x: x.cpu(),
    "a value": lambda x: x.sum().item(),
    "nonzero": lambda x: x.nonzero(),
    "a mask": lambda x: x[x > 0],
}


@pytest.mark.parametrize("work", ILLEGAL_IN_A_CAPTURE)
def test_the_fake_device_refuses_what_cuda_cannot_capture(work, gpu):
    lane, x, rows = Lane(CUDA), torch.ones(2), torch.tensor([1, 0])
    with pytest.raises(RuntimeError, match="CUDA error"):
        lane.capture(torch.cuda.CUDAGraph(), lambda: ILLEGAL_IN_A_CAPTURE[work](x))
    lane.capture(torch.cuda.CUDAGraph(), lambda: x.pin_memory().to(CUDA, non_blocking=True)[rows])


def test_a_jetson_without_memory_for_autotuning_still_gets_its_graph(gpu, monkeypatch):
    conv2d = F.conv2d

    def without_a_large_workspace(*args, **kwargs):
        if torch.backends.cudnn.benchmark:
            raise RuntimeError(JETSON_ERROR)
        return conv2d(*args, **kwargs)

    monkeypatch.setattr(F, "conv2d", without_a_large_workspace)
    assert (on_gpu().backend, gpu.violations) == ("graph", [])


@pytest.mark.parametrize("background", [False, True])
def test_the_graph_is_tried_again_after_a_lack_of_memory(background, frames, gpu, monkeypatch, caplog):
    monkeypatch.setattr("vrf_perception.inference.runner.RETRY_FRAMES", 3)
    monkeypatch.setattr("vrf_perception.inference.detector.USUAL_FRAME", frames[0][0].shape[:2])

    def no_memory(tensor):
        raise RuntimeError(JETSON_ERROR)

    def answer(count):
        for _ in range(count):
            assert_best_is_found(detector(frames[0][0]), frames[0][1])
            for thread in threading.enumerate():
                if thread.name == "build":
                    thread.join()
        return detector.backend

    with monkeypatch.context() as patch:
        patch.setattr(torch.Tensor, "pin_memory", no_memory)
        detector = on_gpu(background=background)
        assert answer(7) == "eager"
    assert caplog.text.count("graph in fp32 cannot be used: the GPU is out of memory") == 2  # at start, and at frame 3
    assert (answer(3), gpu.violations) == ("graph", [])


def test_a_stream_gives_each_frame_its_own_result_even_if_it_is_abandoned(frames, gpu):
    detector, (bgr, _) = on_gpu(), frames[0]
    pictures = [bgr, bgr[:, ::-1], bgr[::-1], bgr]
    expected = [detector(picture).xyxy for picture in pictures]
    abandoned = detector.stream(pictures[::-1])
    next(abandoned)
    for found, boxes in zip(detector.stream(pictures), expected, strict=True):
        np.testing.assert_array_equal(found.xyxy, boxes)
    np.testing.assert_array_equal(next(abandoned).xyxy, expected[2])


def test_a_torch_without_kernels_for_the_card_is_not_used(gpu, caplog):
    gpu.has_kernels = False
    with pytest.raises(ConfigError, match=r"cannot launch a kernel on cuda:0 .*no kernel image.*; install a build"):
        on_gpu()
    with caplog.at_level("INFO"):
        assert on_gpu(device="auto", backend="eager").device == "cpu"
    assert "on cpu (no GPU: torch" in caplog.text


def test_onnx_runtime_without_a_gpu_provider_is_not_run_on_the_cpu(gpu, caplog):
    assert on_gpu(backend="onnxruntime").description.endswith("graph in fp32 on cuda:0")
    assert "install onnxruntime-gpu" in caplog.text
