"""Frames delivered between two processes on the loopback, with the middleware's defaults and with the shipped profile.

scripts/in-env python benchmarks/transport.py
"""

import multiprocessing
import statistics
import time

import numpy as np
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import Image

from vrf_perception.ros import transport
from vrf_perception.ros.messages import image_message, make_header, nanoseconds
from vrf_perception.ros.tools.peer import Peer

FRAMES, RATE = 60, 30.0  # Hz


def take_part(variables: dict[str, str], reliability: ReliabilityPolicy, sends: bool) -> list[float]:
    """Sends the 1080p frames, or receives them and returns each one's latency in milliseconds."""
    transport.profile_environment = lambda: variables  # what Peer applies
    qos, latencies = QoSProfile(depth=1, reliability=reliability), []
    with Peer() as peer:
        if sends:
            frame = image_message(np.zeros((1080, 1920, 3), np.uint8), make_header(0, "camera"))
            publisher = peer.node.create_publisher(Image, "frames", qos)
            peer.wait_for(publisher.get_subscription_count, "the receiver")
            time.sleep(1)  # for the receiver to discover this end too
            for _ in range(FRAMES):
                frame.header = make_header(time.time_ns(), "camera")
                publisher.publish(frame)
                time.sleep(1 / RATE)
            time.sleep(1)
        else:

            def on_frame(frame: Image) -> None:
                latencies.append((time.time_ns() - nanoseconds(frame.header.stamp)) / 1e6)

            peer.node.create_subscription(Image, "frames", on_frame, qos)
            peer.wait_for(lambda: peer.node.count_publishers("frames"), "the sender")
            peer.wait_for(lambda: not peer.node.count_publishers("frames"), "the sender to finish")
    return latencies


if __name__ == "__main__":
    for reliability in (ReliabilityPolicy.BEST_EFFORT, ReliabilityPolicy.RELIABLE):
        for name in ("defaults", "profile"):
            with transport.private_domain() as domain, multiprocessing.get_context("spawn").Pool(2) as pool:
                variables = transport.loopback_environment(domain)
                if name == "defaults":
                    variables |= {"CYCLONEDDS_URI": "", transport.profile_variable(): ""}
                ends = [(variables, reliability, sends) for sends in (True, False)]
                latencies = pool.starmap(take_part, ends, chunksize=1)[1]
            median = f", median {statistics.median(latencies):.1f} ms" if latencies else ""
            print(f"{transport.middleware()}, {reliability.name.lower()}, {name}: {len(latencies)} of {FRAMES}{median}")
