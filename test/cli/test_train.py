"""`vrf train` as real processes: killed, interrupted, under torchrun, and without the extras."""

import os
import signal
import socket
import subprocess
import sys
import time

import pytest
import safetensors.torch
import torch
from rendered_task import write_task

from vrf_perception.cli import main
from vrf_perception.networks.checkpoint import Checkpoint

TINY = "--model mfa_yolo_n --resolution 96 --batch 2 --device cpu --val none --set canvas=64,64 mixup=0.5".split()  # noqa: SIM905
ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
WITHOUT_EXTRAS = """
import sys
for name in "rclpy scipy matplotlib jinja2 faster_coco_eval rosbags torchvision onnx onnxruntime openvino".split():
    sys.modules[name] = None
from vrf_perception.cli import main
sys.exit(main())
"""
EACH_RANK = """
import sys
from rendered_task import tiny_recipe
from safetensors.torch import save_file
from vrf_perception.training.machine import Machine
from vrf_perception.training.run import Run
from vrf_perception.training.trainer import Trainer

with Run(sys.argv[1], tiny_recipe(epochs=1, val="auto", validations=2), sys.argv[2], Machine("cpu")) as run:
    assert Trainer(run, 0).train().finished
    tensors = {name: tensor.contiguous() for name, tensor in run.step.state().items()}
    save_file(tensors | {"images": run.step.pixels}, f"{sys.argv[2]}.{run.processes.rank}")
"""


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    return write_task(tmp_path_factory.mktemp("task"), train=12, val=2)


def start(task, out, *options):
    command = [sys.executable, "-c", WITHOUT_EXTRAS, "train", str(task), "--out", str(out), *options, *TINY]
    return subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def steps_saved(out):
    return Checkpoint.load(out / "last.safetensors").training["steps"] if (out / "state.safetensors").exists() else 0


def wait_for_step(process, out, step):
    while steps_saved(out) < step:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.05)


def test_a_killed_streaming_run_resumes_to_the_uninterrupted_runs_weights_without_any_extra(task, tmp_path):
    options, whole, broken = ("--epochs", "4", "--memory", "0.0002"), tmp_path / "whole", tmp_path / "broken"
    uninterrupted = start(task, whole, *options)
    for stop, status in ((signal.SIGKILL, [-signal.SIGKILL]), (signal.SIGTERM, [130, -signal.SIGINT])):  # a shell's 130
        process = start(task, broken, *options, "--save-every", "0")
        wait_for_step(process, broken, steps_saved(broken) + 3)
        process.send_signal(stop)
        assert "Traceback" not in process.communicate()[1] and process.returncode in status
    assert steps_saved(broken) < 24

    printed, said = start(task, broken, *options).communicate()
    assert "continuing" in said and "streamed" in said and printed.strip() == str(broken / "last.safetensors")
    assert uninterrupted.communicate() and uninterrupted.returncode == 0
    expected, resumed = (safetensors.torch.load_file(out / "state.safetensors") for out in (whole, broken))
    assert expected["optimizer.steps"] == 24
    torch.testing.assert_close(resumed, expected, rtol=0, atol=0)
    assert {path.name for path in broken.iterdir()} == {
        "run.json",
        "state.safetensors",
        "last.safetensors",
        "history.csv",
    }


def test_two_processes_under_torchrun_see_different_images_and_end_with_identical_weights(task, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"]
    local = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
    command = [*torchrun, *local, sys.executable, "-c", EACH_RANK, str(task), str(tmp_path / "run")]
    subprocess.run(command, env=ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path)}, check=True, timeout=600)

    first, second = (safetensors.torch.load_file(tmp_path / f"run.{rank}") for rank in (0, 1))
    assert not torch.equal(first.pop("images"), second.pop("images"))
    assert first["optimizer.steps"] == 3  # 12 images, 2 processes, 2 canvases each
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert Checkpoint.load(tmp_path / "run/best.safetensors").training["hardware"] == "2 x CPU"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--recipe", "fastest"], "unknown recipe 'fastest': choose from mfa_yolo_continue"),
        (["--set", "without=cgf"], "unknown part of mfa_yolo_n"),
        (["--set", "teacher=absent.safetensors"], "no checkpoint file"),
        (["--backend", "graph"], "needs a CUDA device"),
        (["--memory", "0"], "raise --memory"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_no_folder(task, tmp_path, capsys, options, message):
    assert main(["train", str(task), "--out", str(tmp_path / "run"), *TINY, *options]) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert not (tmp_path / "run").exists()
