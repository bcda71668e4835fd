"""A fine-tune on a few images keeps what the model knew, and a large one is left as it is."""

import logging
import re

import pytest
import torch
from rendered_task import CLASSES, tiny_recipe, write_task

from vrf_perception.cli import main
from vrf_perception.errors import ConfigError
from vrf_perception.networks.checkpoint import Checkpoint, find_checkpoint
from vrf_perception.training.blend import SMALL_RUN_BLEND, blended, choose_blend
from vrf_perception.training.machine import Machine
from vrf_perception.training.recipe import Recipe
from vrf_perception.training.run import Run
from vrf_perception.training.splits import read_splits
from vrf_perception.training.start import starting_point
from vrf_perception.training.trainer import Trainer, train

CPU = Machine("cpu")


def task_of(root, names, **counts):
    description = write_task(root, **counts) / "data.yaml"
    description.write_text(description.read_text().replace(", ".join(CLASSES), names))
    return root


def test_six_photos_keep_the_classes_and_threshold_and_end_with_a_comparison(tmp_path, caplog):
    caplog.set_level(logging.INFO, "vrf_perception")
    data, shipped = (
        task_of(tmp_path / "data", "Car, pedestrian", train=6, val=0),
        find_checkpoint("mfa_yolo_n", None)[0],
    )
    with Run(data, tiny_recipe(val="auto", epochs=1), tmp_path / "run", CPU) as run:
        result = Checkpoint.load(Trainer(run, 0).train().weights)
        trained = run.start.network.state_dict()
    assert (result.class_names, result.threshold) == (shipped.class_names, shipped.threshold)
    assert "validation" not in result.training and "AP50" not in caplog.text

    before, after = (checkpoint.tensors["head.class_out.bias"] for checkpoint in (shipped, result))
    assert (before != after).nonzero().flatten().tolist() == [0, 3]
    torch.testing.assert_close(after[[3, 0]], before[[3, 0]].lerp(trained["head.class_out.bias"], SMALL_RUN_BLEND))
    name = "down4.conv.weight"
    expected = shipped.tensors[name].float().lerp(trained[name], SMALL_RUN_BLEND)
    torch.testing.assert_close(result.tensors[name], expected.half())

    rows = re.findall(r"^(\S+) +(\d+) +\d+ -> \d+ +\d+ -> \d+$", caplog.messages[-1], re.MULTILINE)
    assert len(rows) == 10 and sum(int(labelled) for _, labelled in rows) == 36


def test_blending_an_untrained_vrf_detr_with_fewer_classes_gives_it_back():
    start = starting_point(Recipe(), ["bus", "people"])
    trained = Checkpoint(start.architecture, ("bus", "people"), 0.9, start.network.state_dict())
    torch.testing.assert_close(blended(start.source, trained, 0.5).tensors, start.source.tensors, check_dtype=False)


def test_only_a_small_run_of_known_classes_is_blended():
    known, new = (starting_point(Recipe("mfa_yolo_n"), names) for names in (["car"], ["car", "tent"]))
    assert [choose_blend(None, known, images) for images in (199, 200)] == [SMALL_RUN_BLEND, 1]
    assert choose_blend(1, known, 6) == choose_blend(None, new, 6) == 1
    with pytest.raises(ConfigError, match="all the data's classes"):
        choose_blend(0.5, new, 6)


def test_a_handful_of_images_sets_no_threshold_and_lost_classes_are_named(tmp_path, caplog):
    caplog.set_level(logging.INFO, "vrf_perception")
    outcome = train(write_task(tmp_path / "data", train=2, val=1), tiny_recipe(val="auto"), tmp_path / "run", CPU)
    assert Checkpoint.load(outcome.weights).threshold == find_checkpoint("mfa_yolo_n", None)[0].threshold
    assert caplog.messages[-1].count("not in the new model") == 10


def test_the_thermal_example_gives_the_trained_network_with_its_validated_threshold(tmp_path):
    """The command of docs/training.md, with a smaller network input and one step."""
    data = task_of(tmp_path / "hit", "Person, Car", train=4, val=20)
    example = {"zoom": (0.8, 1.4), "validations": 6, "rare_classes": 0.4, "val": "auto"}
    with Run(data, tiny_recipe(**example), tmp_path / "run", CPU) as run:
        result = Checkpoint.load(Trainer(run, 0).train().weights)
        torch.testing.assert_close(run.checkpoint().tensors, dict(run.start.network.state_dict()), rtol=0, atol=0)
    assert result.class_names == ("Person", "Car") and result.threshold == result.training["validation"]["threshold"]


def test_several_data_sets_are_joined_by_their_class_names(tmp_path):
    old, new = (
        task_of(tmp_path / "old", "car, bus", train=3, val=2),
        task_of(tmp_path / "new", "tent, Car", train=2, val=1),
    )
    training, validation = read_splits([old, new, new], None, "auto", 600)
    assert (training.class_names, len(training), len(validation)) == (("car", "bus", "tent"), 7, 3)
    first_of_old, first_of_new = training.records[0], training.records[3]  # the same scene
    assert first_of_new.class_id.tolist() == [(2, 0)[index] for index in first_of_old.class_id]

    options = ["--model=mfa_yolo_n", "--resolution=96", "--batch=2", "--device=cpu", "--stop-after=0"]
    assert main(["train", str(old), str(new), f"--out={tmp_path / 'run'}", *options]) == 0
    assert Checkpoint.load(tmp_path / "run/last.safetensors").training["data"].startswith("5 images")
