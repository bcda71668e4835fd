import csv
import json
import os
import shutil

import cv2
import numpy as np
import pytest
import torch
from rendered_task import CLASSES, scene, tiny_recipe, write_task

from vrf_perception.detections import box_iou
from vrf_perception.errors import ConfigError, DataError
from vrf_perception.networks.checkpoint import Checkpoint
from vrf_perception.ros.client import running_node
from vrf_perception.training.machine import Machine, tensor_float_32
from vrf_perception.training.recipe import Recipe
from vrf_perception.training.run import Run
from vrf_perception.training.trainer import DivergedError, Trainer, train

CPU, ONE_STEP = Machine("cpu"), Machine("cpu", stop_after=0)


def history(folder):
    return list(csv.DictReader((folder / "history.csv").read_text().splitlines()))


@pytest.mark.parametrize(("model", "batch", "epochs"), [("mfa_yolo_n", 4, 8), ("vrf_detr", 2, 8)])
def test_a_new_two_class_task_is_learnt_and_the_node_flies_the_result(tmp_path_factory, tmp_path, model, batch, epochs):
    task = write_task(tmp_path_factory.mktemp("task"), val=20)
    brief = {"resolution": 160, "zoom": (0.85, 1.15), "denoising_pairs": 10, "validations": 2}
    outcome = train(task, Recipe(model, batch=batch, epochs=epochs, **brief), tmp_path, CPU)
    checkpoint = Checkpoint.load(outcome.weights)
    assert outcome.finished and checkpoint.class_names == CLASSES
    assert checkpoint.training["validation"]["AP50"] > 85
    assert checkpoint.training["validation"]["AP"] == max(float(row["AP"]) for row in history(tmp_path) if row["AP"])
    assert checkpoint.threshold == checkpoint.training["validation"]["threshold"]
    assert len(checkpoint.int8_ranges) > 50
    assert checkpoint.training["start"]["file"] == f"{model}.safetensors"
    assert cv2.imread(str(tmp_path / "curves.png")).std() > 10

    right = spare = 0
    with running_node({"weights": outcome.weights, "resolution": 160, "backend": "eager", "precision": "fp32"}) as node:
        for bgr, boxes, classes in map(scene, range(2000, 2005)):
            found = node.detect(bgr).detections
            hits = (box_iou(boxes, found.xyxy) > 0.5) & (classes[:, None] == found.class_id)
            right, spare = right + hits.any(1).sum(), spare + len(found) - hits.any(1).sum()
        assert node.class_names == CLASSES
    assert right >= 24 and spare <= 6  # of 30


@pytest.mark.parametrize(
    "changes",
    [
        {"source": "vrf_detr_paper", "model": "vrf_detr", "without": ("msrf", "gmsc", "cgf")},
        {"source": "mfa_yolo_paper", "model": "mfa_yolo_s", "without": ("psap", "ddh"), "dilations": (1, 2, 3)},
        {"source": "mfa_yolo_paper", "model": "mfa_yolo_m"},
    ],
    ids=lambda changes: changes["model"],
)
def test_the_papers_recipes_and_ablations_train_from_scratch(task, tmp_path, changes):
    changes = changes | {"resolution": 64, "canvas": (64, 64), "batch": 2}
    with Run(task, Recipe.load(changes.pop("source"), **changes), tmp_path, CPU) as run:
        before = run.checkpoint()
        for number in range(2):
            run.step(run.mosaic.batch(number, 0), run.recipe.learning_rate)
        assert all(0 < loss < 100 for loss in run.step.losses().values())
        checkpoint = run.checkpoint()
    moved = [not torch.equal(tensor, before.tensors[name]) for name, tensor in checkpoint.tensors.items()]
    assert np.mean(moved) > 0.9 and checkpoint.network()
    assert checkpoint.training["start"] == "scratch"
    assert set(checkpoint.architecture.without) == set(changes.get("without", ()))


def test_a_budget_in_minutes_adds_up_over_calls(task, tmp_path):
    recipe = tiny_recipe(epochs=None, minutes=0.03)
    assert not train(task, recipe, tmp_path, ONE_STEP).finished
    first = Checkpoint.load(tmp_path / "last.safetensors").training
    assert train(task, recipe, tmp_path, CPU).finished
    last = Checkpoint.load(tmp_path / "last.safetensors").training
    assert (first["steps"], last["share_of_budget"]) == (1, 1) and last["minutes"] >= 0.03
    assert float(history(tmp_path)[0]["done"]) == pytest.approx(first["share_of_budget"], abs=1e-3)

    written = (tmp_path / "last.safetensors").stat().st_mtime_ns
    assert train(task, recipe, tmp_path, CPU).finished
    assert (tmp_path / "last.safetensors").stat().st_mtime_ns == written


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_checkpoint(task, tmp_path):
    train(task, tiny_recipe(), tmp_path, ONE_STEP)
    good = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with Run(task, tiny_recipe(), tmp_path, Machine("cpu", save_every=0)) as run:
        run.step.state()["network.head.level_scale"].fill_(3e38)
        with pytest.raises(DivergedError, match=r"loss is not finite at step 2; .*last.safetensors is from step 1"):
            Trainer(run, 0).train()
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == good
    assert Checkpoint.load(tmp_path / "last.safetensors").network()


def test_empty_images_zero_size_boxes_and_crowds_in_visdrones_layout(tmp_path):
    crowd = [f"{x * 5},{y * 4},4,3,1,4,0,0" for x in range(30) for y in range(30)]
    for name, lines in enumerate(([], ["9,9,0,0,1,1,0,0", "20,20,0,9,1,1,0,0", "0,0,50,50,0,0,0,0"], crowd)):
        for folder in ("images", "annotations"):
            (tmp_path / "data" / folder).mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(tmp_path / f"data/images/{name}.jpg"), scene(name)[0])
        (tmp_path / f"data/annotations/{name}.txt").write_text("\n".join(lines))
    outcome = train(tmp_path / "data", tiny_recipe(batch=1, epochs=1, mosaic=0), tmp_path / "run", CPU)
    assert outcome.finished and len(Checkpoint.load(outcome.weights).class_names) == 10
    assert np.count_nonzero([float(row["box"]) for row in history(tmp_path / "run")]) == 1


def test_a_broken_image_is_named(tmp_path):
    data = write_task(tmp_path / "data", train=4, val=0)
    image = data / "images/train/0002.png"
    image.write_bytes(image.read_bytes()[:200])
    with pytest.raises(DataError, match=r"0002\.png"):
        train(data, tiny_recipe(), tmp_path / "run", CPU)


def test_a_folder_with_other_files_or_another_run_is_left_alone(task, tmp_path):
    (tmp_path / "last.safetensors").write_text("mine")
    with pytest.raises(ConfigError, match="holds other files"):
        train(task, tiny_recipe(), tmp_path, CPU)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]

    out = tmp_path / "run"
    with Run(task, tiny_recipe(), out, CPU), pytest.raises(ConfigError, match="another process is training"):
        train(task, tiny_recipe(), out, CPU)
    train(task, tiny_recipe(), out, ONE_STEP)
    with pytest.raises(ConfigError, match="whose batch is 2, not 3"):
        train(task, tiny_recipe(batch=3), out, CPU)
    (out / "run.json").write_text(json.dumps(json.loads((out / "run.json").read_text()) | {"version": 2}))
    with pytest.raises(ConfigError, match="format version 2"):
        train(task, tiny_recipe(), out, CPU)


def test_the_default_folder_follows_the_command_and_no_path_is_recorded(task, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = train(task, tiny_recipe(), machine=ONE_STEP).weights
    assert train(task, tiny_recipe(), machine=ONE_STEP).weights == first
    mine = shutil.copy(first, tmp_path / "mine.safetensors")
    second = train(task, tiny_recipe(weights=str(mine)), machine=ONE_STEP).weights
    training = Checkpoint.load(second).training
    assert second != first and (training["steps"], training["start"]["training"]["steps"]) == (1, 2)
    assert str(tmp_path.parent) not in json.dumps(training)


def test_a_weight_too_large_for_the_checkpoint_is_a_divergence(task, tmp_path):
    train(task, tiny_recipe(), tmp_path, ONE_STEP)
    with Run(task, tiny_recipe(), tmp_path, CPU) as run, torch.no_grad():
        run.start.network.down4.conv.weight.mul_(1e9)  # its batch norm hides this from the loss
        run.folder.save(run.step.state(), run.progress)
    with pytest.raises(DivergedError, match="weights are not finite"):
        train(task, tiny_recipe(), tmp_path, ONE_STEP)
    assert Checkpoint.load(tmp_path / "last.safetensors").network()


def test_running_out_of_memory_is_one_line_and_a_smaller_run_takes_the_folder(task, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ConfigError, match="out of memory: lower --batch"):
        patch.setattr("vrf_perception.training.objective.paint", lambda *_: torch.empty(2**60, dtype=torch.uint8))
        train(task, tiny_recipe(batch=4), tmp_path, CPU)
    assert train(task, tiny_recipe(), tmp_path, ONE_STEP).weights.is_file()


def test_a_moved_result_is_written_again_or_named_and_new_images_make_a_new_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data, recipe = write_task(tmp_path / "data", train=2, val=20), tiny_recipe(epochs=1, val="auto")
    result = train(data, recipe, machine=CPU).weights
    moved = result.rename("moved.safetensors")
    assert Checkpoint.load(train(data, recipe, machine=CPU).weights).digest() == Checkpoint.load(moved).digest()

    result.unlink()
    with Run(data, recipe, machine=CPU) as run, pytest.raises(ConfigError, match="has been moved or deleted"):
        run.progress.scores.insert(0, {"step": 0, "done": 0, "AP": 100})  # the best weights are not the saved ones
        Trainer(run, 0).train()

    cv2.imwrite(str(data / "images/train/0000.png"), 255 - scene(0)[0])
    with pytest.raises(ConfigError, match="the images have changed"):
        train(data, recipe, result.parent, CPU)
    with Run(data, recipe, machine=CPU) as run:
        assert run.path != result.parent and run.progress.step == 0


def test_tf32_is_for_steps_on_a_gpu_and_is_put_back():
    gpu, precision = torch.device("cuda"), torch.get_float32_matmul_precision
    with tensor_float_32(torch.device("cpu"), enabled=True):
        assert precision() == "highest"
    with tensor_float_32(gpu, enabled=True):
        with tensor_float_32(gpu, enabled=False):
            assert precision() == "highest"
        assert precision() == "high"
    assert precision() == "highest"


def test_a_run_resumes_under_latin_1_names_and_a_cut_state_is_named(tmp_path):
    data, out = write_task(tmp_path / "data", train=8, val=0), tmp_path / os.fsdecode(b"\xe9t\xe9")
    (data / "images/train/0000.png").rename(data / "images/train" / os.fsdecode(b"\xe9.png"))
    train(data, tiny_recipe(), out, ONE_STEP)
    with Run(data, tiny_recipe(), out, CPU) as run:
        assert run.progress.step == 1
    os.truncate(out / "state.safetensors", 10**6)
    with pytest.raises(ConfigError, match=r"state\.safetensors is damaged"):
        train(data, tiny_recipe(), out, CPU)
