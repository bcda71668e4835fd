"""How fast and how well a camera's delay is measured, on a real multicopter's motion over a real photo.

    scripts/in-env python benchmarks/delay.py V1_02_groundtruth.csv straight_down.jpg

The motion is the ground truth of a EuRoC MAV flight, lifted to 60 m. The photo lies flat on the ground. The rig is told
a field of view that is 3% too wide and a mount that is 2° off, poses have 0.05° of noise, and stamps 10 ms of jitter.
"""

import argparse
import itertools
import time

import cv2
import numpy as np
from scipy.interpolate import interp1d
from scipy.spatial.transform import Rotation, Slerp

from vrf_perception import Settings
from vrf_perception.geo import Camera, CameraRig, CannotLocate, Pose, Vehicle, camera_pose

CAMERA = Camera.from_fov(70, 1280, 720)
GROUND_WIDTH = 180.0  # m that the photo covers
STARTS, SECONDS, FPS, POSE_RATE = (10, 25, 40, 55), 20, 10, 30
GOOD = 0.05  # s of error


def read_flight(path):
    """The body's pose as a function of time. The vehicle rests level at the start."""
    rows = np.loadtxt(path, delimiter=",")
    times, attitudes = (rows[:, 0] - rows[0, 0]) / 1e9, Rotation.from_quat(rows[:, [5, 6, 7, 4]])
    position, attitude = interp1d(times, rows[:, 1:4], axis=0), Slerp(times, attitudes * attitudes[0].inv())
    return lambda seconds: Pose(np.add(position(seconds), (0, 0, 60)), attitude(seconds).as_matrix())


def picture(photo, pose):
    metres = GROUND_WIDTH / photo.shape[1]
    ground = np.array([[metres, 0, -GROUND_WIDTH / 2], [0, -metres, metres * photo.shape[0] / 2], [0, 0, 1]])
    view = CAMERA.matrix @ pose.rotation.T @ np.column_stack([np.eye(3)[:, :2], -pose.position])
    return cv2.warpPerspective(photo, view @ ground, (CAMERA.width, CAMERA.height), borderMode=cv2.BORDER_REFLECT)


def fly(body_at, pictures, start, reference, stream, delay):
    """Yields the error of `stamp_offset`, its stated standard deviation, and the CPU time of each frame."""
    random, source = np.random.default_rng(start), "udp://127.0.0.1:5600" if stream else ""
    settings = Settings(camera_fov=72.1, camera_mount=(0, 0, 0, 0, 88, 0), mount_reference=reference, source=source)
    rig, pose_time = CameraRig(Vehicle(settings)), start - 3.0
    for index, bgr in enumerate(pictures):
        stamp = start + index / FPS + delay + random.normal(0, 0.01)
        while pose_time < stamp:
            body = body_at(pose_time := pose_time + 1 / POSE_RATE)
            attitude = Rotation.from_rotvec(random.normal(0, np.radians(0.05), 3)) * Rotation.from_matrix(body.rotation)
            rig.vehicle.add_pose(pose_time, body.position + random.normal(0, 0.01, 3), attitude.as_quat())
        started = time.process_time()
        try:
            rig.viewpoint(stamp, bgr=bgr)
        except CannotLocate:
            continue
        yield abs(rig.stamp_offset + delay), rig.delay.std, time.process_time() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("flight")
    parser.add_argument("photo")
    args = parser.parse_args()
    body_at, photo = read_flight(args.flight), cv2.imread(args.photo)
    photo = cv2.resize(photo, None, fx=2400 / photo.shape[1], fy=2400 / photo.shape[1], interpolation=cv2.INTER_AREA)
    mount = Pose.from_angles((0, 0, 0), pitch=90)
    print("| camera | frames from | delay, s | s until within 50 ms | error after 20 s, ms | stated, ms | ms a frame |")
    print("|---" * 7 + "|")
    for reference, name in (("body", "fixed"), ("horizon", "gimbal")):
        cases = dict.fromkeys([(False, 0), (False, 0.15), (True, 0.1), (True, 0.5), (True, 1.2)], ())
        for start in STARTS:
            poses = (camera_pose(body_at(start + index / FPS), mount, reference) for index in range(SECONDS * FPS))
            pictures = [picture(photo, pose) for pose in poses]
            for case in cases:
                cases[case] += (np.array([*fly(body_at, pictures, start, reference, *case)]),)
        for (stream, delay), runs in cases.items():
            settled = [len([*itertools.dropwhile(lambda error: error < GOOD, run[::-1, 0])]) / FPS for run in runs]
            error, std = 1000 * np.max([run[-1, :2] for run in runs], 0)
            cost = 1000 * np.concatenate(runs)[:, 2].mean()
            cells = f"{min(settled):.1f} to {max(settled):.1f} | {error:.0f} | {std:.0f} | {cost:.1f}"
            print(f"| {name} | {'a stream' if stream else 'a topic'} | {delay} | {cells} |")


if __name__ == "__main__":
    main()
