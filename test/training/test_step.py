import functools

import pytest
import torch
from rendered_task import tiny_recipe
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from vrf_perception.training.distillation import Teacher, find_teacher
from vrf_perception.training.machine import Machine
from vrf_perception.training.objective import Objective
from vrf_perception.training.optimizer import Optimizer
from vrf_perception.training.run import Run
from vrf_perception.training.step import Step


@pytest.fixture
def open_run(task, tmp_path):
    def opened(precision="fp32", **changes):
        return Run(task, tiny_recipe(**changes), tmp_path / precision, Machine("cpu", precision))

    return opened


def snapshot(step):
    return {name: tensor.clone() for name, tensor in step.state().items()}


class Trace(TorchDispatchMode):
    """The kernels that a CUDA graph would record."""

    def __init__(self):
        super().__init__()
        self.kernels = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        leaves = tree_leaves((args, kwargs))
        self.kernels.append((func, [(x.device.type, x.shape) if torch.is_tensor(x) else x for x in leaves]))
        return func(*args, **kwargs or {})


@pytest.mark.parametrize(("model", "teacher"), [("mfa_yolo_n", "mfa_yolo_n"), ("vrf_detr", None)])
def test_the_step_never_waits_for_the_host_and_is_the_same_every_time(open_run, model, teacher):
    """Meta tensors have no values: reading one, or taking a shape from one, raises."""
    meta = torch.device("meta")
    with open_run(model=model, mixup=0.5, turn=0.5, rare_classes=0.5) as run:
        batches = [run.mosaic.batch(0, 0), run.mosaic.batch(1, 1)]
        teacher = teacher and Teacher(find_teacher(teacher), 2, meta)
        objective = Objective(run.start.network, 2, run.recipe, torch.float32, teacher).to(meta)
        step = Step(objective, Optimizer(objective, run.recipe), run.step.pixels.to(meta), batches[0], run.processes)
    assert [x.shape for x in batches[0].tensors()] == [x.shape for x in batches[1].tensors()]
    step(batches[0], 0.1)
    traces = [Trace(), Trace()]
    for trace in traces:
        with trace:
            step._compute()
    assert traces[0].kernels == traces[1].kernels and len(traces[0].kernels) > 1000
    uploads = [f for f, inputs in traces[0].kernels if "lift_fresh" in str(f) or "('cpu'," in str(inputs)]
    assert uploads == []


@pytest.mark.skipif(torch.__version__ < "2.4", reason="this torch cannot trace the denoiser")
def test_the_compiler_takes_each_stage_whole(open_run):
    """Traces without generating code, which takes minutes: benchmarks/training_step.py does that."""
    with open_run(model="vrf_detr", teacher="mfa_yolo_n") as run:
        expected = run.step.gradient()[1]
        run.step.objective.run_stages_through(functools.partial(torch.compile, backend="eager", fullgraph=True))
        assert torch.cosine_similarity(run.step.gradient()[1], expected, 0) > 0.999


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine on which capturing fails")
def test_without_a_compiler_or_graphs_the_step_says_so_and_runs_unchanged(open_run, monkeypatch, caplog):
    def broken_compiler(stage, **options):
        def run_then_fail(*inputs):
            outputs = stage(*inputs)
            if isinstance(outputs, dict):  # after the network has changed its statistics
                raise RuntimeError("no working Triton")
            return outputs

        return run_then_fail

    monkeypatch.setattr(torch, "compile", broken_compiler)
    with open_run() as run:
        before = snapshot(run.step)
        run.step.speed_up(compiled=True, graph=True)
        torch.testing.assert_close(run.step.state(), before, rtol=0, atol=0)
        run.step(run.mosaic.batch(0, 0), 0.001)
        assert run.step.form == "eager" and run.step.losses()["box"] > 0
    assert "cannot be compiled" in caplog.text and "no working Triton" in caplog.text
    assert "cannot be captured" in caplog.text


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_gives_the_gradient_of_fp32(open_run, precision):
    with open_run(canvas=(128, 96)) as exact, open_run(precision, canvas=(128, 96)) as mixed:
        mixed.step.state()["loss_scale"].fill_(16)
        expected, gradient = exact.step.gradient()[1], mixed.step.gradient()[1]
    assert torch.cosine_similarity(gradient, expected, 0) > 0.8
    assert 0.8 < gradient.norm() / expected.norm() < 1.25


def test_an_overflow_in_fp16_skips_the_step_and_halves_the_scale(open_run):
    with open_run("fp16") as run:
        run.step.state()["loss_scale"].fill_(2.0**40)
        before = [parameter.clone() for parameter in run.step.optimizer.parameters]
        run.step(run.mosaic.batch(0, 0), 0.001)
        assert all(map(torch.equal, run.step.optimizer.parameters, before))
        assert run.step.state()["loss_scale"] == 2.0**39
        assert all(tensor.isfinite().all() for tensor in run.step.state().values())


def test_frozen_parts_keep_their_weights_and_statistics(open_run):
    with open_run(freeze=("stem", "stage3")) as run:
        before = snapshot(run.step)
        run.step(run.mosaic.batch(0, 0), 0.001)
        changed = {
            name.split(".")[1]
            for name, x in run.start.network.state_dict(prefix="network.").items()
            if not torch.equal(x, before[name])
        }
    assert "stage4" in changed and not changed & {"stem", "stage3"}


def test_a_student_learns_the_features_of_a_teacher_at_twice_the_resolution(open_run):
    alone = {"class_gain": 0, "box_gain": 0, "distribution_gain": 0}
    with open_run(teacher="vrf_detr", teacher_share=0.5, teacher_gain=1, **alone) as run:
        batch, losses = run.mosaic.batch(0, 0), []
        for _ in range(12):
            run.step(batch, 0.003)
            losses.append(run.step.losses()["distillation"])
        assert run.checkpoint().network()  # nothing of the teacher is in the result
    assert losses[0] > 0.9 and losses[-1] < 0.8
