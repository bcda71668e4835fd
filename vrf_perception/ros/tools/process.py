"""The real node as a child process, on a private domain that stays on this machine."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from vrf_perception.errors import VrfError
from vrf_perception.ros import transport
from vrf_perception.ros.main import EXIT_WITH_PARENT, GRACE_SECONDS
from vrf_perception.ros.transport import shared_memory


class NodeError(VrfError):
    """The node exited, or did not answer in time."""


class NodeProcess(contextlib.AbstractContextManager["NodeProcess"]):
    """A context manager. The node also stops if this process is killed.

    Args:
        parameters: the node's parameters. None leaves a parameter at its default.
        arguments: further ROS arguments, such as `["--params-file", path]`.
        command: what to run in place of this installation's node.
    """

    def __init__(
        self,
        parameters: Mapping[str, Any] | None = None,
        arguments: Sequence[str] = (),
        command: Sequence[str] = (sys.executable, "-m", "vrf_perception.ros"),
    ) -> None:
        transport.select_dds()
        shared_memory.reclaim()
        with contextlib.ExitStack() as resources:
            resources.callback(shared_memory.reclaim)  # in case the node had to be killed
            folder = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="vrf-node-")))
            self.domain_id = resources.enter_context(transport.private_domain())
            self.environment = transport.loopback_environment(self.domain_id)
            self._log = resources.enter_context((folder / "output").open("a+b"))
            self._final_output: str | None = None
            (folder / "parameters.yaml").write_text(_parameter_file(parameters or {}), encoding="utf-8")
            variables = os.environ | self.environment | {EXIT_WITH_PARENT: "1", "ROS_LOG_DIR": str(folder)}
            self.process = subprocess.Popen(
                [*command, "--ros-args", *arguments, "--params-file", str(folder / "parameters.yaml")],
                env={name: value for name, value in variables.items() if value or name not in self.environment},
                stdin=subprocess.PIPE,
                stdout=self._log,
                stderr=subprocess.STDOUT,
            )
            self._resources = resources.pop_all()

    @property
    def output(self) -> str:
        """What the node has printed."""
        if self._final_output is not None:
            return self._final_output
        return Path(self._log.name).read_text(encoding="utf-8", errors="replace")

    def check(self) -> None:
        """Raises `NodeError`, with the last line that the node printed, if it has exited."""
        if self.process.poll() is not None:
            last_line = self.output.strip().rpartition("\n")[2]
            raise NodeError(f"the node exited with {self.process.returncode}: {last_line.rpartition(']: ')[2]}")

    def stop(self, signal_number: int = signal.SIGTERM) -> int:
        """Returns the node's exit status."""
        self.process.send_signal(signal_number)
        try:
            self.process.communicate(timeout=5 * GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self._final_output = self.output
        self._resources.close()
        return self.process.returncode

    def __exit__(self, *exception: object) -> None:
        if self._final_output is None:
            self.stop()


def _parameter_file(parameters: Mapping[str, Any]) -> str:
    """JSON is YAML with every string quoted. Unquoted, a class called `on` or `1e3` would not stay text."""
    given = {name: value for name, value in parameters.items() if value not in (None, [], ())}
    return json.dumps({"/**": {"ros__parameters": given or {"autostart": True}}}, ensure_ascii=False, default=str)
