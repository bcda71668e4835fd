"""Subscribes to a source of poses, and feeds a `Vehicle` and its `CameraRig`s."""

from vrf_perception.geo import Vehicle
from vrf_perception.messages.autopilots import AUTOPILOTS, Px4
from vrf_perception.ros.autopilots.px4 import Px4Reader
from vrf_perception.ros.autopilots.standard import VehicleReader
from vrf_perception.ros.topics import Topics


def open_autopilot(topics: Topics, vehicle: Vehicle) -> VehicleReader:
    autopilot = AUTOPILOTS[vehicle.settings.autopilot]()
    if isinstance(autopilot, Px4):
        return Px4Reader(topics, vehicle, autopilot)
    return VehicleReader(topics, vehicle, autopilot)
