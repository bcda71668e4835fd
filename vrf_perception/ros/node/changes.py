"""Applies changes of parameters one at a time, in the order of their arrival."""

import queue
from collections.abc import Callable
from typing import Any

from rcl_interfaces.msg import SetParametersResult
from rclpy.node import Node
from rclpy.task import Future

from vrf_perception.threads import supervised

MAX_WAITING = 1000  # requests; as many as ROS queues for a parameter service


class ChangeQueue:
    """A change may load a model, so it runs on a thread of its own, while the executor goes on receiving frames."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._waiting: queue.Queue[Callable[[], None] | None] = queue.Queue(MAX_WAITING)
        supervised("parameters", self._run)

    def add(self, change: Callable[[], None]) -> bool:
        """Returns whether there was room for it."""
        try:
            self._waiting.put_nowait(change)
        except queue.Full:
            return False
        return True

    def serve(self, service: Any) -> None:
        """Makes the requests of a `SetParameters` or `SetParametersAtomically` service wait their turn here."""
        answer = service.callback

        async def answer_in_turn(request: Any, response: Any) -> Any:
            answered: Any = Future()

            def change() -> None:
                reply = _refusal(request, type(response)(), "the node failed to apply it: see its log")
                try:
                    reply = answer(request, response)
                finally:
                    answered.set_result(reply)
                    if (executor := self._node.executor) is not None:
                        executor.wake()

            if not self.add(change):
                return _refusal(request, response, f"{MAX_WAITING} earlier changes are still waiting")
            return await answered

        service.callback = answer_in_turn

    def close(self) -> None:
        self._waiting.put(None)

    def _run(self) -> None:
        while change := self._waiting.get():
            change()


def _refusal(request: Any, response: Any, reason: str) -> Any:
    result = SetParametersResult(successful=False, reason=reason)
    if hasattr(response, "results"):
        response.results = [result] * len(request.parameters)
    else:
        response.result = result
    return response
