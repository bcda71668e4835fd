"""The `detector_node` executable."""

import faulthandler
import gc
import logging
import os
import re
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from vrf_perception.errors import ConfigError
from vrf_perception.ros import transport
from vrf_perception.threads import supervised

EXIT_FAULT = 1
EXIT_BAD_CONFIGURATION = 2  # the launch file does not respawn after this
EXIT_WITH_PARENT = "VRF_EXIT_WITH_STDIN"
GRACE_SECONDS = 4.0  # launch follows SIGINT with SIGTERM after five
WATCH_SECONDS = 0.5  # between the watchdog's looks at the node
GIL_SECONDS = (
    0.0002  # for which a thread waits for the GIL; with the usual 5 ms, the network would wait for the tracker
)
FROZEN_SECONDS = 60.0  # for which no Python thread may run; loading a model holds the GIL for a few seconds at most


class _Exit:
    """A request to stop. It is enforced after a grace period, since a build or a hung GPU cannot be interrupted."""

    def __init__(self) -> None:
        self.code: int | None = None

    def request(self, code: int = 0) -> None:
        if self.code is None:
            self.code = code
            timer = threading.Timer(GRACE_SECONDS, os._exit, [code])
            timer.daemon = True
            timer.start()

    def watch(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: self.request())
        if os.environ.pop(EXIT_WITH_PARENT, None):
            threading.Thread(target=self._wait_for_parent, name="parent", daemon=True).start()

    def _wait_for_parent(self) -> None:
        os.read(0, 1)  # returns when the other end of the pipe is closed
        self.request()


class _RosLogHandler(logging.Handler):
    """Sends the library's log to the node's."""

    def __init__(self, logger: Any) -> None:
        super().__init__()
        self._logger = logger

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:  # rclpy ties a severity to each line of code that logs
            self._logger.warning(record.getMessage())
        else:
            self._logger.info(record.getMessage())


def main(**node_options: Any) -> int:
    stop = _Exit()
    stop.watch()  # before the slow imports
    transport.prepare_process()
    # OpenCV's workers spin between short calls, which doubles the CPU time that live_tracks takes.
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")
    sys.setswitchinterval(GIL_SECONDS)

    try:
        import rclpy
        from rclpy.signals import SignalHandlerOptions

        from vrf_perception.ros.node.lifecycle import DetectorNode
    except ImportError as error:
        return _refuse(f"{error}: `vrf doctor` prints the fix")
    try:
        rclpy.init(args=sys.argv + _log_arguments(), signal_handler_options=SignalHandlerOptions.NO)
        node = DetectorNode(**node_options)
    except (ConfigError, RuntimeError) as error:  # rclpy raises the latter for arguments that it cannot parse
        rclpy.try_shutdown()
        if isinstance(error, RuntimeError) and re.search("source:?=", str(error)):  # it would quote the password
            return _refuse("""ROS cannot read source:=***: write -p "source:='...'", or use a file or ros2 launch""")
        return _refuse(str(error))
    try:
        _run(node, stop)
    finally:
        stop.request(EXIT_FAULT)
        node.destroy_node()
        rclpy.try_shutdown()
    return stop.code or 0


def _log_arguments() -> list[str]:
    """ROS refuses to start if it cannot write its log file. The console and /rosout get the log all the same."""
    try:
        folder = Path(os.environ.get("ROS_LOG_DIR") or Path(os.environ.get("ROS_HOME") or "~/.ros", "log")).expanduser()
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, RuntimeError):  # the latter means that the user has no home
        return ["--ros-args", "--disable-external-lib-logs"]
    return []


def _refuse(problem: str) -> int:
    print(f"detector_node: {' '.join(problem.split())}", file=sys.stderr)
    return EXIT_BAD_CONFIGURATION


def _run(node: Any, stop: _Exit) -> None:
    from rclpy.lifecycle import TransitionCallbackReturn

    from vrf_perception.ros.node.executor import DetectorExecutor
    from vrf_perception.ros.node.lease import ParameterLease

    library_log = logging.getLogger("vrf_perception")
    library_log.addHandler(_RosLogHandler(node.get_logger()))
    library_log.setLevel(logging.INFO)
    library_log.propagate = False

    if node.settings.autostart and stop.code is None:
        success = TransitionCallbackReturn.SUCCESS
        if node.trigger_configure() != success or node.trigger_activate() != success:
            stop.request(EXIT_BAD_CONFIGURATION)
            return
    gc.collect()  # now, or the full collection that torch's import has made due would hold up a frame

    ParameterLease(node, node.changes)
    executor = DetectorExecutor()
    executor.add_node(node)
    supervised("watchdog", lambda: _watch(node, stop))
    while stop.code is None:
        executor.spin_once()  # the node's timers end each wait


def _watch(node: Any, stop: _Exit) -> None:
    """The watchdog has a thread of its own, since the executor may be waiting for a thread that has hung."""
    while stop.code is None and not (fault := node.fault):
        # A library that hangs while holding the GIL stops this thread too. faulthandler's timer then exits with 1.
        faulthandler.dump_traceback_later(FROZEN_SECONDS, exit=True)
        time.sleep(WATCH_SECONDS)
    if stop.code is None:
        node.get_logger().fatal(fault)
        stop.request(EXIT_FAULT)
