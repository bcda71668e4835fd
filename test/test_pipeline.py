import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from blob_node import BlobDetector, picture

from vrf_perception import Pipeline, Settings
from vrf_perception.geo import Anchor, Camera, CameraRig, CannotLocate, Pose, Vehicle, Viewpoint, camera_pose
from vrf_perception.media import pyramid
from vrf_perception.pipeline import detect
from vrf_perception.shared_detector import SharedDetector
from vrf_perception.simulation import Flight

BLOB = (104, 46, 116, 54, (0, 0, 230))
CAMERA = Camera(np.array([[100, 0, 79.5], [0, 100, 59.5], [0, 0, 1]]), 160, 120)
POSE = camera_pose(Pose.from_angles((1000, 2000, 100.5), yaw=90), Pose.from_angles((0, 0, 0), pitch=90))


def pipeline(**values):
    settings = Settings(**values)
    return Pipeline(settings, SharedDetector(settings, BlobDetector))


def test_a_frame_and_a_pose_give_detections_tracks_and_targets():
    faint = (10, 10, 20, 20, (0, 0, 50))
    viewpoint = Viewpoint(CAMERA, POSE, anchor=Anchor(POSE.position, 60, 10, 300.5))
    result = pipeline(geolocation=True)(picture(BLOB, faint), 1.0, viewpoint)
    assert (len(result.candidates), len(result.detections), len(result.tracks)) == (2, 1, 1)
    assert result.targets.positions[0] == pytest.approx((1030, 2010, 0))
    assert result.targets.geodetic[0, :2] == pytest.approx((60 + 10 / 111412, 10 + 30 / 55800), abs=1e-7)


def test_without_tracking_there_are_only_detections():
    result = pipeline()(picture(BLOB), 1.0)
    assert (len(result.detections), result.tracks, result.targets) == (1, None, None)


def test_a_frame_of_another_size_than_the_calibration_is_not_placed():
    with pytest.raises(CannotLocate, match="calibration is for 160x120"):
        pipeline(geolocation=True)(picture(BLOB)[:100], 1.0, Viewpoint(CAMERA, POSE))


def test_cameras_share_a_detector_and_each_has_its_own_rotation():
    settings = Settings(cameras="a,b", rotation="0,90")
    detector, tall = SharedDetector(settings, BlobDetector), picture((10, 20, 30, 90, (0, 0, 255)))
    results = detect([Pipeline(settings, detector, camera) for camera in (0, 1)], [tall, tall], [1.0, 1.0])
    assert [result.detections.xyxy.tolist() for result in results] == [[], [[10, 20, 30, 90]]]


def test_a_rig_gives_the_viewpoints_and_the_tracker_and_the_delay_share_one_look_at_each_frame(monkeypatch):
    measured, measure = [], pyramid.measure_motion
    monkeypatch.setattr(
        pyramid, "measure_motion", lambda *pictures: measured.append(measure(*pictures)) or measured[-1]
    )
    settings, flight = (
        Settings(geolocation=True, camera_fov=70, camera_mount=(0, 0, 0, 0, 90, 0)),
        Flight(10, 20, 640, 360),
    )
    rig = CameraRig(Vehicle(settings))
    steps = []
    monkeypatch.setattr(rig.delay, "_add_step", lambda *step: steps.append(step))
    for step in range(4, 12):
        rig.vehicle.add_pose(100 + step / 20, (step, 0, 60), (0, 0, 0, 1))
    flying = Pipeline(settings, SharedDetector(settings, BlobDetector), rig=rig)
    frames = [(frame.bgr, 100 + frame.stamp) for frame in flight]
    results = list(flying.stream([(frames[0][0], 99.9), *frames[1:]]))
    assert "stale pose" in results[0].problem and results[0].tracks is not None and results[0].targets is None
    assert results[-1].viewpoint.pose.position == pytest.approx((9, 0, 60)) and not results[-1].problem
    assert len(measured) == 9 and None not in measured and len(steps) == 3


def test_a_stream_detects_in_the_next_frame_while_a_result_is_in_use():
    reached = threading.Semaphore(0)

    class Telling(BlobDetector):
        def batch(self, frames):
            reached.release()
            return super().batch(frames)

    results = Pipeline(Settings(), SharedDetector(Settings(), Telling)).stream((picture(BLOB), n) for n in range(5))
    assert next(results).stamp == 0
    assert reached.acquire(timeout=60) and reached.acquire(timeout=60) and not reached.acquire(timeout=0.05)
    assert [result.stamp for result in results] == [1, 2, 3, 4]


@pytest.mark.parametrize(("fps", "merged"), [(30, [0, 9, 18]), (10, list(range(0, 20, 3))), (5, list(range(20)))])
def test_a_fast_cameras_frames_are_all_located_and_some_are_merged(fps, merged):
    flying = pipeline(geolocation=True)
    results = [flying(picture(BLOB), number / fps, Viewpoint(CAMERA, POSE)) for number in range(20)]
    assert all(len(result.targets) == 1 for result in results)
    assert [number for number, result in enumerate(results) if result.object_ids is not None] == merged
    assert flying.objects.objects().sightings.tolist() == [len(merged)]


def test_the_manuals_example_runs_without_ros(tmp_path):
    page = (Path(__file__).parents[1] / "docs" / "pipeline.md").read_text(encoding="utf-8")
    example = page.split("```python\n")[1].partition("```")[0]
    example = example.replace("Settings(", 'Settings(model="mfa_yolo_n", resolution=640, backend="eager", ')
    given = (
        "import sys; sys.modules['rclpy'] = None\n"
        "from vrf_perception.simulation import Flight\n"
        "frames = [(frame.stamp, frame.bgr) for frame in Flight(2)]\n"
    )
    check = "assert len(result.targets) > 5"
    subprocess.run([sys.executable, "-c", given + example + check], check=True, capture_output=True)
