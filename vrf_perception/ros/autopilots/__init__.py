"""One reader for each source of poses. It subscribes to its topics, and feeds a `Vehicle` and its `CameraRig`s."""

from vrf_perception.geo import Vehicle
from vrf_perception.ros.autopilots.ardupilot import ArduPilotReader
from vrf_perception.ros.autopilots.px4 import Px4Reader
from vrf_perception.ros.autopilots.standard import VehicleReader
from vrf_perception.ros.topics import Topics


def open_autopilot(topics: Topics, vehicle: Vehicle) -> VehicleReader:
    readers = {"ros": VehicleReader, "px4": Px4Reader, "ardupilot": ArduPilotReader}
    return readers[vehicle.settings.autopilot](topics, vehicle)
