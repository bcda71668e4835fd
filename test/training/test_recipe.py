import dataclasses
from pathlib import Path

import pytest

from vrf_perception.errors import ConfigError
from vrf_perception.training.recipe import Recipe, shipped_recipes


def test_the_papers_recipes_hold_the_papers_values():
    detr, yolo = Recipe.load("VRF-DETR-paper"), Recipe.load("mfa_yolo_paper")
    assert (detr.optimizer, detr.learning_rate, detr.momentum, detr.warmup_steps) == ("adamw", 1e-4, 0.9, 2000)
    assert (yolo.optimizer, yolo.learning_rate, yolo.momentum, yolo.weight_decay) == ("sgd", 0.01, 0.937, 5e-4)
    assert (yolo.box_gain, yolo.class_gain, yolo.distribution_gain, yolo.mosaic) == (7.5, 0.5, 1.5, 0)
    for recipe in (detr, yolo):
        assert (recipe.epochs, recipe.batch, recipe.canvas_size, recipe.scratch) == (300, 8, (640, 640), True)


@pytest.mark.parametrize("name", ["vrf_detr_continue", "mfa_yolo_continue"])
def test_continuing_the_shipped_weights_never_looks_at_val(name):
    recipe = Recipe.load(name)
    assert (recipe.val, recipe.scratch, recipe.canvas_size) == ("holdout", False, (768, 512))


def test_an_option_replaces_its_rival_in_the_recipe():
    recipe = Recipe.load("vrf_detr_paper", minutes=5, weights="mine.safetensors")
    assert (recipe.minutes, recipe.epochs, recipe.scratch) == (5, None, False)


def test_a_file_as_people_type_it(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_bytes(b"\xef\xbb\xbfmodel: MFA-YOLO-s\r\nlearning_rate: 1e-3\r\nwithout: lfm\r\ndilations: 1, 2, 3\r\n")
    assert Recipe.load(path) == Recipe(model="mfa_yolo_s", learning_rate=0.001, without=("lfm",), dilations=(1, 2, 3))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"learnig_rate": 1}, "did you mean learning_rate"),
        ({"batch": 0}, "batch must be from 1"),
        ({"batch": None}, "batch must be a number"),
        ({"mosaic": "often"}, "mosaic must be a number"),
        ({"canvas": [100, 100]}, "multiples of 32"),
        ({"zoom": [2, 1]}, "least, most"),
        ({"zoom": 1}, "list of 2"),
        ({"epochs": 1, "minutes": 1}, "either epochs or minutes"),
        ({"weights": "a", "scratch": True}, "either weights or scratch"),
    ],
)
def test_a_bad_setting_is_named(changes, message):
    with pytest.raises(ConfigError, match=message):
        Recipe.load(**changes)


@pytest.mark.parametrize(
    ("text", "message"),
    [("batch: [", "not valid YAML"), ("- batch", "setting: value"), ("batch: 2\nbatch: 4", "batch twice")],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(ConfigError, match=f"bad.yaml.*{message}"):
        Recipe.load(tmp_path / "bad.yaml")


def test_the_rate_warms_up_holds_and_decays():
    rates = [Recipe().schedule(step, step / 10_000) for step in (0, 249, 2500, 6250, 10_000)]
    assert rates == pytest.approx([0.004, 1, 1, 0.505, 0.01])
    assert Recipe().schedule(5, 0.1) == 1  # a short run is not all warm-up


def test_the_manual_lists_every_setting_and_recipe():
    manual = (Path(__file__).parents[2] / "docs/training.md").read_text(encoding="utf-8")
    names = [field.name for field in dataclasses.fields(Recipe)] + shipped_recipes()
    assert [name for name in names if f"`{name}`" not in manual] == []
