"""The pipeline flown through estimator resets, bad stamps and pose drop-outs. It may be unsure, but never wrong."""

import os

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from vrf_perception import Detections, Pipeline, Settings
from vrf_perception.detections import box_iou
from vrf_perception.geo import Camera, CameraRig, CannotLocate, Pose, Vehicle
from vrf_perception.shared_detector import SharedDetector
from vrf_perception.simulation import Flight
from vrf_perception.stamps import MissingStamps

START = 1000.0  # the clock of the stamps when the flight begins
FRAMES, POSES_A_FRAME = 200, 3
FAULTS = ("reset", "late", "frozen", "missing", "stray", "drop-out", "bad pose", "frozen pose")
BLANK = np.zeros((720, 1280, 3), np.uint8)


class TruthDetector:
    """Answers with the boxes that the test puts in `found`."""

    description, weights, device, threshold, class_names = "truth", "", "cpu", 0.3, ("car",)

    def __init__(self):
        self.stage_ms, self.preparing, self.found = {}, False, None

    def batch(self, frames):
        return [self.found]


def random_faults(random):
    """For each frame, the faults that apply to it and a size from 0 to 1 for each. Faults may overlap."""
    faults, index = [{} for _ in range(FRAMES)], 10
    while index < FRAMES - 45:
        for name in random.choice(FAULTS, random.integers(1, 3), replace=False):
            start, size = index + random.integers(0, 4), random.random()
            for frame in faults[start : start + (1 if name in ("reset", "stray") else random.integers(1, 15))]:
                frame[name] = size
        index += random.integers(10, 60)
    return faults


def fly(seed, given, stream):
    """Yields each frame's faults, its truth in the estimator's current frame, and its targets or None.

    Unless the ground is `given`, it is lower than take-off and slopes, and the pipeline must find it in the pictures.
    A `stream` is late by a time that the pipeline is not told.
    """
    random = np.random.default_rng(seed)
    scene = {} if given else {"ground_height": -20, "slope": (0.05, 0.05), "width": 640, "height": 360}
    flight, detector = Flight(FRAMES, tilt=random.choice([0, 30, 45]), seed=seed, **scene), TruthDetector()
    mount = (*flight.body_from_camera[:3, 3], 0, 90 - flight.tilt, 0)
    values = {"ground_height": 0 if given else None, "source": "udp://127.0.0.1:5600" if stream else ""}  # not opened
    settings = Settings(geolocation=True, camera_mount=mount, track_with_image=False, **values)
    delay = random.integers(1, 9) if stream else 0  # in frames
    pipeline, stamps = Pipeline(settings, SharedDetector(settings, lambda **_: detector)), MissingStamps()
    rig = CameraRig(Vehicle(settings))
    rig.calibration = Camera(flight.camera_matrix, flight.width, flight.height)
    frame_change, stamp, pose_stamp, exposed = np.eye(4), 0.0, 0.0, []
    for frame, faults in zip(flight, random_faults(random), strict=True):
        if "reset" in faults:  # the estimator turns about the vehicle, and moves
            turn = Pose.from_angles((0, 0, 0), yaw=random.choice([0, 20, -90]) * faults["reset"]).rotation
            here, change = (frame_change @ frame.world_from_body)[:3, 3], np.eye(4)
            shift = random.choice([0, 2, 5, 20]) * np.append(random.normal(size=2), 0)
            change[:3, :3], change[:3, 3] = turn, here - turn @ here + shift
            frame_change = change @ frame_change
        for seconds in frame.stamp + (np.arange(POSES_A_FRAME) - 1.3) / POSES_A_FRAME / flight.fps:
            body = frame_change @ flight.body_pose(seconds)
            pose_stamp = pose_stamp if "frozen pose" in faults else START + seconds
            position = body[:3, 3] * (1e200 if "bad pose" in faults else 1) + random.normal(0, 0.02, 3)
            if "drop-out" not in faults:
                rig.vehicle.add_pose(pose_stamp, position, Rotation.from_matrix(body[:3, :3]).as_quat())

        if not faults.keys() & {"drop-out", "bad pose", "frozen pose"}:
            reported = frame_change  # nothing can know of a reset before its first pose

        exposed.append((frame, reported))
        if len(exposed) <= delay:
            continue
        arrival = START + frame.stamp + random.uniform(0.02, 0.1)
        if "frozen" not in faults:
            stamp = START + frame.stamp - (0.101 + 0.6 * faults["late"] if "late" in faults else 0)
        sent = 0.0 if "missing" in faults else stamp + (random.choice([-5, 3, 1e6]) if "stray" in faults else 0)
        frame, coordinates = exposed.pop(0)
        noise = random.normal(0, flight.width / 2560, frame.truth.xyxy.shape)
        detector.found = Detections(frame.truth.xyxy + noise, 0.9 * frame.truth.scores)
        try:
            viewpoint = rig.viewpoint(sent, arrival=arrival, bgr=None if given else frame.bgr)
        except CannotLocate:
            viewpoint = None
        result = pipeline(BLANK if given else frame.bgr, stamps.fill(sent, arrival), viewpoint)
        turn, shift = coordinates[:3, :3], coordinates[:3, 3]
        yield faults, frame.truth, frame.positions @ turn.T + shift, frame.velocities @ turn.T, result.targets


def sigmas(errors, covariances):
    """The Mahalanobis distance of each error on the ground, which is at least its distance along any one axis."""
    errors = errors[:, :2, None]
    return np.sqrt((errors * np.linalg.solve(covariances[:, :2, :2], errors)).sum((1, 2)))


@pytest.mark.parametrize(
    ("seed", "given", "stream"),
    [(seed, seed % 6 < 4, seed % 6 == 5) for seed in range(int(os.environ.get("VRF_FLIGHTS", 12)))],
)
def test_nothing_is_five_sigma_wrong_and_targets_return_within_two_seconds(seed, given, stream):
    clean_frames = checked = 0
    for index, (faults, truth, positions, velocities, targets) in enumerate(fly(seed, given, stream)):
        clean_frames = 0 if faults else clean_frames + 1
        if clean_frames >= 20:
            assert targets is not None and len(targets) > 0.7 * len(truth), index
            known = np.median(np.sqrt(targets.velocity_covariances[:, 0, 0])) < 2
            assert known or (stream and index < 190), index  # velocities also wait for the delay to be measured
        if targets:
            overlaps = box_iou(targets.tracks.xyxy, truth.xyxy)
            rows = np.flatnonzero(overlaps.max(1) > 0.5)
            cars, checked = overlaps.argmax(1)[rows], checked + len(rows)
            off = sigmas(targets.positions[rows] - positions[cars], targets.position_covariances[rows])
            assert off.max(initial=0) < 5, (index, faults, "position")
            off = sigmas(targets.velocities[rows] - velocities[cars], targets.velocity_covariances[rows])
            assert off.max(initial=0) < 5, (index, faults, "velocity")
    assert checked > 1000
