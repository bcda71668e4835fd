"""Times the node on a 1080p H.264 stream at 30 frames/s, around a detector of 100 objects and a fixed duration.

    scripts/in-env python benchmarks/streams.py [SOURCE]

Without a source it plays a clip of the rendered flight.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from node_overhead import InstantDetector

from vrf_perception.media.video import VideoWriter
from vrf_perception.ros.client import running_node
from vrf_perception.ros.main import main as run_node
from vrf_perception.simulation import Flight

FPS, OBJECTS = 30, 100
CASES = [(0.0, 300), (10 / FPS, 30)]  # the detector's seconds a frame, and how many answers are timed


class PacedDetector(InstantDetector):
    def batch(self, frames):
        if seconds := float(os.environ["DETECTOR_SECONDS"]):
            time.sleep(seconds)
        return super().batch(frames)


def measure(source):
    print("detector  added to it (p50, p99)  of that, to BGR  from arrival to published (first third, last third)")
    for seconds, count in CASES:
        os.environ["DETECTOR_SECONDS"] = str(seconds)
        with running_node({"source": source, "resolution": 64 + OBJECTS}, command=[sys.executable, __file__]) as camera:
            camera.await_labels()
            timings = [camera.receive().timing for _ in range(5 + count)][5:]
        # A frame waits for a slow detector to come free, which is no work of the node's.
        added = [one.decode_ms + one.publish_ms + (0 if seconds else one.wait_ms + one.detect_ms) for one in timings]
        median, high = np.percentile(added, (50, 99))
        to_bgr = np.median([one.decode_ms for one in timings])
        early, _, late = map(np.median, np.array_split([one.age_ms for one in timings], 3))
        print(
            f"{1000 * seconds:5.0f} ms  {median:10.2f}, {high:7.2f} ms  {to_bgr:12.2f} ms  {early:9.1f}, {late:.1f} ms"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", nargs="?")
    source = parser.parse_args().source
    with tempfile.TemporaryDirectory() as folder:
        if source is None:
            source = str(Path(folder, "flight.mp4"))
            with VideoWriter(source, FPS) as video:
                for frame in Flight(FPS, width=1920, height=1080, fps=FPS):
                    video.write(frame.bgr)
        measure(source)


if __name__ == "__main__":
    sys.exit(run_node(make_detector=PacedDetector) if "--ros-args" in sys.argv else main())
