"""The detector's options, the same in every subcommand."""

import argparse
import re
from collections.abc import Collection
from typing import Any

from vrf_perception import settings

DETECTOR_OPTIONS: dict[str, dict[str, Any]] = {
    "model": {"help": f"{', '.join(settings.MODELS)} (default: that of --weights, or {settings.DEFAULT_MODEL})"},
    "weights": {"metavar": "FILE", "help": "a checkpoint, in place of the shipped one"},
    "resolution": {"type": int, "help": f"the long side in pixels (default: {settings.DEFAULT_RESOLUTION})"},
    "precision": {"help": ", ".join(settings.PRECISIONS)},
    "device": {"help": "auto, cpu, cuda or cuda:N"},
    "backend": {"help": ", ".join(settings.BACKENDS)},
    "threshold": {"type": float, "help": "the lowest score kept"},
    "classes": {"nargs": "+", "metavar": "NAME", "help": "keep only objects of these classes"},
    "tiles": {"type": int, "help": "tiles along the long side, each at about --resolution (default: 1, no tiling)"},
}


def add_detector_options(parser: argparse.ArgumentParser, without: Collection[str] = ()) -> None:
    group = parser.add_argument_group("detector")
    for name, details in DETECTOR_OPTIONS.items():
        if name not in without:
            group.add_argument(f"--{name}", **details)


def detector_options(args: argparse.Namespace) -> dict[str, Any]:
    """The options that were given, as `Detector`'s keyword arguments, which are the node's parameters too."""
    return {name: getattr(args, name) for name in DETECTOR_OPTIONS if getattr(args, name, None) is not None}


def frame_size(text: str) -> tuple[int, int]:
    """(height, width) from WIDTHxHEIGHT, 720p, 1080p or 4K."""
    spelled = {"720p": "1280x720", "1080p": "1920x1080", "4k": "3840x2160"}.get(text.lower(), text.lower())
    if not (match := re.fullmatch(r"([1-9]\d{0,3})x([1-9]\d{0,3})", spelled)):
        raise argparse.ArgumentTypeError(f"{text!r} is not WIDTHxHEIGHT, 720p, 1080p or 4K")
    return int(match[2]), int(match[1])
