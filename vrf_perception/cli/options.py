"""Command-line options made from the table of settings."""

import argparse
import re
from collections.abc import Collection
from typing import Any

from vrf_perception.settings import ROWS, DetectorSettings, rows

DETECTOR_OPTIONS = tuple(rows(DetectorSettings))


def add_settings(parser: argparse._ActionsContainer, names: Collection[str]) -> None:
    for row in (ROWS[name] for name in names):
        values = "+" if row.validator.kind is tuple else None
        parser.add_argument(f"--{row.name.replace('_', '-')}", nargs=values, help=row.help.replace("%", "%%"))


def given_settings(args: argparse.Namespace, names: Collection[str]) -> dict[str, Any]:
    """The validated values of those of the named settings that were given."""
    return {name: ROWS[name].parse(getattr(args, name)) for name in names if getattr(args, name, None) is not None}


def add_detector_options(parser: argparse.ArgumentParser, without: Collection[str] = ()) -> None:
    add_settings(parser.add_argument_group("detector"), [name for name in DETECTOR_OPTIONS if name not in without])


def detector_options(args: argparse.Namespace) -> dict[str, Any]:
    """The options that were given, as `Detector`'s keyword arguments, which are the node's parameters too."""
    return given_settings(args, DETECTOR_OPTIONS)


def frame_size(text: str) -> tuple[int, int]:
    """(height, width) from WIDTHxHEIGHT, 720p, 1080p or 4K."""
    spelled = {"720p": "1280x720", "1080p": "1920x1080", "4k": "3840x2160"}.get(text.lower(), text.lower())
    if not (match := re.fullmatch(r"([1-9]\d{0,3})x([1-9]\d{0,3})", spelled)):
        raise argparse.ArgumentTypeError(f"{text!r} is not WIDTHxHEIGHT, 720p, 1080p or 4K")
    return int(match[2]), int(match[1])
