"""A node in this process through which to talk to a detector node in another."""

import os
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

import rclpy
from rcl_interfaces.srv import GetParameters, SetParametersAtomically
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter

from vrf_perception.ros import transport
from vrf_perception.ros.messages import LATCHED_QOS
from vrf_perception.ros.tools.process import NodeError, NodeProcess

TIMEOUT = 300.0  # seconds: the first frame may wait for a TensorRT engine to be built
_REPEATABLE = (GetParameters, SetParametersAtomically)  # services that do no harm when called twice
_RESEND_SECONDS = 10.0  # longer than discovery takes
_POLL_SECONDS = 0.005


class Peer(AbstractContextManager["Peer"]):
    """An rclpy node that spins on a thread of its own; a context manager.

    It joins the private domain of `process` or, without one, the domain of the environment.

    Attributes:
        environment: the variables with which another process joins the same domain, with the same DDS profile.
    """

    def __init__(self, process: NodeProcess | None = None) -> None:
        self.process = process
        self.environment = process.environment if process else transport.profile_environment()
        self._context = rclpy.Context()
        transport.keep_frame_memory()
        with transport.environment(self.environment):
            self._context.init(args=[], initialize_logging=False)
            self.node = rclpy.create_node(
                f"vrf_client_{os.getpid()}", context=self._context, enable_rosout=False, start_parameter_services=False
            )
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self.node)
        self._closing = False
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._spin, name="vrf client", daemon=True)
        self._thread.start()

    def check(self) -> None:
        """Raises if the node has exited or a callback has failed."""
        if self._error is not None:
            raise self._error
        if self.process is not None:
            self.process.check()

    def wait_for(self, condition: Callable[[], Any], what: str, timeout: float = TIMEOUT) -> Any:
        """Polls `condition` and returns its first true value. `what` names it in the timeout's message."""
        deadline = time.monotonic() + timeout
        while not (result := condition()):
            self.check()
            if time.monotonic() > deadline:
                raise NodeError(f"waited {timeout:g} s for {what}")
            time.sleep(_POLL_SECONDS)
        return result

    def call(self, service_type: Any, name: str, request: Any, timeout: float = TIMEOUT) -> Any:
        client = next((client for client in self.node.clients if client.srv_name == name), None)
        client = client or self.node.create_client(service_type, name)
        self.wait_for(client.service_is_ready, f"the service {name}", timeout)
        futures, started = [client.call_async(request)], time.monotonic()

        def answer() -> Any:
            # A request or reply is lost if the server has not yet discovered this client.
            if service_type in _REPEATABLE and time.monotonic() - started > len(futures) * _RESEND_SECONDS:
                futures.append(client.call_async(request))
            return next((future for future in futures if future.done()), None)

        return self.wait_for(answer, f"an answer from {name}", timeout).result()

    def set_parameters(self, values: Mapping[str, Any], node_name: str = "/detector") -> Any:
        """Sets the parameters atomically. The result has `successful` and `reason`."""
        changes = [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]
        request = SetParametersAtomically.Request(parameters=changes)
        return self.call(SetParametersAtomically, f"{node_name}/set_parameters_atomically", request).result

    def latched(self, message_type: type, topic: str) -> Any:
        """The latest message of a latched topic."""
        heard: list[Any] = []
        self.node.create_subscription(message_type, topic, lambda message: heard.append(message), LATCHED_QOS)
        return self.wait_for(lambda: heard, f"a message on {topic}")[-1]

    def destroy(self, destroy: Callable[[Any], Any], entity: Any) -> None:
        """Calls `destroy(entity)` between two waits of the executor, which may otherwise be using the entity."""
        self.wait_for(self._executor.create_task(destroy, entity).done, "the client's executor")

    def __exit__(self, *exception: object) -> None:
        self._executor.create_task(setattr, self, "_closing", True)  # a task also wakes the executor
        self._thread.join()
        self._executor.shutdown()
        self.node.destroy_node()
        self._context.try_shutdown()
        self._context.destroy()

    def _spin(self) -> None:
        try:
            while not self._closing:
                self._executor.spin_once()
        except Exception as error:
            self._error = error
