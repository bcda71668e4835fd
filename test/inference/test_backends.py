import os
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch

from vrf_perception import Detector
from vrf_perception.inference import ranking
from vrf_perception.inference.backends import onnxruntime
from vrf_perception.inference.ranking import rank_backends
from vrf_perception.inference.runtimes import installed
from vrf_perception.inference.selection import Candidates
from vrf_perception.inference.startup_check import disagreement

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
    assert detector.backend == backend


@pytest.mark.parametrize(
    ("backend", "precision", "expected"),
    [
        ("auto", "auto", "graph in fp16, graph in fp32, eager in fp32"),
        ("auto", "fp32", "graph in fp32, eager in fp32"),
        ("compiled", "auto", "compiled in fp16, compiled in fp32, graph in fp16, graph in fp32, eager in fp32"),
        ("eager", "bf16", "eager in bf16, eager in fp16, eager in fp32"),
    ],
)
def test_the_order_of_paths_on_a_gpu(backend, precision, expected):
    assert ", ".join(map(str, rank_backends(backend, precision, CUDA, cpu_only=False))) == expected


def test_tensorrt_comes_first_unless_the_cpu_was_asked_for(monkeypatch):
    monkeypatch.setattr(ranking, "installed", lambda *names: "openvino" not in names)
    monkeypatch.setattr(onnxruntime, "gpu_providers", lambda: [onnxruntime.TENSORRT, onnxruntime.CUDA])
    assert rank_backends("onnxruntime", "auto", CPU, cpu_only=False)[0] == ("onnxruntime", "fp16", onnxruntime.TENSORRT)
    assert rank_backends("onnxruntime", "auto", CPU, cpu_only=True)[0] == ("onnxruntime", "fp32", onnxruntime.CPU)


def test_new_weights_get_their_own_engine_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    options = [onnxruntime.provider_options(onnxruntime.TENSORRT, model, "fp16", 0) for model in (b"a", b"a", b"b")]
    assert options[0] == options[1] != options[2]


@pytest.fixture
def compiles_to(monkeypatch):
    """Makes torch the only runtime, and the compiled path whatever the test says."""
    monkeypatch.setattr(ranking, "installed", lambda *names: False)
    return lambda change: monkeypatch.setattr(ranking, "compiled", lambda scorer: lambda x: change(*scorer(x)))


def no_triton(boxes, logits):
    raise ImportError("no Triton\nand a long trace")


FAULTS = {
    "cannot be built": (no_triton, "no Triton. Trying eager in fp32"),
    "scores collapse": (lambda boxes, logits: (boxes, logits * 0 - 6.8), "finds only 0%"),
    "boxes shift": (lambda boxes, logits: (boxes + 3, logits), "finds only"),
    "half are missed": (lambda boxes, logits: (boxes, logits - 9 * (boxes[..., :1] > 192)), "finds only"),
    "objects are invented": (lambda boxes, logits: (boxes, logits + 20 * (logits.amax(-1, True) < -6)), "fp32 finds"),
    "overflow": (lambda boxes, logits: (boxes, logits * torch.inf), "not finite"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_fast_path_is_reported_and_passed_over(fault, compiles_to, caplog, eager, scene, assert_same_objects):
    change, message = FAULTS[fault]
    compiles_to(change)
    detector = Detector("mfa_yolo_n", 384, device="cpu", backend="compiled")
    assert (detector.backend, detector.precision) == ("eager", "fp32")
    assert message in caplog.text
    assert_same_objects(detector(scene.bgr), eager["mfa_yolo_n"](scene.bgr))


def test_a_path_that_is_wrong_only_for_a_later_shape_is_caught(compiles_to, eager, scene, assert_same_objects):
    compiles_to(lambda boxes, logits: (boxes + (0 if boxes.shape[1] == 1764 else 5), logits))
    detector = Detector("mfa_yolo_n", 384, device="cpu", backend="compiled")
    assert detector.backend == "compiled"
    assert_same_objects(detector(scene.bgr[:, :801]), eager["mfa_yolo_n"](scene.bgr[:, :801]))
    assert detector.backend == "eager"


def test_rounding_is_no_disagreement_where_there_is_nothing_to_find():
    random = np.random.default_rng(0)
    plain, fast = (Candidates(random.uniform(0, 64, (84, 4)), random.normal(-4, 0.1, (84, 2))) for _ in range(2))
    assert disagreement(plain, fast) is None
    assert "best score is 0.001" in disagreement(plain, fast._replace(logits=fast.logits - 3))


@pytest.mark.parametrize("succeeds", [True, False])
def test_frames_are_answered_while_compiling(succeeds, compiles_to, scene):
    release = threading.Event()
    compiles_to(lambda *out: release.wait(60) and (out if succeeds else no_triton(*out)))
    detector = Detector("mfa_yolo_n", 384, device="cpu", backend="compiled", background=True)
    assert len(detector(scene.bgr)) > 5
    assert detector.backend == "eager"
    release.set()
    for _ in range(2):  # the usual frame size, then this one
        for thread in threading.enumerate():
            if thread.name == "compile":
                thread.join(60)
        assert len(detector(scene.bgr)) > 5
    assert detector.backend == ("compiled" if succeeds else "eager")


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
