import dataclasses
import os
import subprocess
import sys
import threading
import types

import numpy as np
import pytest
import torch

from vrf_perception import Detector
from vrf_perception.inference import ranking
from vrf_perception.inference.backends import Request, onnxruntime, openvino
from vrf_perception.inference.build import Build
from vrf_perception.inference.layout import plan
from vrf_perception.inference.ranking import rank_backends
from vrf_perception.inference.runtimes import installed
from vrf_perception.inference.scorer import fast_scorer
from vrf_perception.inference.startup_check import disagreement, probe_frame
from vrf_perception.networks.checkpoint import find_checkpoint

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")


@pytest.mark.parametrize("model", ["vrf_detr", "mfa_yolo_n"])
@pytest.mark.parametrize(
    ("backend", "precision"), [("openvino", "auto"), ("openvino", "fp32"), ("onnxruntime", "auto")]
)
def test_each_runtime_finds_what_torch_finds(model, backend, precision, eager, scene, assert_same_objects):
    if not installed(backend, "onnx"):
        pytest.skip(f"needs {backend}")
    detector = Detector(model, 384, precision, "cpu", backend)
    assert_same_objects(detector(scene.bgr), eager[model](scene.bgr))
    if model == "mfa_yolo_n":
        assert_same_objects(detector(scene.bgr[:, :801]), eager[model](scene.bgr[:, :801]))
    native = openvino.native_precisions()[0] if (backend, precision) == ("openvino", "auto") else "fp32"
    assert (detector.backend, detector.precision) == (backend, native)


@pytest.mark.parametrize(("on_arm", "fastest"), [(True, "fp16"), (False, "fp32")])
def test_fp16_is_openvinos_default_on_an_arm_cpu_only(on_arm, fastest, monkeypatch):
    core = types.SimpleNamespace(get_property=lambda device, name: ["FP32", "FP16", "INT8"])
    monkeypatch.setattr(openvino, "_core", lambda: core)
    monkeypatch.setattr(openvino, "ON_ARM", on_arm)
    monkeypatch.setattr(ranking, "installed", lambda *names: True)
    assert rank_backends("auto", "auto", CPU, cpu_only=True)[0][:2] == ("openvino", fastest)


@pytest.mark.parametrize(
    ("backend", "precision", "expected"),
    [
        ("auto", "auto", "graph fp16, graph fp32, eager fp16, eager fp32"),
        ("auto", "fp32", "graph fp32, eager fp32"),
        ("auto", "int8", "tensorrt int8, tensorrt fp16, tensorrt fp32, graph fp16, graph fp32, eager fp16, eager fp32"),
        ("compiled", "auto", "compiled fp16, compiled fp32, graph fp16, graph fp32, eager fp16, eager fp32"),
        ("eager", "bf16", "eager bf16, eager fp16, eager fp32"),
    ],
)
def test_the_order_of_back_ends_on_a_gpu(backend, precision, expected):
    assert ", ".join(f"{c.backend} {c.precision}" for c in rank_backends(backend, precision, CUDA, False)) == expected


@pytest.mark.parametrize(
    ("runtimes", "first"),
    [({"openvino", "onnxruntime"}, "openvino"), ({"onnxruntime"}, "onnxruntime"), (set(), "openvino")],
)
def test_int8_is_tried_first_when_asked_for_and_never_otherwise(runtimes, first, monkeypatch):
    monkeypatch.setattr(ranking, "installed", lambda name, *others: name in runtimes)
    assert rank_backends("auto", "int8", CPU, cpu_only=True)[0][:2] == (first, "int8")
    assert "int8" not in {choice.precision for choice in rank_backends("auto", "auto", CPU, cpu_only=True)}


def test_onnx_runtimes_tensorrt_comes_first_unless_the_cpu_was_asked_for(monkeypatch):
    monkeypatch.setattr(ranking, "installed", lambda *names: "openvino" not in names)
    monkeypatch.setattr(onnxruntime, "gpu_providers", lambda: [onnxruntime.TENSORRT, onnxruntime.CUDA])
    assert rank_backends("onnxruntime", "auto", CPU, cpu_only=False)[0][:3] == (
        "onnxruntime",
        "fp16",
        onnxruntime.TENSORRT,
    )
    assert rank_backends("onnxruntime", "auto", CPU, cpu_only=True)[0][:3] == ("onnxruntime", "fp32", onnxruntime.CPU)


def test_new_weights_get_their_own_engine_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    options = [onnxruntime.provider_options(onnxruntime.TENSORRT, model, 0) for model in (b"a", b"a", b"b")]
    assert options[0] == options[1] != options[2]
    assert "trt_fp16_enable" not in options[0]  # it would override the fp32 of the box arithmetic


@pytest.fixture
def compiles_to(monkeypatch):
    """Makes torch the only runtime, and changes the compiled back end's outputs as the test says. Lists its builds."""
    monkeypatch.setattr(ranking, "installed", lambda *names: False)

    def install(change, while_building=lambda: None):
        builds, scorers = [], {}

        def compiled_model(factory, choice, build):
            def load(shape, build):
                builds.append(shape)
                while_building()
                if factory not in scorers:
                    scorers[factory] = fast_scorer(factory._checkpoint, CPU, torch.float32)
                return lambda canvases: change(canvases, *scorers[factory](canvases))

            return types.SimpleNamespace(load=load)

        monkeypatch.setattr(ranking.BackendFactory, "_compiled_model", compiled_model)
        return builds

    return install


def compiled(resolution=384, **options):
    return Detector("mfa_yolo_n", resolution, device="cpu", backend="compiled", **options)


def unchanged(canvases, boxes, logits):
    return boxes, logits


def no_triton(*outputs):
    raise ImportError("no Triton\nand a long trace")


def finish_builds():
    for thread in threading.enumerate():
        if thread.name == "build":
            thread.join()


def openvino_error(*outputs):
    raise RuntimeError(
        "Exception from src/inference/src/cpp/core.cpp:117:\n"
        "Check 'is_axis_valid(axis, r)' failed at src/core/src/validation_util.cpp:336:\n"
        "While validating node 'opset1::ReduceSum ReduceSum_2 (Power_1[0]:f32[1,64])' with friendly_name 'sum':\n"
        "Axis 9 out of the tensor rank range [-4, 3].\n\n"
    )


FAULTS = {
    "the cause comes last": (openvino_error, "cannot be used: Axis 9 out of the tensor rank range"),
    "cannot be built": (no_triton, "no Triton. Trying eager in fp32"),
    "scores collapse": (lambda _, boxes, logits: (boxes, logits * 0 - 6.8), "finds only 0%"),
    "boxes shift": (lambda _, boxes, logits: (boxes + 3, logits), "finds only"),
    "half are missed": (lambda _, boxes, logits: (boxes, logits - 9 * (boxes[..., :1] > 192)), "finds only"),
    "objects are invented": (
        lambda _, boxes, logits: (boxes, logits + 20 * (logits.amax(-1, True) < -4)),
        "fp32 finds",
    ),
    "overflow": (lambda _, boxes, logits: (boxes, logits * torch.inf), "not finite"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_back_end_is_reported_and_passed_over(fault, compiles_to, caplog, eager, scene, assert_same_objects):
    change, message = FAULTS[fault]
    compiles_to(change)
    detector = compiled()
    assert (detector.backend, detector.precision) == ("eager", "fp32")
    assert message in caplog.text
    assert_same_objects(detector(scene.bgr), eager["mfa_yolo_n"](scene.bgr))


def test_a_back_end_that_is_wrong_only_for_a_later_shape_is_caught(compiles_to, eager, scene, assert_same_objects):
    compiles_to(lambda canvases, boxes, logits: (boxes + (0 if canvases.shape[1] == 224 else 5), logits))
    detector = compiled()
    assert_same_objects(detector(scene.bgr[:, :801]), eager["mfa_yolo_n"](scene.bgr[:, :801]))
    assert detector.backend == "eager"
    assert_same_objects(detector(scene.bgr), eager["mfa_yolo_n"](scene.bgr))
    assert detector.backend == "compiled"


@pytest.fixture(scope="module", params=["vrf_detr", "mfa_yolo_n"])
def nothing_found(request):
    """The probe picture's candidates in fp32 and in bf16, from weights that score nothing in it."""
    shipped, layout = find_checkpoint(request.param, None)[0], plan((540, 960), 320)
    biases = {name: x - 8 for name, x in shipped.tensors.items() if "class" in name and x.shape == (10,)}
    factory = ranking.BackendFactory(dataclasses.replace(shipped, tensors=shipped.tensors | biases), CPU)
    backends = (
        factory.reference(ranking.BackendChoice("eager", "bf16"), Request(layout), Build()),
        factory.make(ranking.BackendChoice("eager", "bf16"), Request(layout), Build()),
    )
    plain, fast = (backend.submit([probe_frame(layout)], layout)()[0] for backend in backends)
    assert plain.logits.max() < -4
    return plain, fast


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_wrong_boxes_are_caught_whatever_the_weights_score(nothing_found, precision):
    plain, fast = nothing_found
    assert disagreement(plain, fast, precision) is None
    best = fast.boxes[fast.logits.max(1).argmax()]
    for boxes in (fast.boxes * 0, fast.boxes + 4, fast.boxes[:, [1, 0, 3, 2]], fast.boxes * 0 + best):
        assert "of its best boxes" in disagreement(plain, fast._replace(boxes=boxes), precision)
    assert "of its best boxes" in disagreement(plain, fast._replace(logits=fast.logits[:, ::-1]), precision)
    assert "best score" in disagreement(plain, fast._replace(logits=fast.logits - 3), precision)


def test_int8_is_allowed_its_coarser_rounding(nothing_found):
    plain = nothing_found[0]._replace(logits=nothing_found[0].logits + 8)
    rounded = plain._replace(logits=plain.logits + 0.5)
    assert disagreement(plain, rounded, "int8") is None
    assert "finds only" in disagreement(plain, rounded, "fp16")


@pytest.mark.parametrize("succeeds", [True, False])
def test_frames_are_answered_while_compiling(succeeds, compiles_to, scene):
    release = threading.Event()
    compiles_to(unchanged if succeeds else no_triton, while_building=release.wait)
    detector = compiled(background=True)
    assert len(detector(scene.bgr)) > 5
    assert (detector.backend, detector.preparing) == ("eager", True)
    release.set()
    finish_builds()
    assert len(detector(scene.bgr)) > 5
    assert (detector.backend, detector.preparing) == ("compiled" if succeeds else "eager", False)


def test_more_sizes_than_fit_in_memory_are_not_rebuilt_in_turn(compiles_to, monkeypatch):
    monkeypatch.setattr("vrf_perception.inference.runner.CAPACITY", {"cpu": 2})
    monkeypatch.setattr("vrf_perception.inference.runner.IDLE_FRAMES", 5)
    builds, detector = compiles_to(unchanged), compiled(96, background=True)

    def show(heights):
        for height in heights:
            finish_builds()
            detector(np.zeros((height, 96, 3), np.uint8))
        return [shape[1] for shape in builds]

    assert show([64, 96, 32] * 4) == [64, 96]
    assert show([64, 32] * 4) == [64, 96, 32]
    assert detector.backend == "compiled"


@pytest.mark.skipif(not installed("openvino", "onnx"), reason="needs OpenVINO")
def test_a_new_size_is_traced_in_another_process_while_torch_answers(
    eager, scene, assert_same_objects, tmp_path, monkeypatch
):
    detector, bgr = Detector("mfa_yolo_n", 384, device="cpu", backend="openvino", background=True), scene.bgr[:, :700]
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(torch.onnx.utils, "export", no_triton)
    for backend in ("eager", "openvino"):
        assert_same_objects(detector(bgr), eager["mfa_yolo_n"](bgr))
        assert detector.backend == backend
        finish_builds()


@pytest.mark.skipif(not installed("openvino", "onnx"), reason="needs OpenVINO")
def test_signals_still_arrive_after_another_thread_has_closed_a_detector():
    program = """
import signal, sys, threading
from vrf_perception import Detector
signal.signal(signal.SIGTERM, lambda *_: sys.exit(42))
closing = threading.Thread(target=Detector("mfa_yolo_n", 384, device="cpu", backend="openvino").close)
closing.start(), closing.join()
signal.raise_signal(signal.SIGTERM)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 42


@pytest.mark.skipif(not installed("openvino", "onnxruntime"), reason="needs both runtimes")
def test_runtimes_load_with_their_usage_reports_off(tmp_path):
    program = """
import os, sys
from vrf_perception.inference.runtimes import import_onnxruntime, import_openvino
import_onnxruntime(), import_openvino()
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
assert not any(module for name, module in sys.modules.items() if name.startswith("openvino_telemetry"))
"""
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"HOME": str(tmp_path)}, check=True)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []
