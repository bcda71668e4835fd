"""Parameters that a client changes only for as long as it lives, as `vrf replay --attach` does."""

import math
import time
from typing import Any

from rcl_interfaces.msg import SetParametersResult
from rcl_interfaces.srv import SetParametersAtomically
from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rclpy.parameter import Parameter

from vrf_perception.ros.node.changes import ChangeQueue

SERVICE = "lease_parameters"  # under the node's name
RENEWED = "renewed"  # the reply's `reason`, if the same lease was still in force
RENEWAL_SECONDS = 1.0  # between a client's requests
LEASE_SECONDS = 10.0  # without a request, after which the client counts as gone; frames may choke a link for seconds


class ParameterLease:
    """A request sets parameters, and repeating it keeps them set. An empty request, or silence, puts them back.

    A parameter that someone else has set in the meantime keeps that value.
    """

    def __init__(self, node: Node, changes: ChangeQueue) -> None:
        self._node, self._changes = node, changes
        self._leased: dict[str, Any] = {}
        self._before: list[Parameter] = []
        self._expires_at = math.inf
        changes.serve(node.create_service(SetParametersAtomically, f"~/{SERVICE}", self._on_request))
        node.create_timer(RENEWAL_SECONDS, self._check, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def _on_request(self, request: Any, response: Any) -> Any:
        response.result = self._lease([Parameter.from_parameter_msg(message) for message in request.parameters])
        self._expires_at = time.monotonic() + LEASE_SECONDS
        return response

    def _check(self) -> None:
        """Takes its turn among the changes, after any renewal that is waiting there."""
        if self._leased and time.monotonic() > self._expires_at:
            self._changes.add(self._lapse)

    def _lease(self, changes: list[Parameter]) -> SetParametersResult:
        asked = {change.name: change.value for change in changes}
        if asked == self._leased:
            return SetParametersResult(successful=True, reason=RENEWED)
        if unknown := [name for name in asked if not self._node.has_parameter(name)]:
            return SetParametersResult(successful=False, reason=f"unknown parameter {unknown[0]}")
        self._put_back()
        before = self._node.get_parameters(list(asked))
        if (result := self._node.set_parameters_atomically(changes)).successful:
            self._leased, self._before = asked, before
        return result

    def _lapse(self) -> None:
        if self._leased and time.monotonic() > self._expires_at:
            self._node.get_logger().warning(f"putting back {', '.join(self._leased)}: their client has gone")
            self._put_back()

    def _put_back(self) -> None:
        node, leased = self._node, self._leased
        if untouched := [old for old in self._before if node.get_parameter(old.name).value == leased[old.name]]:
            node.set_parameters_atomically(untouched)
        self._leased, self._before = {}, []
