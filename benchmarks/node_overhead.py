"""Times the node's own work, by running it around a detector that answers at once."""

import argparse
import contextlib
import statistics
import sys
from pathlib import Path

import numpy as np
import psutil

from vrf_perception import Detections
from vrf_perception.ros.client import running_node
from vrf_perception.ros.main import main as run_node

CASES = [(1280, 720, 30), (1920, 1080, 300), (3840, 2160, 500)]


class InstantDetector:
    """Finds `resolution` - 64 objects, a fifth of them with a likely second class."""

    description, weights, device, threshold, classes = "instant", "", "cpu", 0.3, None
    class_names = ("pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning", "bus", "motor")

    def __init__(self, resolution, **others):
        random, count = np.random.default_rng(0), resolution - 64
        scores = random.uniform(0, 0.1, (count, 10))
        scores[np.arange(count), random.integers(0, 10, count)] = 0.8
        scores[::5, 4] += 0.2
        self.found, self.stage_ms = Detections(np.sort(random.uniform(0, 720, (count, 4))), scores), {}
        self.preparing = False

    def batch(self, frames):
        return [self.found] * len(frames)

    def close(self):
        pass


def cpu_ms(pid):
    """CPU time of the node's own threads, and of the middleware's, which copy the frame out of shared memory."""
    times = {"node": 0.0, "dds": 0.0}
    for thread in psutil.Process(pid).threads():
        task = Path(f"/proc/{pid}/task/{thread.id}")
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # the thread has just ended
            owner = "dds" if (task / "comm").read_text().startswith("dds.") else "node"
            times[owner] += int((task / "schedstat").read_text().split()[0]) / 1e6
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=300)
    frames = parser.parse_args().frames
    print("frame      objects  arrival to published (p50)  node CPU, with taking the frame  DDS CPU")
    for width, height, count in CASES:
        bgr = np.zeros((height, width, 3), np.uint8)
        with running_node({"resolution": 64 + count}, command=[sys.executable, __file__]) as camera:
            for _ in range(20):
                camera.detect(bgr)
            before = cpu_ms(camera.peer.process.process.pid)
            timings = [camera.detect(bgr).timing for _ in range(frames)]
            after = cpu_ms(camera.peer.process.process.pid)
        latency = statistics.median(timing.latency_ms for timing in timings)
        node, dds = ((after[owner] - before[owner]) / frames for owner in ("node", "dds"))
        print(f"{width}x{height:<5} {count:>7}  {latency:>23.2f} ms  {node:>28.2f} ms  {dds:>4.2f} ms")


if __name__ == "__main__":
    sys.exit(run_node(make_detector=InstantDetector) if "--ros-args" in sys.argv else main())
