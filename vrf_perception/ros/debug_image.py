"""The annotated picture, drawn only while someone is subscribed."""

from rclpy.qos import QoSProfile
from sensor_msgs.msg import Image

from vrf_perception.media.drawing import draw_detections
from vrf_perception.ros.messages import image_message
from vrf_perception.ros.stage import Frame, Ports, Stage


class DebugImage(Stage):
    name = "debug image"

    def __init__(self, ports: Ports) -> None:
        self._publisher = ports.publisher(Image, "debug_image", QoSProfile(depth=1))

    def process(self, frame: Frame) -> None:
        if self._publisher.get_subscription_count():
            drawn = draw_detections(frame.bgr, frame.shown, frame.class_names)
            self._publisher.publish(image_message(drawn, frame.header))
