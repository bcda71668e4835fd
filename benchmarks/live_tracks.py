"""Measures what `live_tracks` costs, and how much of the detector's accuracy it keeps through the node in real time.

    python benchmarks/live_tracks.py                       # the cost of 300 boxes at 1080p
    python benchmarks/live_tracks.py BAGS --val VisDrone2019-DET-val --clip uav0000009_03358_v.mp4
    vrf replay BAGS/flight --realtime --threshold 0.4      # and the other bags

The second command writes the bags. A clip has its VisDrone-MOT annotations beside it, in a .txt of the same name.
"""

import argparse
import dataclasses
import sys
import time
from pathlib import Path

import cv2
import numpy as np
from node_overhead import InstantDetector, cpu_ms
from tracking import read_clip
from vision_msgs.msg import Detection2DArray

from vrf_perception import Detections
from vrf_perception.bags.sources import SEQUENCE_GAP, write_flight
from vrf_perception.bags.writing import new_bag
from vrf_perception.datasets import visdrone
from vrf_perception.datasets.records import REGION, Dataset, Record
from vrf_perception.messages.writing import serialize_detections
from vrf_perception.ros.client import running_node
from vrf_perception.ros.main import main as run_node
from vrf_perception.ros.messages import make_header
from vrf_perception.simulation import Flight
from vrf_perception.simulation.sweep import Sweep
from vrf_perception.tracking.flow import BoxFlow

BOXES = 300
DELAYS = (1, 2, 5, 15)  # frames that the detector takes
PHOTOS = {"sweeps-1": (50, 190), "sweeps-2": (330, 470)}  # val images for each bag; none was used for tuning
SWEEP_FRAMES, FPS = 175, 25


def boxes_on(bgr):
    """Of 10 to 100 pixels, round corners, so that each has something to follow and few are dropped."""
    centres = 4 * cv2.goodFeaturesToTrack(np.ascontiguousarray(bgr[::4, ::4, 1]), BOXES, 0.001, 5)[:, 0]
    half = 5 * 10 ** np.random.default_rng(0).random((BOXES, 1))
    return Detections(np.hstack([centres - half, centres + half]), np.ones((BOXES, 1)), np.arange(BOXES))


class SlowDetector(InstantDetector):
    """Waits, as for a GPU, and so leaves the CPU to what is measured."""

    def batch(self, frames):
        time.sleep(0.15)
        return [dataclasses.replace(boxes_on(bgr), track_id=None) for bgr in frames]


def time_node(pictures):
    """The node's CPU time for each raw frame at 30 frames/s, with and without a subscriber."""
    with running_node(command=[sys.executable, __file__]) as camera:
        pid, heard = camera.peer.process.process.pid, []
        for subscribed in (False, True):
            if subscribed:
                camera.listen(Detection2DArray, "live_tracks", lambda data: heard.append(None), raw=True)
            camera.send(pictures[0])
            time.sleep(1)
            before, start = cpu_ms(pid)["node"], time.monotonic()
            for number, bgr in enumerate(pictures):
                time.sleep(max(start + number / 30 - time.monotonic(), 0))
                camera.send(bgr)
            used = (cpu_ms(pid)["node"] - before) / len(pictures)
            print(f"the whole node, with {len(heard)} messages on live_tracks: {used:.1f} ms of CPU a frame")


def time_flow(pictures):
    """From a decoded frame to the message's bytes, on one thread, with the catching up after each answer."""
    cv2.setNumThreads(1)
    answers, header = list(map(boxes_on, pictures)), make_header(0, "camera")
    print("detector's delay  boxes    mean     p99")
    for delay in DELAYS:
        flow, times, counts = BoxFlow(), [], []
        for number, bgr in enumerate(pictures):
            start = time.perf_counter()
            if number and number % delay == 0:
                flow.correct(answers[number - delay], pictures[number - delay], number - delay)
            if (boxes := flow.advance(bgr, number)) is not None:
                serialize_detections(header, boxes, ("car",))
                times.append(1000 * (time.perf_counter() - start))
                counts.append(len(boxes))
        print(
            f"{delay:>9} frames {np.mean(counts):>6.0f} {np.mean(times):>4.1f} ms {np.percentile(times, 99):>4.1f} ms"
        )


def write_sweeps(bag, val, photos):
    dataset = Dataset("swept photos", "sweep", val.class_names, ())
    for order, index in enumerate(photos):
        photo = val.records[index]
        labels = Detections(photo.xyxy, np.eye(len(val.class_names))[photo.class_id])
        sweep = Sweep(cv2.imread(str(photo.path)), labels, photo.ignored, SWEEP_FRAMES, FPS, seed=index)
        for number, frame in enumerate(sweep, 1):
            truth = frame.truth.xyxy, frame.truth.class_id, frame.ignored, np.full(len(frame.ignored), REGION)
            place = f"{index}/{number}", None, sweep.width, sweep.height
            record = Record(*place, *truth, frame.truth.track_id, sequence=str(index), frame=number)
            bag.write_frame(dataset, record, order * (SWEEP_FRAMES / FPS + SEQUENCE_GAP) + frame.stamp, frame.bgr)


def write_clip(bag, video):
    dataset = Dataset(video.name, "visdrone", visdrone.CLASSES, ())
    for number, (record, bgr) in enumerate(zip(video.records, video.pictures(), strict=True), 1):
        bag.write_frame(dataset, dataclasses.replace(record, name=str(number), frame=number), number / video.fps, bgr)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bags", type=Path, nargs="?", help="the folder to write the bags to")
    parser.add_argument("--val", type=Path)
    parser.add_argument("--clip", type=Path)
    args = parser.parse_args()
    if args.bags is None:
        pictures = [frame.bgr for frame in Flight(90, 30, 1920, 1080)]
        time_flow(pictures)
        time_node(pictures)
        return
    with new_bag(args.bags / "flight") as bag:
        write_flight(bag, Flight(frames=450, fps=30, tilt=30))
    if args.val:
        for name, photos in PHOTOS.items():
            with new_bag(args.bags / name) as bag:
                write_sweeps(bag, visdrone.read_images(args.val), photos)
    if args.clip:
        with new_bag(args.bags / "clip") as bag:
            write_clip(bag, read_clip(args.clip))


if __name__ == "__main__":
    sys.exit(run_node(make_detector=SlowDetector) if "--ros-args" in sys.argv else main())
