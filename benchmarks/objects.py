"""What the map of objects costs, and how well it counts.

    scripts/in-env python benchmarks/objects.py merging
    scripts/in-env python benchmarks/objects.py hovering
    scripts/in-env python benchmarks/objects.py scaling PHOTOS [--model mfa_yolo_n]
    scripts/in-env python benchmarks/objects.py counting [--tilt 0 --drift 5 --street -20 --seed 1]

`merging` times `ObjectMap.update` on a second pass over stored cars. `scaling` runs `vrf survey` on a folder of
geotagged photos, and on ten copies of it. `counting` flies the rendered flight out and back through the pipeline.
`hovering` times merging over one place whose 50 objects are all new in every frame, until the map is full.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from vrf_perception import Detections, Pipeline, Settings
from vrf_perception.cli.options import add_detector_options, detector_options
from vrf_perception.geo import Camera, Ground, Locator, ObjectMap, Pose, Viewpoint, camera_pose
from vrf_perception.simulation import Flight

ERRORS = np.diag([0.5, 0.5, 0.5, *np.radians([1, 1, 2])]) ** 2  # the node's defaults
CAMERA = Camera(np.array([[600, 0, 399.5], [0, 600, 224.5], [0, 0, 1]]), 800, 450)  # from 60 m, a pixel is 10 cm
PAINTS = np.random.default_rng(0).integers(30, 240, (11, 3))


def merging(args):
    for stored in (1000, 10_000):
        for in_view in (10, 50):
            random, length = np.random.default_rng(0), 80 * stored / in_view
            bays = np.stack(np.meshgrid(np.arange(0, length, 2.5), [-15, -9, 3, 9]), 2).reshape(-1, 2)
            cars = bays[random.permutation(len(bays))[:stored]]
            objects = ObjectMap()
            fly(objects, cars, np.arange(0, length, 60), error=0, seconds=10)
            video = fly(objects, cars, np.arange(200, 500, 0.6), error=4, seconds=0.1)
            photos = fly(objects, cars, np.arange(600, 1500, 15), error=4, seconds=3)
            print(f"{len(objects):6} stored, {in_view} in view: video {video:.2f} ms a frame, photos {photos:.2f} ms")


def fly(objects, cars, easts, error, seconds):
    """The mean milliseconds of merging. Frames more than a second apart are photos."""
    locator, times = Locator(["car"]), []
    for east in easts:
        middles = (cars - (east, 0)) * (10, -10) + (400, 225)
        shown = np.flatnonzero((np.abs(middles - (400, 225)) < (385, 200)).all(1))
        boxes = np.hstack([middles[shown] - (9, 21), middles[shown] + (9, 21)])
        found = Detections(boxes, np.full((len(shown), 1), 0.8), None if seconds > 1 else shown)
        body = Pose(np.array([east + error, 0, 60.75]), covariance=ERRORS) @ Pose.from_angles((0, 0, 0), yaw=90)
        viewpoint = Viewpoint(CAMERA, camera_pose(body, Pose.from_angles((0, 0, 0), pitch=90)), Ground(0, 0.5))
        targets = locator.locate(found, objects.stamp + seconds, *viewpoint[:4])
        bgr = np.full((CAMERA.height, CAMERA.width, 3), 110, np.uint8)
        for car, (left, top, right, bottom) in zip(shown, boxes.astype(int), strict=True):
            bgr[top:bottom, left:right] = PAINTS[car % len(PAINTS)]
        start = time.perf_counter()
        objects.update(targets, ["car"], objects.stamp + seconds, viewpoint, bgr=bgr)
        times.append(time.perf_counter() - start)
    objects.close_tracks()
    return 1000 * np.mean(times)


def hovering(args):
    objects, locator, random = ObjectMap(), Locator(["car"]), np.random.default_rng(0)
    pose = camera_pose(Pose(np.array([0, 0, 60.75]), covariance=ERRORS), Pose.from_angles((0, 0, 0), pitch=90))
    viewpoint, times = Viewpoint(CAMERA, pose, Ground(0, 0.5)), []
    for frame in range(1, 2001):
        middles, halves = random.uniform(30, (770, 420), (50, 2)), random.uniform(3, 25, (50, 1))
        boxes = np.hstack([middles - halves, middles + halves])
        found = Detections(boxes, np.full((50, 1), 0.8), 50 * frame + np.arange(50))
        targets, start = locator.locate(found, frame / 10, *viewpoint[:4]), time.process_time()
        objects.update(targets, ["car"], frame / 10, viewpoint)
        times.append(time.process_time() - start)
        if frame % 250 == 0:
            print(f"frame {frame}: {len(objects)} stored, {1000 * np.mean(times[-250:]):.1f} ms a frame", flush=True)


def scaling(args):
    options = [f"--{name}={value}" for name, value in detector_options(args).items()]
    for copies in (1, 10):
        with tempfile.TemporaryDirectory() as scratch:
            for copy in range(copies):
                for photo in args.photos.iterdir():
                    shutil.copy(photo, Path(scratch, f"{copy}_{photo.name}"))
            count = len(list(Path(scratch).iterdir()))
            command = [sys.executable, "-m", "vrf_perception.cli", "survey", scratch, "-o", f"{scratch}/out", *options]
            _, status, usage = os.wait4(subprocess.Popen(command, stderr=subprocess.DEVNULL).pid, 0)
            assert status == 0, "the survey failed"
            print(f"{count} photos: {usage.ru_utime + usage.ru_stime:.1f} s of CPU, {usage.ru_maxrss / 1024:.0f} MB")


def counting(args):
    settings = Settings(**detector_options(args), geolocation=True)
    flight = Flight(args.frames, tilt=args.tilt, seed=args.seed, out_and_back=True, ground_height=args.street)
    pipeline, parked = Pipeline(settings), set()
    camera = Camera(flight.camera_matrix, flight.width, flight.height)
    for index, frame in enumerate(flight):
        drift, matrix = args.drift * np.clip(3 * index / len(flight) - 1, 0, 1), frame.world_from_camera
        pose = Pose(np.add(matrix[:3, 3], (drift, 0, 0)), matrix[:3, :3], ERRORS)
        pipeline(frame.bgr, frame.stamp, Viewpoint(camera, pose, Ground.from_settings(settings)))
        parked |= set(frame.truth.track_id[~frame.velocities.any(1)])
    objects = pipeline.objects.objects(settings.lowest_object_score(pipeline.detector.info.threshold))
    standing, moving = objects.standing.sum(), objects.moving.sum()
    unsure = len(objects) - standing - moving
    print(f"{len(parked)} parked cars; listed {standing} standing, {moving} moving and {unsure} in doubt")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=("merging", "hovering", "scaling", "counting"))
    parser.add_argument("photos", nargs="?", type=Path)
    parser.add_argument("--frames", type=int, default=300)
    parser.add_argument("--tilt", type=float, default=30)
    parser.add_argument("--drift", type=float, default=0, help="metres by which the poses are off on the way back")
    parser.add_argument("--street", type=float, default=0, help="its height in metres above take-off")
    parser.add_argument("--seed", type=int, default=0, help="chooses the cars")
    add_detector_options(parser)
    args = parser.parse_args()
    {"merging": merging, "hovering": hovering, "scaling": scaling, "counting": counting}[args.measure](args)


if __name__ == "__main__":
    main()
