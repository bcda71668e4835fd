"""The `vrf` command. Each subcommand is a module with `configure(parser)` and `run(args)`."""

import argparse
import importlib
import io
import logging
import signal
import sys
from collections.abc import Sequence

from vrf_perception.errors import VrfError
from vrf_perception.installing import how_to_install

COMMANDS = {
    "demo": "fly a rendered flight, or your own video, through the ROS node",
    "detect": "find objects in an image, a folder or a video",
    "survey": "list each object of a flight once, on a map, from photos, a DJI video or a bag",
    "evaluate": "score a model, or existing results, on a data set",
    "bag": "turn a sequence or an image folder into a rosbag2",
    "replay": "play a bag through the live node and score what it publishes",
    "benchmark": "time the library and the node",
    "calibrate": "measure a checkpoint's ranges for INT8 on a folder of pictures",
    "export": "write a model as ONNX",
    "train": "train or fine-tune a model",
    "doctor": "check the installation and print a fix for each problem",
}
EXTRAS = {  # each dependency's extra in pyproject.toml
    # In none, but colcon does not install them.
    **dict.fromkeys(("torch", "safetensors", "av", "simplejpeg", "pymap3d"), ""),
    "openvino": "cpu",
    "onnx": "onnx",
    "onnxruntime": "onnx",
    **dict.fromkeys(("hotcoco", "motrics", "rosbags", "jinja2", "matplotlib"), "eval"),
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="vrf", description="Small-object detection for drones.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    parsers = {name: commands.add_parser(name, help=text, description=text) for name, text in COMMANDS.items()}
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="surrogateescape")  # prints a file name that is not UTF-8 as it is on disk
    logging.basicConfig(format="%(message)s")
    logging.getLogger("vrf_perception").setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # as Ctrl-C does, so that drafts are removed
    try:
        if argv and argv[0] in parsers:  # only the chosen command's imports are paid for
            module = importlib.import_module(f"{__name__}.{argv[0]}")
            module.configure(parsers[argv[0]])
        args = parser.parse_args(argv)
        return module.run(args) or 0
    except (VrfError, OSError) as error:
        if isinstance(error, BrokenPipeError):
            sys.stdout = None  # the reader has gone, so the flush at exit would fail too
            return 141
        problem = str(error)
    except ModuleNotFoundError as error:
        if error.name == "rclpy" or str(error.name).endswith(("_msgs", "_interfaces", ".msg")):
            problem = "this needs ROS 2: source its setup.bash, or run `make setup` and use scripts/in-env"
        elif error.name in EXTRAS:
            problem = f"{error.name} is missing: {how_to_install(error.name, EXTRAS[error.name])}"
        else:
            raise
    except KeyboardInterrupt:
        return 130
    print(f"vrf {argv[0]}: {problem}", file=sys.stderr)
    return 1
