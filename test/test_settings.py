"""The table of settings, and everything that must agree with it."""

import dataclasses
import inspect
import re
import runpy
from pathlib import Path

import pytest
import yaml

import vrf_perception
from vrf_perception.cli import main
from vrf_perception.errors import ConfigError
from vrf_perception.ros import launch_arguments
from vrf_perception.settings import ROWS, DetectorSettings, Settings, rows

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs" / "parameters.md").read_text(encoding="utf-8")
DOWN = (0, 0, 0, 0, 90, 0)


def test_the_docs_list_every_setting_and_launch_argument():
    assert runpy.run_path(str(ROOT / "scripts" / "settings_page.py"))["page"]() == PAGE, "run `make docs`"
    assert [name for name in (*ROWS, *launch_arguments.OPTIONS) if f"| `{name}` |" not in PAGE] == []


def test_every_setting_is_a_launch_argument_that_reaches_the_node():
    given = dict.fromkeys(ROWS, "1") | {"namespace": "uav", "qos_overrides./tracks.publisher.depth": "1"}
    assert launch_arguments.node_parameters(given).keys() == given.keys() - {"namespace"}


@pytest.mark.parametrize("command", ["detect", "demo", "benchmark", "evaluate", "replay"])
def test_every_detector_setting_is_an_option(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    options = set(re.findall(r"--([\w-]+)", capsys.readouterr().out))
    assert {name.replace("_", "-") for name in rows(DetectorSettings)} <= options


def test_the_library_takes_the_same_settings_with_the_same_defaults():
    defaults, detector = Settings(), inspect.signature(vrf_perception.Detector).parameters
    assert detector.keys() - {"background"} == rows(DetectorSettings).keys()
    arguments = {**detector, **inspect.signature(vrf_perception.Tracker).parameters}
    for name in arguments.keys() & ROWS.keys() - {"new_track_score"}:  # a Tracker alone knows no threshold
        assert ROWS[name].parse(arguments[name].default) == getattr(defaults, name)


def test_the_parameter_file_in_the_docs_and_every_preset_are_valid():
    texts = [re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1], *map(Path.read_text, ROOT.glob("config/*.yaml"))]
    for text in texts:
        values = yaml.safe_load(text)["/**"]["ros__parameters"]
        values.pop("qos_overrides", None)
        Settings(**values).check_together()
    assert len(texts) > 6


@pytest.mark.parametrize(
    ("name", "typed", "meant"),
    [
        ("resolution", "1000", 1000),
        ("weights", "null", None),
        ("weights", Path("a b.safetensors"), "a b.safetensors"),
        ("rotation", -90, (270,)),
        ("autostart", "False", False),
        ("cameras", "['front', /rig/down/]", ("front", "/rig/down")),
        ("classes", "traffic light, car", ("traffic light", "car")),
        ("camera_mount", "0 0 0, 0 90 0", DOWN),
        ("fix_topic", "", None),
    ],
)
def test_a_value_typed_the_natural_way_is_understood_and_survives_a_change_of_another(name, typed, meant):
    assert getattr(dataclasses.replace(Settings(**{name: typed}), tiles=2), name) == meant


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"threshold": True}, "must be a number"),
        ({"threshold": "nan"}, "from 0 to 1"),
        ({"pose_topic": "local-position"}, "must be a ROS name"),
        ({"camera_mount": (0, 90, 0)}, "needs 6 numbers"),
        ({"camera_mount": DOWN, "cameras": ("a", "b")}, "needs 12 numbers"),
        ({"mount_reference": "horizon"}, "needs camera_mount or gimbal_topic"),
        ({"mount_reference": "body,body"}, "one value"),
        ({"camera_mount": DOWN, "gimbal_topic": "gimbal"}, "pitch must be 0"),
        ({"camera_mount": (0, 0, 0, 0, 45, 0), "rotation": 180}, "rolled by 180"),
    ],
)
def test_a_value_that_could_misplace_targets_is_refused(values, cause):
    with pytest.raises(ConfigError, match=cause):
        Settings(geolocation=True, **values).check_together()


def test_a_misspelt_launch_argument_is_refused_unless_it_may_be_another_files(monkeypatch):
    monkeypatch.setattr("sys.argv", ["ros2", "launch", "vrf_perception", "detector.launch.py", "treshold:=0.9"])
    with pytest.raises(ConfigError, match="treshold: did you mean threshold"):
        launch_arguments.refuse_unknown("/share/detector.launch.py", ["treshold"])
    monkeypatch.setattr("sys.argv", ["ros2", "launch", "my_stack", "all.launch.py", "treshold:=0.9"])
    launch_arguments.refuse_unknown("/share/detector.launch.py", ["treshold"])
