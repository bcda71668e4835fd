"""Boxes that Foxglove draws over the video that a ground station already receives."""

from visualization_msgs.msg import ImageMarker

from vrf_perception.messages.targets import serialize_overlay
from vrf_perception.ros.stage import Frame, Ports, Stage


class Overlay(Stage):
    name = "overlay"

    def __init__(self, ports: Ports) -> None:
        self._publisher = ports.publisher(ImageMarker, "overlay")

    def process(self, frame: Frame) -> None:
        if self._publisher.get_subscription_count():
            self._publisher.publish(serialize_overlay(frame.header, frame.shown))
