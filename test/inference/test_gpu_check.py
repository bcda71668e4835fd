"""scripts/gpu_check.py, rehearsed on the fake GPU."""

import importlib.util
import json
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

SCRIPT = Path(__file__).parents[2] / "scripts" / "gpu_check.py"


@pytest.fixture
def script(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    spec = importlib.util.spec_from_file_location("gpu_check", SCRIPT)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def test_every_step_runs_and_a_failed_one_does_not_stop_the_rest(script, gpu, monkeypatch, capsys):
    def in_this_process(deadline, step, cache=None):
        try:
            return script.STEPS[step[0]](*step[1:])
        except RuntimeError as error:
            return f"FAILED: {error}"

    monkeypatch.setitem(sys.modules, "tensorrt", None)
    monkeypatch.setattr("vrf_perception.inference.ranking.DTYPES", dict.fromkeys(("fp16", "fp32"), torch.float32))
    monkeypatch.setattr("vrf_perception.inference.ranking.GRAPH_FORMS", ["cuda"])
    script.DTYPES = {"fp16": torch.float32}
    script.run_step, script.installed, script.RUNS = in_this_process, lambda name: name != "triton", 2
    script.ROWS = {"cuda": {"compiled": ("fp16",), "tensorrt": ("fp16",), "graph": ("fp16",)}}
    script.FLIGHT_RESOLUTION = 96
    script.SIZES = [(320, 180), (160, 90), (120, 160)]
    monkeypatch.setattr("vrf_perception.inference.detector.USUAL_FRAME", (180, 320))
    assert script.check(torch.device("cuda", 0), ["mfa_yolo_n"], 96, 5) == 1
    lines = capsys.readouterr().out.splitlines()
    assert "| `compiled` | `fp16` | needs triton |" in lines
    assert "| `tensorrt` | `fp16` | FAILED: it fell back to graph in fp16 |" in lines
    assert sum(line.startswith("| `graph` | `fp16` | ") and line.endswith(" ms, 100% |") for line in lines) == 1
    assert sum("on graph in fp16; the slowest frame took" in line for line in lines) == 3
    assert sum(line.startswith("| `stream()` at 96 px | ") and "100%, on graph in fp16" in line for line in lines) == 1
    assert sum(line.startswith("| a frame at 96 px | ") and line.endswith(" ms, 100% |") for line in lines) == 1
    assert "| attention kernels | none |" in lines
    assert gpu.violations == []


def test_it_names_the_kernel_that_runs_attention(script):
    assert script.attention_kernels("cpu", 64, "vrf_detr") == "flash_attention_for_cpu"


@pytest.mark.parametrize("hung", [None, "time_row", "time_stream", "attention_kernels", "scenario", "fill_cache"])
def test_it_fails_if_any_step_does_not_finish(hung, script, gpu, monkeypatch, capsys):
    def run(command, timeout, **options):
        if json.loads(command[-1])[0] == hung:
            raise subprocess.TimeoutExpired(command, timeout)
        return subprocess.CompletedProcess(command, 0, "done", "")

    monkeypatch.setattr(subprocess, "run", run)
    script.missing = lambda *row: None
    assert script.check(torch.device("cuda", 0), ["mfa_yolo_n"], 96, 5) == (hung is not None)
    report = capsys.readouterr().out
    assert ("out of time" in report) == (hung is not None)
    assert "| a frame at 960 px |" in report and "| `stream()` at 960 px |" in report


def test_a_step_runs_in_a_process_of_its_own_with_only_torch_opencv_and_safetensors(script, tmp_path, monkeypatch):
    for name in ("scipy", "yaml", "PIL", "pymap3d", "onnx", "rclpy"):
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    step = ("time_row", "cpu", 64, "mfa_yolo_n", "eager", "fp32")
    assert script.run_step(time.monotonic() + 600, step).endswith(" ms, 100%")
    assert script.run_step(time.monotonic(), step) == "FAILED: out of time"
    monkeypatch.setattr(sys, "executable", "false")
    assert script.run_step(time.monotonic() + 600, step) == "FAILED: exit status 1"
