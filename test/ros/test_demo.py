import os
import subprocess
import sys

import cv2
import numpy as np
import pytest
from videos import write_video

from vrf_perception.cli import main
from vrf_perception.media.sources import FrameSource
from vrf_perception.ros.client import running_node
from vrf_perception.ros.tools.demo_player import FlightPlayer, flight_parameters
from vrf_perception.simulation import Flight
from vrf_perception.simulation.picture import MAP_WIDTH
from vrf_perception.simulation.scoring import FlightScore

QUICK = {"model": "mfa_yolo_n", "resolution": 640, "backend": "eager", "precision": "fp32", "device": "cpu"}
OPTIONS = [f"--{name}={value}" for name, value in QUICK.items()]


def figures(capsys):
    return {line[:20].strip(): line[20:] for line in capsys.readouterr().out.splitlines()}


def test_the_flight_is_detected_tracked_placed_and_filmed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "demo").mkdir()
    (tmp_path / "demo/flight.mp4").write_text("an earlier video")
    assert main(["demo", "--frames=8", "--tilt=0", *OPTIONS]) == 0
    report = figures(capsys)
    assert float(report["recall"].partition("%")[0]) > 90
    assert float(report["position error"].split()[1]) < 0.5
    assert float(report["parked cars' speed"].split()[1]) < 0.5
    assert float(report["latency"].split()[1]) > 0
    assert "live_tracks is on" in report["in real time"]
    assert report["video"] == "demo/flight-2.mp4"
    assert [frame.bgr.shape for frame in FrameSource(report["video"])] == [(720, 1280 + MAP_WIDTH, 3)] * 8
    assert (tmp_path / "demo/flight.mp4").read_text() == "an earlier video"


def test_a_users_zenoh_is_put_aside_before_ros_is_loaded(tmp_path):
    command = [sys.executable, "-m", "vrf_perception.cli", "demo", "--frames", "0"]  # refused after the imports
    environment = os.environ | {"RMW_IMPLEMENTATION": "rmw_absent_cpp"}  # with which importing rclpy exits
    assert "--frames" in subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True).stderr


def test_at_45_degrees_cars_are_placed_and_their_velocities_found():
    flight, score = Flight(frames=15, fps=5, tilt=45), FlightScore()
    with running_node(QUICK | flight_parameters(flight)) as client:
        for frame, result, targets in FlightPlayer(client, flight):
            score.add(frame, result.detections, result.tracks, targets)
    assert len(score.errors) > 0.8 * score.cars
    assert np.median(score.errors) < 0.5
    assert np.median(score.parked_speeds) < 0.5
    assert np.median(score.moving_errors) < 1


def test_a_folder_with_mixed_sizes_and_a_broken_file_is_played(tmp_path, capsys, caplog):
    folder, output = tmp_path / "my frames é", tmp_path / "out.mp4"
    folder.mkdir()
    for index, width in enumerate((640, 640, 481)):
        cv2.imencode(".jpg", Flight(width=width, height=360)[index].bgr)[1].tofile(folder / f"{index}.JPG")
    (folder / "1b.jpg").write_text("not a picture")
    assert main(["demo", str(folder), "-o", str(output), *OPTIONS]) == 0
    report = figures(capsys)
    assert report["source"].startswith("3 frames")
    assert int(report["tracks"]) > 10
    assert "1b.jpg" in caplog.text
    assert FrameSource(output).count == 3


def test_a_video_is_played_at_its_frames_own_times_and_its_loss_fails_the_demo(tmp_path, capsys):
    clip = write_video(tmp_path / "in.mp4", [0, 0.1, 0.7, 2, 2.1, 2.2])
    clip.write_bytes(clip.read_bytes()[:-20])
    assert main(["demo", str(clip), "-o", str(tmp_path / "out.mp4"), *OPTIONS, "--resolution=96"]) == 1
    assert "about 1 lost" in capsys.readouterr().err
    assert [frame.stamp for frame in FrameSource(tmp_path / "out.mp4")][:3] == pytest.approx([0, 0.1, 0.7])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.mp4"], "does not exist"),
        (["-o", "mine.mp4"], "exists"),
        (["-o", "video.gif"], "must end in .mp4"),
        (["--tilt", "89"], "tilt"),
        (["--frames", "0"], "--frames"),
        (["--model", "yolo99"], "unknown model"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_no_video(arguments, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.mp4").write_text("mine")
    assert main(["demo", *arguments]) == 1
    assert cause in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.rglob("*.mp4")] == ["mine"]
