"""Feeds the real node good and bad frames of changing sizes from a camera that keeps restarting.

Fails unless every frame that the node processed was answered, and its memory ends within 5% of its level after
the first quarter of the run, or 2,000 frames if that is sooner.
"""

import argparse
import itertools
import random
import sys
import time

import cv2
import psutil
from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import CompressedImage, Image
from tqdm import tqdm

from vrf_perception.cli.options import add_detector_options, detector_options
from vrf_perception.ros.client import CameraClient
from vrf_perception.ros.messages import byte_array, image_message, make_header
from vrf_perception.ros.tools.peer import Peer
from vrf_perception.ros.tools.process import NodeProcess
from vrf_perception.simulation import sample_frame

SIZES = [(640, 360), (1280, 720), (1920, 1080), (333, 517)]
CAMERAS = [(Image, True), (CompressedImage, False), (Image, False), (CompressedImage, True)]
BAD_SHARE, BURST_SHARE = 0.05, 0.05
TOLERANCE = 0.05


def make_frames():
    """Good and bad messages of each type."""
    pictures = [sample_frame(*size) for size in SIZES]
    jpegs = [cv2.imencode(".jpg", picture)[1] for picture in pictures]
    good = {
        Image: [image_message(picture, make_header(0, "")) for picture in pictures],
        CompressedImage: [CompressedImage(format="jpeg", data=byte_array(jpeg)) for jpeg in jpegs],
    }
    bad = {
        Image: [
            Image(width=640, height=360, step=1920, encoding="bgr8", data=byte_array(bytes(1000))),
            Image(encoding="bgr8"),
            Image(width=2, height=2, step=8, encoding="32FC1", data=byte_array(bytes(16))),
            Image(width=20000, height=20000, step=60000, encoding="bgr8"),
        ],
        CompressedImage: [CompressedImage(data=byte_array(data)) for data in (jpegs[0][:5000], b"rubbish")],
    }
    return good, bad


def exchange(camera, messages, stamps, reliable):
    """Sends the messages at once, and returns the answer to the last. Best effort may lose it, and it is sent again."""
    for _ in range(1 if reliable else 30):
        for message in messages:
            message.header = make_header(stamp := next(stamps), "camera")
            camera.send(message)
        while answer := camera.receive(120 if reliable else 2):
            if answer.stamp_ns == stamp:
                return answer
    sys.exit(f"frame {stamp} was never answered")


def soak(process, listener, args):
    """The node's resident memory after each run of the camera, and the arrays that a separate listener received."""
    good, bad = make_frames()
    chance, stamps, memory, answers = random.Random(0), itertools.count(1), [], 0
    runs = itertools.islice(itertools.cycle(CAMERAS), max(args.frames // args.frames_per_camera, 1))
    for message_type, reliable in tqdm(list(runs), unit="camera", disable=None):
        with Peer(process) as peer:
            camera = CameraClient(peer)
            camera.connect(message_type, reliable)
            for _ in range(args.frames_per_camera):
                spoiled = chance.random() < BAD_SHARE
                burst = good[message_type] if chance.random() < BURST_SHARE else []
                last = chance.choice((bad if spoiled else good)[message_type])
                answer = exchange(camera, [*burst, last], stamps, reliable)
                if spoiled != (answer.detections is None):
                    sys.exit(f"frame {answer.stamp_ns} was {'bad' if spoiled else 'good'}, but gave {answer}")
            memory.append(psutil.Process(process.process.pid).memory_info().rss)
        answers += count_answers(listener, 0)
    return memory, answers + count_answers(listener, 1)


def count_answers(listener, patience):
    return sum(answer.detections is not None for answer in iter(lambda: listener.receive(patience), None))


def final_counts(monitor):
    reports = []
    monitor.node.create_subscription(DiagnosticArray, "/diagnostics", lambda message: reports.append(message), 1)
    statuses = monitor.wait_for(lambda: reports, "diagnostics")[0].status
    values = next({one.key: one.value for one in s.values} for s in statuses if s.name.endswith("/image_raw"))
    return {name: int(values[name]) for name in ("received", "processed", "dropped", "failed")}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=20_000)
    parser.add_argument("--frames-per-camera", type=int, default=250, help="frames between two restarts")
    add_detector_options(parser)
    parser.set_defaults(model="mfa_yolo_n", resolution=320)
    args = parser.parse_args()

    started = time.monotonic()
    with NodeProcess(detector_options(args) | {"tracking": True}) as process, Peer(process) as monitor:
        listener = CameraClient(monitor)
        listener.connect()  # only to wait until the node knows it
        listener.disconnect()
        memory, answers = soak(process, listener, args)
        counts = final_counts(monitor)
        status = process.stop()

    level = memory[max(min(len(memory) // 4, 2000 // args.frames_per_camera) - 1, 0)]
    growth = memory[-1] / level - 1
    print(f"{counts}, {answers} answers, {len(memory)} camera runs, {time.monotonic() - started:.0f} s")
    print(f"memory: {level >> 20} MiB after warm-up, {memory[-1] >> 20} MiB at the end ({growth:+.1%})")
    accounted = counts["received"] == counts["processed"] + counts["dropped"] + counts["failed"]
    return int(not (accounted and answers == counts["processed"] and abs(growth) <= TOLERANCE and status == 0))


if __name__ == "__main__":
    sys.exit(main())
