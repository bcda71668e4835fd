"""vrf train DATA"""

import argparse
import os
import shlex
import sys
from typing import Any

import yaml

from vrf_perception import settings

RECIPE_OPTIONS: dict[str, dict[str, Any]] = {
    "model": {"help": settings.ROWS["model"].help},
    "weights": {"metavar": "FILE", "help": "the checkpoint to start from (default: the model's shipped one)"},
    "scratch": {"action": "store_true", "default": None, "help": "start from random weights"},
    "epochs": {"type": float, "help": "the budget, in passes over the images (default: 50)"},
    "minutes": {"type": float, "help": "the budget, in minutes of training steps over all calls"},
    "batch": {"type": int, "help": "canvases a step in each process (default: 8)"},
    "resolution": {"type": int, "help": f"the long side that it will run at (default: {settings.DEFAULT_RESOLUTION})"},
    "val": {"metavar": "DATA", "help": "a path, holdout or none (default: the val split, or else holdout)"},
}
MACHINE_OPTIONS: dict[str, dict[str, Any]] = {
    "device": {"help": settings.ROWS["device"].help},
    "precision": {"help": "auto, fp32, fp16 or bf16"},
    "backend": {"help": "auto, eager, graph (starts at once) or compiled (the fastest; auto on a GPU)"},
    "memory": {
        "type": float,
        "metavar": "GIB",
        "help": "device memory for images; the rest streams (default: a third)",
    },
    "save_every": {"type": float, "metavar": "MINUTES", "help": "the time between checkpoints (default: 2)"},
    "stop_after": {"type": float, "metavar": "MINUTES", "help": "save and exit this long after the call began"},
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Repeat a command to continue its run. Prints the path of the result, for weights:= or --weights."
    parser.add_argument("data", metavar="DATA", nargs="+", help="VisDrone, UAVDT, COCO or YOLO data sets, to be mixed")
    parser.add_argument("--split", help="the split to train on (default: train)")
    parser.add_argument("--out", metavar="FOLDER", help="the run's folder (default: one under runs/)")
    recipe, machine = parser.add_argument_group("recipe"), parser.add_argument_group("machine")
    recipe.add_argument("--recipe", metavar="NAME", help="a YAML file, or a shipped recipe such as vrf_detr_paper")
    for group, options in ((recipe, RECIPE_OPTIONS), (machine, MACHINE_OPTIONS)):
        for name, details in options.items():
            group.add_argument(f"--{name.replace('_', '-')}", **details)
    any_setting = "any setting of a recipe, such as without=cgf dilations=1,3,5"
    recipe.add_argument("--set", type=_setting, nargs="+", action="extend", metavar="NAME=VALUE", help=any_setting)


def run(args: argparse.Namespace) -> int:
    from vrf_perception.training.machine import Machine
    from vrf_perception.training.recipe import Recipe
    from vrf_perception.training.trainer import train

    def given(options: dict[str, Any]) -> dict[str, Any]:
        return {name: getattr(args, name) for name in options if getattr(args, name) is not None}

    recipe = Recipe.load(args.recipe, **dict(args.set or ()) | given(RECIPE_OPTIONS))
    outcome = train(args.data, recipe, args.out, Machine(**given(MACHINE_OPTIONS)), args.split)
    if os.environ.get("RANK", "0") == "0":
        arguments = shlex.join((f"weights:={outcome.weights.absolute()}", f"resolution:={recipe.resolution}"))
        launch = f"finished: ros2 launch vrf_perception detector.launch.py {arguments}"
        print(launch if outcome.finished else "stopped early: repeat the command to continue", file=sys.stderr)
        print(outcome.weights)
    return 130 if outcome.interrupted else 0


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    try:
        if equals:
            return name.replace("-", "_"), yaml.safe_load(value)
    except yaml.YAMLError:
        pass
    raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
