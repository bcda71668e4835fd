import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from blob_node import BlobDetector, picture

from vrf_perception import Pipeline, Settings
from vrf_perception.geo import Anchor, Camera, CannotLocate, Pose, Viewpoint, camera_pose
from vrf_perception.pipeline import detect
from vrf_perception.shared_detector import SharedDetector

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
