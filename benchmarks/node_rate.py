"""The whole node's rate and latency on 1080p frames, for several checkouts in turn.

    scripts/in-env python benchmarks/node_rate.py PHOTO_OR_VIDEO --checkouts . ../older

cpu      JPEG frames that become targets, with the network on one thread, against the bare detector on one thread.
gpu      The rates of detections, tracks and targets, behind a stand-in network that waits for 15 ms.
latency  From a frame to its detections, with both networks, for a camera that is slower and one that is faster.
"""

import argparse
import contextlib
import dataclasses
import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import psutil
from stand_in_node import CLASSES, write_number

from vrf_perception.benchmark import ENCODINGS, rates
from vrf_perception.benchmark.scenes import flight_loop
from vrf_perception.ros.tools.feed import fed_node
from vrf_perception.ros.tools.recording import record

FRAME = (1080, 1920)
PICTURES = 61  # a round of two seconds at 60 frames/s
STAND_IN = Path(__file__).resolve().with_name("stand_in_node.py")
NODE = ("-m", "vrf_perception.ros")
ONE_THREAD = ("OMP_NUM_THREADS=1", "OPENCV_FOR_THREADS_NUM=1")
CELL = 48  # pixels of the first picture; a stored box has a cell to itself


def python_of(checkout, *variables):
    return ["env", "-C", str(checkout), f"PYTHONPATH={checkout}", *variables, sys.executable]


def store_boxes(loop, count, path):
    """Boxes that stay on their spots of the ground, `count` in the mean picture, with a detector's jitter."""
    random = np.random.default_rng(0)
    size = np.array([loop.width, loop.height])
    cells = np.mgrid[-loop.width : 2 * loop.width : CELL, -loop.height : 2 * loop.height : CELL].reshape(2, -1).T
    in_first = random.permutation(cells) + random.uniform(-CELL / 4, CELL / 4, cells.shape)
    on_ground = cv2.transform(in_first[None], cv2.invertAffineTransform(loop.frame_from_ground[0]))
    centres = np.array([cv2.transform(on_ground, affine)[0] for affine in loop.frame_from_ground])
    in_view = ((centres > CELL / 2) & (centres < size - CELL / 2)).all(2)
    in_view &= in_view.mean(0).cumsum() <= count + 0.5
    halves = random.uniform(CELL / 6, CELL / 2.5, cells.shape)
    scores = random.uniform(0, 0.05, (len(cells), len(CLASSES)))
    scores[np.arange(len(cells)), random.integers(len(CLASSES), size=len(cells))] = random.uniform(0.4, 0.9, len(cells))

    pictures = []
    for middle, seen in zip(centres, in_view, strict=True):
        boxes = np.hstack([middle - halves, middle + halves])[seen] + random.normal(0, 0.7, (seen.sum(), 4))
        jittered = scores[seen] * random.uniform(0.9, 1.1, (seen.sum(), 1))
        pictures.append(np.hstack([boxes, jittered])[np.argsort(-jittered.max(1))])
    np.savez(path, *pictures)


class Bench:
    """Each method prints one part. Only one node runs at a time, and the checkouts take turns for each row."""

    def __init__(self, args, folder):
        self.args, self.folder = args, folder
        plain = flight_loop(FRAME, args.source, PICTURES)
        self.loop = dataclasses.replace(plain, picture=lambda number: write_number(plain.picture(number), number))
        self.recordings = {encoding: record(self.loop, encoding) for encoding in {"jpeg", *args.encodings}}
        for count in args.objects:
            store_boxes(self.loop, count, folder / f"{count}.npz")
        (folder / "pictures").mkdir()
        for number in self.loop.order[: len(self.loop.frame_from_ground) : 8]:
            cv2.imwrite(str(folder / "pictures" / f"{number}.jpg"), self.loop.picture(number))

    def cpu(self):
        for checkout in self.args.checkouts:
            bare = self._bare_rate(checkout)
            with self._real_node(checkout) as feed:
                rates.run_for(feed, bare / 2, rates.WARM_UP_SECONDS)
                run = self._measure(checkout, feed, "one thread, jpeg", rates.saturate(feed, 1, bare).rate)
            bare = (bare + self._bare_rate(checkout)) / 2
            print(f"{'':>14}targets at {rates.whole_rate(run) / bare:.0%} of the bare detector's {bare:.1f} frames/s")

    def gpu(self):
        for count, encoding, checkout in itertools.product(self.args.objects, self.args.encodings, self.args.checkouts):
            with self._stand_in_node(checkout, count, encoding) as feed:
                for rate in self.args.rates:
                    self._measure(checkout, feed, f"15 ms, {count} objects, {encoding}", rate)

    def latency(self):
        count = self.args.objects[0]
        for checkout in self.args.checkouts:
            with self._real_node(checkout) as feed:
                rates.run_for(feed, 5, rates.WARM_UP_SECONDS)
                for rate in (5, 30):
                    self._measure(checkout, feed, "one thread, jpeg", rate)
        for encoding, checkout in itertools.product(self.args.encodings, self.args.checkouts):
            with self._stand_in_node(checkout, count, encoding) as feed:
                for rate in (15, 90):
                    self._measure(checkout, feed, f"15 ms, {count} objects, {encoding}", rate)

    def _bare_rate(self, checkout):
        command = [*python_of(checkout, *ONE_THREAD), "-m", "vrf_perception.cli", "benchmark", "--no-node", "--json"]
        command += [f"--model={self.args.model}", f"--resolution={self.args.resolution}", "--frames=1080p"]
        report = json.loads(subprocess.check_output([*command, f"--source={self.folder / 'pictures'}"]))
        return report["interfaces"]["library"]["rows"][0]["frames_per_second"]["in turn"]

    @contextlib.contextmanager
    def _real_node(self, checkout):
        parameters = {"model": self.args.model, "resolution": self.args.resolution}
        with fed_node(parameters, command=[*python_of(checkout, *ONE_THREAD), *NODE]) as feed:
            feed.start(self.recordings["jpeg"])
            yield feed

    @contextlib.contextmanager
    def _stand_in_node(self, checkout, count, encoding):
        with fed_node({"weights": self.folder / f"{count}.npz"}, command=[*python_of(checkout), str(STAND_IN)]) as feed:
            feed.start(self.recordings[encoding])
            rates.run_for(feed, 20, rates.WARM_UP_SECONDS)
            yield feed

    def _measure(self, checkout, feed, case, rate):
        processes = psutil.Process(feed.client.peer.process.process.pid), psutil.Process()
        for process in processes:
            process.cpu_percent()
        run = rates.run_for(feed, rate, self.args.seconds)
        node_cpu, sender_cpu = (process.cpu_percent() for process in processes)
        row = rates.figures(run)
        columns = [f"{checkout.name[-13:]:<14}{case:<26}{rate:>7.1f}"]
        columns += [f"{row['frames_per_second'][topic]:>7.1f} ({row['objects'][topic]:>3})" for topic in run.outputs]
        columns += [f"{row['listed_objects']:>7}", *(f"{row[name] or np.nan:>8.1f}" for name in ("p50_ms", "p95_ms"))]
        print(*columns, f"{node_cpu:>7.0f}%{sender_cpu:>7.0f}%", sep="", flush=True)
        return run


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path, help="a photo to pan over, or a video")
    parser.add_argument("--checkouts", nargs="+", type=lambda path: Path(path).resolve(), default=[STAND_IN.parents[1]])
    parser.add_argument("--parts", nargs="+", choices=["cpu", "gpu", "latency"], default=["cpu", "gpu", "latency"])
    parser.add_argument("--encodings", nargs="+", choices=ENCODINGS, default=ENCODINGS, help="for the stand-in")
    parser.add_argument("--objects", nargs="+", type=int, default=[25, 300], help="that the stand-in finds")
    parser.add_argument("--rates", nargs="+", type=float, default=[60, 80], help="of the camera in the part `gpu`")
    parser.add_argument("--model", default="mfa_yolo_n")
    parser.add_argument("--resolution", type=int, default=640)
    parser.add_argument("--seconds", type=float, default=5, help="of each row")
    parser.add_argument("--rounds", type=int, default=1)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(args, Path(folder))
        print("Frames a second, with objects a frame in brackets. Milliseconds to detections. CPU time, of one core.")
        for _, part in itertools.product(range(args.rounds), args.parts):
            print(f"\n{part:<41}camera   detections       tracks      targets listed     p50     p95    node  sender")
            getattr(bench, part)()


if __name__ == "__main__":
    main()
