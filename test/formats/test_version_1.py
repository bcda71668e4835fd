"""A bag and a training run of format version 1, as release 0.1.0 wrote them. The archives are never regenerated.

The bag is `sample_data.visdrone_video` at 10 frames a second. The run is the first of two steps of
`tiny_recipe(epochs=1)` on four images. Its weights were overwritten with constants before that step, to keep it small.
"""

import csv
import json
import subprocess
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from rendered_task import CLASSES, tiny_recipe, write_task
from sample_data import visdrone_video

from vrf_perception.bags.reading import Bag
from vrf_perception.bags.truth import read_truth
from vrf_perception.datasets import read_dataset
from vrf_perception.networks.checkpoint import Checkpoint
from vrf_perception.training.machine import Machine
from vrf_perception.training.run import Run
from vrf_perception.training.splits import read_splits, with_classes
from vrf_perception.training.trainer import train


def unpack(name, folder):
    subprocess.run(["tar", "-xf", Path(__file__).with_name(name), "-C", folder], check=True)


def test_a_bag_of_version_1_gives_every_frame_and_all_of_its_truth(tmp_path):
    unpack("bag_v1.tar.xz", tmp_path)
    original = read_dataset(visdrone_video(tmp_path / "street"))
    with Bag(tmp_path / "bag") as bag:
        data, stamps = read_truth(bag)
        pictures = bag.pictures(None, stamps)
    assert np.diff(stamps).tolist() == [10**8, 10**8, 10**10, 10**8, 10**8]
    assert [(picture.shape, picture.mean()) for picture in pictures.values()] == [((100, 200, 3), 90)] * 6
    assert (data.name, data.format, data.class_names) == (original.name, original.format, original.class_names)
    for stored, expected in zip(data, original, strict=True):
        for field in ("name", "sequence", "frame", "width", "xyxy", "class_id", "track_id", "ignored", "ignored_class"):
            np.testing.assert_array_equal(getattr(stored, field), getattr(expected, field), field)


def test_repeating_its_command_resumes_a_run_of_version_1(tmp_path, monkeypatch):
    unpack("run_v1.tar.xz", tmp_path)
    monkeypatch.chdir(tmp_path)
    (folder,) = Path("runs").iterdir()
    task, recipe = write_task(Path("task"), train=4, val=0), tiny_recipe(epochs=1)
    assert Checkpoint.load(folder / "last.safetensors").network()
    with Run(task, recipe, machine=Machine("cpu")) as run:
        assert (run.path, run.progress.step) == (folder, 1)
        stored = safetensors.torch.load_file(folder / "state.safetensors")
        torch.testing.assert_close(dict(run.step.state()), stored, rtol=0, atol=0)

    outcome = train(task, recipe, machine=Machine("cpu"))
    result = Checkpoint.load(outcome.weights)
    assert outcome.finished and (result.class_names, result.training["steps"]) == (CLASSES, 2)
    assert [row["step"] for row in csv.DictReader((folder / "history.csv").read_text().splitlines())] == ["1", "2"]


def test_a_run_of_version_1_keeps_a_parent_category_that_the_reader_now_drops(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    task, recipe = write_task(Path("task"), train=4, val=0), tiny_recipe(epochs=1)
    splits = read_splits(task, None, recipe.val, 600)
    with monkeypatch.context() as as_version_1:
        as_version_1.setattr(
            "vrf_perception.training.run.read_splits", lambda *_: (with_classes(splits[0], ("project", *CLASSES)), None)
        )
        with Run(task, recipe, machine=Machine("cpu")) as run:
            run.checkpoint().save(run.path / "last.safetensors")
    description = json.loads((run.path / "run.json").read_text())
    del description["run"]["images"]
    (run.path / "run.json").write_text(json.dumps(description))
    with Run(task, recipe, machine=Machine("cpu")) as resumed:
        assert (resumed.path, resumed.train.class_names) == (run.path, ("project", *CLASSES))
