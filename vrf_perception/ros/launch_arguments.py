"""What the launch files share. It needs neither rclpy nor launch."""

import contextlib
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

from vrf_perception.errors import ConfigError
from vrf_perception.settings import ROWS, suggestion

# An argument that is left empty leaves its parameter to params_file, or to the node's default.
PARAMETERS = {name: row.help for name, row in ROWS.items()} | {"use_sim_time": "Follow /clock."}
OPTIONS = {  # name: default, description
    "params_file": ("", "Parameter files or names of presets, separated by commas."),
    "namespace": ("", "The node's namespace."),
    "node_name": ("detector", "The node's name."),
    "respawn": ("true", "Start the node again if it fails."),
}


def is_run_directly(launch_file: str) -> bool:
    """Whether the file is the one named on the command line, rather than included by another."""
    return any(Path(word).name == Path(launch_file).name for word in sys.argv)


def refuse_unknown(launch_file: str, given: Collection[str], own: Collection[str] = ()) -> None:
    """launch ignores a misspelt argument. An included file also sees its parent's arguments, so it cannot check."""
    known = [*PARAMETERS, *OPTIONS, *own]
    typed = {word.partition(":=")[0] for word in sys.argv if ":=" in word} if is_run_directly(launch_file) else set()
    for name in given:
        if name in typed and name not in known and not name.startswith("qos_overrides."):
            raise ConfigError(f"unknown launch argument {name}{suggestion(name, known)}")


def node_parameters(given: dict[str, str]) -> dict[str, Any]:
    """The launch arguments that are parameters of the node, with their values typed."""
    names = (name for name in given if name in PARAMETERS or name.startswith("qos_overrides."))
    return {name: _typed(given[name]) for name in names if given[name]}


def _typed(text: str) -> Any:
    """A number or a truth value as such. The rest stays text: the node reads lists that ROS refuses, as [0, 0.5]."""
    with contextlib.suppress(ValueError):
        return int(text)
    with contextlib.suppress(ValueError):
        return float(text)
    return {"true": True, "false": False}.get(text.lower(), text)
