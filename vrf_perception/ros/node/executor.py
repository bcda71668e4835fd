"""The node's executor."""

import traceback
from typing import Any

from rclpy.executors import Executor, ShutdownException, TimeoutException

from vrf_perception.ros.node.diagnostics import FirstReports


class DetectorExecutor(Executor):
    """Runs callbacks on the spinning thread. It logs their exceptions, which rclpy's own executors would raise."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._reports = FirstReports()

    def spin_once(self, timeout_sec: float | None = None) -> None:
        try:
            handler, _, node = self.wait_for_ready_callbacks(timeout_sec=timeout_sec)
        except (ShutdownException, TimeoutException):
            return
        handler()
        error = handler.exception()
        if error is not None and node is not None and self._reports.is_new(repr(error)):
            node.get_logger().error(f"a callback failed: {''.join(traceback.format_exception(error))}")
