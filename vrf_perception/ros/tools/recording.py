"""A `Loop` as serialized messages, so that sending one costs little more than a copy of its bytes."""

from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import cv2
import numpy as np
from rclpy.serialization import serialize_message
from sensor_msgs.msg import CompressedImage, Image

from vrf_perception.media.ffmpeg import require_av
from vrf_perception.ros.messages import compressed_message, image_message, make_header
from vrf_perception.ros.tools.demo_player import camera_info, odometry
from vrf_perception.simulation.loop import Loop

HEADER = make_header(0, "camera_optical")  # each message gets its stamp when it is sent
JPEG_QUALITY = 90
# As a camera encodes: no frame waits for a later one, and 1080p at 30 frames/s takes 6 Mbit/s.
H264_OPTIONS = {"preset": "superfast", "tune": "zerolatency", "g": "30", "threads": "1"}
H264_FPS = 30
H264_BITS_A_PIXEL = 0.1


class Recording(NamedTuple):
    """One round of a loop, with a pose for each frame."""

    frame_type: type
    frames: list[bytes]
    poses: list[bytes]
    calibration: bytes


def record(loop: Loop, encoding: str) -> Recording:
    """`encoding` is `raw`, `jpeg` or `h264`."""
    frames = {"raw": _raw_frames, "jpeg": _jpeg_frames, "h264": _h264_frames}[encoding](loop)
    poses = [serialize_message(odometry(loop.world_from_body(number), 0)) for number in loop.order]
    return Recording(
        Image if encoding == "raw" else CompressedImage, frames, poses, serialize_message(camera_info(loop))
    )


def _raw_frames(loop: Loop) -> list[bytes]:
    return _each_once(loop, lambda bgr: image_message(bgr, HEADER))


def _jpeg_frames(loop: Loop) -> list[bytes]:
    options = [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY]
    return _each_once(loop, lambda bgr: compressed_message(cv2.imencode(".jpg", bgr, options)[1], "jpeg", HEADER))


def _each_once(loop: Loop, as_message: Callable[[np.ndarray], object]) -> list[bytes]:
    """The way back shares its bytes with the way out."""
    distinct = {number: serialize_message(as_message(loop.picture(number))) for number in set(loop.order)}
    return [distinct[number] for number in loop.order]


def _h264_frames(loop: Loop) -> list[bytes]:
    """The first packet is a key frame, so it can follow the last."""
    av = require_av()
    encoder = av.CodecContext.create("libx264", "w")
    encoder.options = dict(H264_OPTIONS)
    encoder.width = loop.width
    encoder.height = loop.height
    encoder.pix_fmt = "yuv420p"
    encoder.time_base = Fraction(1, H264_FPS)
    encoder.framerate = H264_FPS
    encoder.bit_rate = round(H264_BITS_A_PIXEL * loop.width * loop.height * H264_FPS)
    packets = []
    for index, number in enumerate(loop.order):
        frame = av.VideoFrame.from_ndarray(cv2.cvtColor(loop.picture(number), cv2.COLOR_BGR2YUV_I420), "yuv420p")
        frame.pts = index
        packets += encoder.encode(frame)
    return [serialize_message(compressed_message(bytes(packet), "h264", HEADER)) for packet in packets]
