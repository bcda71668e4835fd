"""Stands in for `ros2 bag play`, which PyPI's ROS lacks: the same arguments, and real publishing."""

import argparse
import time
from pathlib import Path

from vrf_perception.bags.reading import Bag
from vrf_perception.ros.messages import IMAGE_TYPES
from vrf_perception.ros.tools.peer import Peer

if __name__ == "__main__":
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("command", choices=["bag"]), parser.add_argument("verb", choices=["play"])
    parser.add_argument("bag", type=Path), parser.add_argument("--disable-keyboard-controls", action="store_true")
    for option in ("--rate", "--delay", "--wait-for-all-acked", "--read-ahead-queue-size"):
        parser.add_argument(option, type=float)
    parser.add_argument("--topics"), parser.add_argument("--remap")
    args = parser.parse_args()
    with Bag(args.bag) as bag, Peer() as peer:
        topic = args.remap.removeprefix(f"{args.topics}:=")
        publisher = peer.node.create_publisher(IMAGE_TYPES[bag.types[args.topics]], topic, 10)
        peer.wait_for(publisher.get_subscription_count, "a subscriber")
        start = time.monotonic() + args.delay
        for seconds, _, data in bag.frames(args.topics):
            time.sleep(max(0, start + seconds / args.rate - time.monotonic()))
            publisher.publish(data)
        publisher.wait_for_all_acked()
