"""An executor that neither a slow change of parameters nor a failing callback can stop."""

import threading
import traceback
from typing import Any

from rcl_interfaces.srv import SetParameters, SetParametersAtomically
from rclpy.executors import Executor, ShutdownException, TimeoutException

from vrf_perception.ros.node.diagnostics import FirstReports


class DetectorExecutor(Executor):
    """Runs callbacks on the spinning thread, except changes of parameters, which may load a model."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._reports = FirstReports()

    def spin_once(self, timeout_sec: float | None = None) -> None:
        try:
            handler, entity, node = self.wait_for_ready_callbacks(timeout_sec=timeout_sec)
        except (ShutdownException, TimeoutException):
            return
        if getattr(entity, "srv_type", None) in (SetParameters, SetParametersAtomically):
            threading.Thread(target=self._run, args=(handler, node), name="parameters", daemon=True).start()
        else:
            self._run(handler, node)

    def _run(self, handler: Any, node: Any) -> None:
        handler()
        error = handler.exception()
        if error is not None and node is not None and self._reports.is_new(repr(error)):
            node.get_logger().error(f"a callback failed: {''.join(traceback.format_exception(error))}")
