import functools
import importlib.util
import json
import os
import re
import shutil
import signal
import subprocess
import sys

import bag_player
import blob_node
import numpy as np
import pytest
from cameras import encode
from node_probes import PATIENCE, parameter
from sample_data import write
from sensor_msgs.msg import Image

from vrf_perception.bags.sources import write_bag, write_dataset
from vrf_perception.bags.writing import new_bag, stamp_at
from vrf_perception.cli import main
from vrf_perception.datasets import Dataset, Record
from vrf_perception.evaluation.deliveries import Deliveries
from vrf_perception.messages.typestore import header
from vrf_perception.ros.tools import replay as replaying
from vrf_perception.ros.tools import replay_node
from vrf_perception.ros.tools.peer import Peer
from vrf_perception.ros.tools.process import NodeProcess
from vrf_perception.simulation import Flight

LOWERED = ("threshold", "hypothesis_threshold", "new_track_score")


@pytest.fixture(scope="module")
def running():
    parameters = {"threshold": 0.5, "tracking": True, "cameras": ["front"], "image_topic": "eo/compressed"}
    with NodeProcess(parameters, command=blob_node.COMMAND) as process, Peer(process) as peer:
        yield peer


@pytest.fixture
def attached(running, monkeypatch, capsys):
    """Runs `vrf replay --attach` against the module's node, and gives its figures or its message."""
    for name, value in running.process.environment.items():
        monkeypatch.setenv(name, value)

    def run(bag, *options):
        status = main(["replay", str(bag), "--attach", "front", "--json", *map(str, options)])
        printed = capsys.readouterr()
        return printed.err if status else json.loads(printed.out)

    return run


def blob_bag(folder, frames=6, order=None, labelled=True, raw=False):
    """A bright red blob that moves, and a blue one that is below the flight threshold and looks more green."""
    records = []
    for index in range(frames):
        boxes = [(10 + index, 10, 50 + index, 40), (80, 70, 120, 100)]
        bgr = blob_node.picture((*boxes[0], (0, 0, 250)), (*boxes[1], (30, 60, 0)), order=order)
        path = write(folder / f"{index}.png", bgr)
        truth = {"xyxy": np.array(boxes, float), "class_id": np.array([2, 0]), "track_id": np.array([4, 5])}
        records.append(Record(str(index), path, 160, 120, **truth, sequence="s", frame=index + 1))
    with new_bag(folder / "bag", raw) as bag:
        write_dataset(bag, Dataset("blobs", "test", blob_node.CLASSES if labelled else (), records), fps=20)
    return folder / "bag"


def settings(peer):
    return [parameter(peer, name) for name in LOWERED]


@pytest.mark.parametrize("raw", [False, True])
def test_lockstep_scores_every_hypothesis_and_leaves_the_node_as_it_was(attached, running, tmp_path, raw):
    before = settings(running)
    figures = attached(blob_bag(tmp_path, raw=raw))
    assert (figures["replay"]["answered"], figures["replay"]["dropped"]) == (6, 0)
    assert figures["coco"]["AP"] == 100
    assert figures["tracking"]["MOTA"] == 50  # the faint blob starts no track, as in flight
    assert "streaming" not in figures and "live_tracks" not in figures
    assert settings(running) == before


def test_real_time_counts_what_a_slow_node_drops(attached, tmp_path):
    bag = blob_bag(tmp_path, frames=20, order=blob_node.SLOW)
    figures = attached(bag, "--realtime", "--html", tmp_path / "r.html", "--save-lines", tmp_path / "lines")
    replay = figures["replay"]
    assert replay["answered"] + replay["dropped"] == 20 and replay["drop_rate"] >= 40
    assert replay["latency_ms"]["p50"] >= 1000 * blob_node.SLOW_SECONDS
    assert figures["coco"]["AR500"] == pytest.approx(100 - replay["drop_rate"])
    assert figures["streaming"]["coco"]["AP"] < 80
    live = figures["live_tracks"]
    assert live["answered"] > replay["answered"] and live["own_frames"]["AP"] == 50  # without the faint blob
    assert live["newest_detections"]["AP75"] < 45 and live["coco"]["AR500"] <= 50 * live["in_time"] / 20
    lines = [json.loads(line) for line in (tmp_path / "lines").read_text().splitlines()]
    assert sum(line["detections"] is None for line in lines) == replay["dropped"]
    page = (tmp_path / "r.html").read_text()
    shown = [int(name) for name in re.findall(r'alt="(\d+) with its boxes', page)]
    assert 'alt="Latency' in page and shown and all(lines[index]["detections"] for index in shown)


def test_without_ground_truth_the_node_runs_as_it_flies(attached, tmp_path):
    figures = attached(blob_bag(tmp_path, labelled=False), "--save-lines", tmp_path / "lines")
    assert "coco" not in figures and figures["detections_by_class"] == {"red": 6}
    first = json.loads((tmp_path / "lines").read_text().splitlines()[0])
    assert first["detections"] == [{"class": "red", "score": 0.9804, "xyxy": [10, 10, 50, 40]}]
    assert first["latency_ms"] > 0


def test_a_frame_that_the_node_cannot_read_is_counted_and_does_not_stall_lockstep(attached, tmp_path, caplog):
    write(tmp_path / "images" / "0.png", blob_node.picture())
    write(tmp_path / "images" / "1.png", blob_node.picture(size=(9000, 8)))
    write_bag(str(tmp_path / "images"), tmp_path / "wide")
    assert attached(tmp_path / "wide")["replay"]["failed"] == 1
    assert "could not read 1 frames" in caplog.text


@pytest.mark.parametrize("options", [[], ["--realtime"]])
def test_a_video_topic_is_played_from_its_first_key_frame(attached, tmp_path, caplog, options):
    """The last picture is a key frame, so it is answered even if a busy node has skipped others."""
    pictures = [blob_node.picture((10 + 4 * index, 10, 50 + 4 * index, 40, (0, 0, 250))) for index in range(10)]
    with new_bag(tmp_path / "bag") as bag:
        for index, data in encode("h264", pictures, key_interval=3, extra="qp=5")[1:]:
            fields = {"timestamp": header(stamp_at(index / 20), "")["stamp"], "format": "h264", "data": list(data)}
            bag.write("/eo/foxglove", "foxglove_msgs/msg/CompressedVideo", fields, index / 20)
    figures = attached(tmp_path / "bag", "--save-lines", tmp_path / "lines", *options)["replay"]
    assert figures["frames"] == 7 and "2 packets of /eo/foxglove give no whole picture" in caplog.text
    lines = [json.loads(line) for line in (tmp_path / "lines").read_text().splitlines()]
    lefts = {line["stamp_ns"]: line["detections"][0]["xyxy"][0] for line in lines if line["detections"]}
    expected = {stamp_at(index / 20): 10 + 4 * index for index in range(3, 10)}
    assert lefts and lefts == pytest.approx(
        {stamp: expected[stamp] for stamp in (lefts if options else expected)}, abs=2
    )


def test_a_short_bag_that_is_played_again_gets_new_tracks(attached, tmp_path, monkeypatch):
    bag, identities, add_tracks = blob_bag(tmp_path), [], Deliveries.add_tracks

    def note(deliveries, stamp, tracks):
        if stamp == stamp_at(5 / 20):  # the last frame
            identities.extend(tracks.track_id)
        add_tracks(deliveries, stamp, tracks)

    monkeypatch.setattr(Deliveries, "add_tracks", note)
    attached(bag)
    attached(bag)
    assert len(identities) == len(set(identities)) == 2


@pytest.fixture
def ros2_bag(tmp_path, monkeypatch):
    """The real `ros2 bag` where it is installed, and else a stand-in on the path."""
    if not (shutil.which("ros2") and importlib.util.find_spec("ros2bag")):
        script = f'#!/bin/sh\nexec "{sys.executable}" "{bag_player.__file__}" "$@"\n'
        write(tmp_path / "bin" / "ros2", script).chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
        monkeypatch.setattr(replaying, "PLAYER_DELAY_SECONDS", 1)


@pytest.mark.usefixtures("attached", "ros2_bag")
def test_ros2_bag_play_joins_the_private_domain_of_a_node_that_the_replay_starts(tmp_path, monkeypatch, capsys):
    """`attached` puts this process in another domain, which the player would inherit."""
    monkeypatch.setattr(replay_node, "NodeProcess", functools.partial(NodeProcess, command=blob_node.COMMAND))
    assert main(["replay", str(blob_bag(tmp_path)), "--ros2-bag-play", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["replay"]["answered"] > 0


def test_ros2_bag_play_can_send_the_frames(attached, ros2_bag, tmp_path):
    figures = attached(blob_bag(tmp_path), "--ros2-bag-play", "--rate", 0.5)
    assert figures["replay"]["frames"] == 6 and figures["replay"]["answered"] > 0
    assert figures["coco"]["AR500"] == pytest.approx(100 - figures["replay"]["drop_rate"], abs=0.01)
    assert figures["replay"]["latency_ms"]["p50"] > 0 and "streaming" in figures


def test_a_terminated_replay_gives_the_thresholds_back(attached, running, tmp_path):
    before, bag = settings(running), blob_bag(tmp_path, frames=200, order=blob_node.SLOW)
    # Under `python -m`, an interrupt inside any `exec` ends the process by SIGINT, even though it was caught.
    as_installed = "import sys; from vrf_perception.cli import main; sys.exit(main())"
    with subprocess.Popen([sys.executable, "-c", as_installed, "replay", bag, "--attach", "front"]) as process:
        running.wait_for(lambda: settings(running) != before, "the replay to start")
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 130
    assert settings(running) == before


def test_the_node_takes_its_thresholds_back_from_a_replay_that_falls_silent(attached, running, tmp_path):
    """To the node, a stopped replay is the same as one that was killed or has lost its link."""
    before, bag = settings(running), blob_bag(tmp_path, frames=200, order=blob_node.SLOW)
    command = [sys.executable, "-m", "vrf_perception.cli", "replay", bag, "--attach", "front"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        # The replay publishes only once it knows that it has the lease; stopped sooner, it would just ask again.
        running.wait_for(lambda: running.node.count_publishers("/front/eo/compressed"), "the replay to start")
        assert settings(running) != before
        process.send_signal(signal.SIGSTOP)
        try:
            assert running.set_parameters({"hypothesis_threshold": 0.3}).successful  # a user's choice is kept
            running.wait_for(lambda: settings(running) == [before[0], 0.3, before[2]], "the lease to lapse", PATIENCE)
        finally:
            process.send_signal(signal.SIGCONT)
            running.set_parameters({"hypothesis_threshold": before[1]})
        assert "put its thresholds back" in process.communicate()[1] and process.returncode == 1
    assert "their client has gone" in running.process.output and settings(running) == before


def test_a_live_camera_and_an_absent_node_are_refused(attached, running, tmp_path, monkeypatch):
    bag = blob_bag(tmp_path, frames=200, order=blob_node.SLOW)  # it outlasts a slow discovery of the camera
    camera = running.node.create_publisher(Image, "/front/eo/compressed", 1)
    try:
        assert "a camera publishes on /front/eo/compressed" in attached(bag)
    finally:
        running.destroy(running.node.destroy_publisher, camera)
    monkeypatch.setattr(replay_node, "DISCOVERY_SECONDS", 0.1)
    assert "a detector node in /back" in attached(bag, "--attach", "back")
    assert "--model is for a node that the replay starts" in attached(bag, "--model", "vrf_detr")


def test_a_sequence_through_bag_and_replay_scores_as_it_does_offline(tmp_path, capfd):
    lines = []
    for number, frame in enumerate(Flight(frames=6, fps=30, width=512, height=288, altitude=35), 1):
        write(tmp_path / "data" / "sequences" / "flight" / f"{number:07d}.jpg", frame.bgr)
        for track, (x, y, right, bottom) in zip(frame.truth.track_id, frame.truth.xyxy, strict=True):
            lines.append(f"{number},{track},{x},{y},{right - x},{bottom - y},1,4,0,0")
    write(tmp_path / "data" / "annotations" / "flight.txt", "\n".join(lines))
    assert main(["bag", str(tmp_path / "data"), str(tmp_path / "bag")]) == 0
    capfd.readouterr()
    figures, model = [], ["--model", "mfa_yolo_n", "--resolution", "512", "--backend", "eager", "--precision", "fp32"]
    for command in (["evaluate", str(tmp_path / "data")], ["replay", str(tmp_path / "bag")]):
        assert main([*command, *model, "--json"]) == 0
        figures.append(json.loads(capfd.readouterr().out))
    offline, live = figures
    assert live["replay"]["answered"] == 6 and offline["coco"]["AP50"] > 70 and offline["tracking"]["IDF1"] > 50
    for name in ("coco", "visdrone", "ultralytics", "tracking"):
        assert live[name] == pytest.approx(offline[name], abs=0.1)
