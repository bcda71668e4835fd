"""What follows detection: tracks, and where they are on the ground."""

from vrf_perception.ros.stage import Ports, Stage
from vrf_perception.ros.targets.overlay import Overlay
from vrf_perception.ros.targets.parameters import PARAMETERS

__all__ = ["PARAMETERS", "create_stages"]


def create_stages(ports: Ports) -> list[Stage]:
    """One camera's stages, in the order in which they run. A node that only detects imports none of their needs."""
    stages: list[Stage] = []
    if ports.values["tracking"] or ports.values["geolocation"]:
        from vrf_perception.ros.targets.tracking import Tracking

        stages.append(Tracking(ports))
    if ports.values["geolocation"]:
        from vrf_perception.ros.targets.geolocation import Geolocation

        stages.append(Geolocation(ports))
    return [*stages, Overlay(ports)]
