"""The CPU time that tracking, geolocation and merging add to a 1080p frame, beside that of another checkout.

    scripts/in-env python benchmarks/host.py --photo straight_down.jpg --video clip.mp4 --against OLD_CHECKOUT

A photo lies flat under the rendered flight's path, and is given 25 and then 300 objects, of which one in five drives.
A video is enlarged to 1080p and gets MFA-YOLO-n's real detections. Its poses are the same, so they do not fit it.
The ground's height is not given, so parallax runs. The checkouts take turns. Each runs the steps as its node does.
"""

import argparse
import itertools
import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from vrf_perception import Detections, Pipeline, Settings
from vrf_perception.geo import Camera, CameraRig, Vehicle
from vrf_perception.media.video import VideoReader
from vrf_perception.pipeline import detect
from vrf_perception.shared_detector import SharedDetector
from vrf_perception.simulation import Flight
from vrf_perception.tracking import WEAKEST_SCORE

SIZE = (1920, 1080)
FRAMES, POSE_RATE = 150, 50
GROUND_WIDTH = 130.0  # m that the photo covers, before it is mirrored
FIELD = 160.0  # m; objects are scattered this far from the origin
VIEW_AREA = 84.0 * 47.0  # m² in a frame
CLASSES = ("pedestrian", "car")
CAR_SIDES = np.array([2.4, 3.6]) * SIZE[0] / 84  # px
MISSED = 0.05  # share of the objects in each frame
STEPS = ("tracking", "viewpoint", "locating", "merging")


class Replay:
    """A detector that gives the boxes in `found`."""

    description, weights, device, threshold, preparing = "replay", "", "cpu", 0.3, False

    def __init__(self, class_names):
        self.class_names, self.stage_ms, self.found = class_names, {}, None

    def batch(self, frames):
        return [self.found]


def over_photo(photo, flight, count):
    """Yields each frame's picture and boxes."""
    random = np.random.default_rng(0)
    total = round(count * (2 * FIELD) ** 2 / VIEW_AREA)
    places = random.uniform(-FIELD, FIELD, (total, 2))
    velocities = random.normal(0, 4, (total, 2)) * (random.random((total, 1)) < 0.2)
    sides = CAR_SIDES * random.uniform(0.7, 1.1, (total, 1))
    scores = np.eye(2)[np.ones(total, int)] * random.uniform(0.4, 0.9, (total, 1))
    metres = GROUND_WIDTH / photo.shape[1]
    ground_from_photo = np.array([[metres, 0, -50], [0, -metres, 70], [0, 0, 1]])
    for frame in flight:
        view = flight.camera_matrix @ np.linalg.inv(frame.world_from_camera)[:3, [0, 1, 3]]
        bgr = cv2.warpPerspective(photo, view @ ground_from_photo, SIZE, borderMode=cv2.BORDER_REFLECT)
        centres = cv2.perspectiveTransform((places + velocities * frame.stamp)[None], view)[0]
        shown = ((centres > 0) & (centres < SIZE)).all(1) & (random.random(total) > MISSED)
        xyxy = np.hstack([centres - sides / 2, centres + sides / 2])[shown]
        xyxy += random.normal(0, 0.03, xyxy.shape) * np.tile(sides[shown], 2)
        yield bgr, Detections(xyxy.clip(0, SIZE * 2), scores[shown])


def in_video(path, detector):
    for _, bgr in itertools.islice(VideoReader(path), FRAMES):
        bgr = cv2.resize(bgr, SIZE)
        yield bgr, detector(bgr)


def save(folder, frames, fps, class_names):
    pictures, found = zip(*frames, strict=True)
    np.save(folder / "pictures.npy", pictures)
    (folder / "boxes.pickle").write_bytes(pickle.dumps((fps, class_names, found)))
    return np.mean([np.count_nonzero(each.confidence >= Replay.threshold) for each in found])


def measure(folder):
    """The mean milliseconds of each step."""
    cv2.setNumThreads(1)
    fps, class_names, found = pickle.loads((folder / "boxes.pickle").read_bytes())
    flight, detector = Flight(FRAMES, fps, *SIZE), Replay(class_names)
    settings = Settings(geolocation=True, camera_mount=(0.1, 0, -0.1, 0, 90, 0))
    pipeline = Pipeline(settings, SharedDetector(settings, lambda **_: detector))
    rig = CameraRig(Vehicle(settings))
    rig.calibration = Camera(flight.camera_matrix, *SIZE)
    used, poses = Counter(), 0

    def timed(step, call, *arguments, **options):
        started = time.process_time()
        answer = call(*arguments, **options)
        used[step] += 1000 * (time.process_time() - started) / len(found)
        return answer

    for index, stored in enumerate(np.load(folder / "pictures.npy", mmap_mode="r")):
        stamp = 100 + index / fps
        while (seconds := poses / POSE_RATE - 0.1) < index / fps + 1 / POSE_RATE:
            body, poses = flight.body_pose(seconds), poses + 1
            rig.vehicle.add_pose(
                100 + seconds, body[:3, 3].tolist(), Rotation.from_matrix(body[:3, :3]).as_quat().tolist()
            )
            if poses % 10 == 1:
                rig.vehicle.add_fix(100 + seconds, 47 + body[1, 3] / 111_170, 8 + body[0, 3] / 76_050, 460.0)
        bgr, detector.found = np.array(stored), found[index]
        (result,) = detect([pipeline], [bgr], [stamp])
        result = timed("tracking", pipeline.track, result)
        viewpoint = timed(
            "viewpoint", rig.viewpoint, stamp, bgr=result.frame.pyramid() if hasattr(result, "frame") else bgr
        )
        result = timed("locating", pipeline.locate, result, viewpoint)
        timed("merging", pipeline.merge, result, viewpoint)
    return [used[step] for step in STEPS]


def compare(title, folder, checkouts, rounds):
    runs = {checkout: [] for checkout in checkouts}
    for _, checkout in itertools.product(range(rounds), checkouts):
        environment = os.environ | {"PYTHONPATH": str(checkout), "OPENBLAS_NUM_THREADS": "1"}
        printed = subprocess.check_output([sys.executable, __file__, "--measure", folder], env=environment)
        runs[checkout].append(json.loads(printed))
    medians = [np.median(each, 0) for each in runs.values()]
    for checkout, steps in zip(checkouts, medians, strict=True):
        cells = " | ".join(f"{ms:.2f}" for ms in (*steps, steps.sum(), steps.sum() / medians[-1].sum()))
        print(f"| {title} | {checkout.name} | {cells} |", flush=True)


def scenes(args):
    """Yields the name, the frames, the frame rate and the classes of each."""
    for path, fps, count in itertools.product(args.photo, args.fps, (25, 300)):
        yield path.stem, over_photo(cv2.imread(str(path)), Flight(FRAMES, fps, *SIZE), count), fps, CLASSES
    for path in args.video:
        from vrf_perception import Detector

        detector = Detector("mfa_yolo_n", threshold=WEAKEST_SCORE)
        yield path.stem, in_video(path, detector), VideoReader(path).fps, detector.class_names


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--photo", type=Path, nargs="+", default=[], help="taken straight down")
    parser.add_argument("--video", type=Path, nargs="+", default=[])
    parser.add_argument("--fps", type=float, nargs="+", default=[30, 10], help="of the flight over a photo")
    parser.add_argument("--against", type=Path, help="another checkout, to which the ratios refer")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        print(json.dumps(measure(args.measure)))
        return
    checkouts = [Path(__file__).resolve().parents[1], *([args.against.resolve()] if args.against else [])]
    print("| scene | checkout |", " | ".join(STEPS), "| ms in all | ratio |")
    for name, frames, fps, class_names in scenes(args):
        with tempfile.TemporaryDirectory() as folder:
            objects = save(Path(folder), frames, fps, class_names)
            compare(f"{name}, {fps:.0f} frames/s, {objects:.0f} objects", folder, checkouts, args.rounds)


if __name__ == "__main__":
    main()
