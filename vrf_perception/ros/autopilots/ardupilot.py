"""ArduPilot's AP_DDS: standard messages, stamped by a clock that is not the node's."""

from typing import Any

from vrf_perception.geo import Vehicle
from vrf_perception.messages import telemetry
from vrf_perception.ros.autopilots.standard import VehicleReader
from vrf_perception.ros.messages import make_header
from vrf_perception.ros.topics import Topics
from vrf_perception.stamps import ClockOffset


class ArduPilotReader(VehicleReader):
    """Stamps count from the autopilot's boot until its receiver has the time, and are UTC after that."""

    def __init__(self, topics: Topics, vehicle: Vehicle) -> None:
        self._clock = ClockOffset()
        super().__init__(topics, vehicle)

    def read_pose(self, vehicle: Vehicle, message: Any, arrival: float) -> None:
        self._clock.observe(telemetry.seconds(message), arrival)
        super().read_pose(vehicle, self._on_node_clock(message, arrival), arrival)

    def read_fix(self, vehicle: Vehicle, message: Any, arrival: float) -> None:
        super().read_fix(vehicle, self._on_node_clock(message, arrival), arrival)

    def _on_node_clock(self, message: Any, arrival: float) -> Any:
        stamp = self._clock.convert(telemetry.seconds(message), arrival)
        message.header = make_header(round(stamp * 1e9), message.header.frame_id)
        return message
