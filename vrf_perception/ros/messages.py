"""Conversions between ROS messages and arrays, and the node's quality-of-service settings."""

import array

import numpy as np
from builtin_interfaces.msg import Time
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import Header

try:
    from rclpy.event_handler import PublisherEventCallbacks, SubscriptionEventCallbacks
except ImportError:  # Humble
    from rclpy.qos_event import PublisherEventCallbacks, SubscriptionEventCallbacks

IMAGE_TYPES = {"sensor_msgs/msg/Image": Image, "sensor_msgs/msg/CompressedImage": CompressedImage}
# rclpy's default handlers of QoS events slow every wait of the executor, and the other end logs a mismatch anyway.
NO_PUBLISHER_EVENTS = PublisherEventCallbacks(use_default_callbacks=False)
NO_SUBSCRIPTION_EVENTS = SubscriptionEventCallbacks(use_default_callbacks=False)
# Reliable, so that subscribers of either reliability match.
OUTPUT_QOS = QoSProfile(depth=10)
LATCHED_QOS = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)


def nanoseconds(stamp: Time) -> int:
    return stamp.sec * 10**9 + stamp.nanosec


def make_header(stamp_ns: int, frame_id: str) -> Header:
    seconds, rest = divmod(int(stamp_ns), 10**9)
    return Header(stamp=Time(sec=seconds, nanosec=rest), frame_id=frame_id)


def byte_array(data: bytes | np.ndarray) -> "array.array[int]":
    """What a uint8[] field takes without checking each byte."""
    result = array.array("B")
    result.frombytes(np.ascontiguousarray(data).data.cast("B") if isinstance(data, np.ndarray) else data)
    return result


def image_message(bgr: np.ndarray, header: Header) -> Image:
    height, width = bgr.shape[:2]
    return Image(header=header, height=height, width=width, encoding="bgr8", step=3 * width, data=byte_array(bgr))


def compressed_message(data: bytes | np.ndarray, description: str, header: Header) -> CompressedImage:
    return CompressedImage(header=header, format=description, data=byte_array(data))
