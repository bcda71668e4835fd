import contextlib
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pytest
from cameras import HOST, Camera, free_port
from videos import disk_full_after, write_video

from vrf_perception import Detector
from vrf_perception.cli import main
from vrf_perception.media.images import read_image, write_image
from vrf_perception.media.sources import FrameSource
from vrf_perception.media.video import VideoWriter
from vrf_perception.simulation import Flight

FAST = ["--model", "mfa_yolo_n", "--resolution", "320", "--backend", "eager", "--device", "cpu"]


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "frames").mkdir()
    for name, frame in zip(("f2.JPG", "f10 é.png"), Flight(2, width=640, height=360, altitude=50, seed=3), strict=True):
        write_image(path / name, frame.bgr)
    return path


class InterruptedLines(io.StringIO):
    """Standard output that sends a signal once it has `count` lines."""

    def __init__(self, count, number=signal.SIGINT):
        super().__init__()
        self.count, self.number = count, number

    def flush(self):
        if self.getvalue().count("\n") == self.count:
            os.kill(os.getpid(), self.number)


def detect(capsys, *arguments):
    status = main(["detect", *map(str, arguments), *FAST])
    out, err = capsys.readouterr()
    return status, [json.loads(line) for line in out.splitlines()], err


def test_an_image_gives_the_librarys_boxes_and_an_annotated_copy(folder, tmp_path, capsys):
    status, [line], _ = detect(capsys, folder / "f2.JPG", "-o", tmp_path / "out.png")
    image = read_image(folder / "f2.JPG")
    expected = Detector("mfa_yolo_n", 320, device="cpu", backend="eager")(image)
    assert status == 0 and len(expected) > 3
    np.testing.assert_allclose([found["xyxy"] for found in line["detections"]], expected.xyxy, atol=0.01)
    assert line["detections"][0]["class"] == "car" and "id" not in line["detections"][0]
    assert 0 < (read_image(tmp_path / "out.png") != image).any(2).mean() < 0.2


def test_a_folder_goes_in_natural_order_past_a_corrupt_file(folder, tmp_path, capsys):
    (folder / "f3.jpg").write_bytes(b"")
    (folder / "._f2.JPG").write_bytes(b"resource fork")
    status, lines, err = detect(capsys, folder, "-o", tmp_path / "out")
    assert [line["file"] for line in lines] == ["f2.JPG", "f10 é.png"]
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["f10 é.png", "f2.JPG"]
    assert status == 1 and "f3.jpg is not a readable image" in err


def test_a_video_keeps_its_frames_and_rate(folder, tmp_path, capsys):
    with VideoWriter(tmp_path / "in.mp4", 12) as video:
        for frame in FrameSource(folder):
            video.write(frame.bgr)
        video.write(cv2.resize(frame.bgr, (320, 180)))
    status, lines, _ = detect(capsys, tmp_path / "in.mp4", "-o", tmp_path / "out")
    assert (status, [line["frame"] for line in lines]) == (0, [0, 1, 2])
    written = FrameSource(tmp_path / "out" / "in.mp4")
    assert (len(list(written)), written.fps) == (3, 12)


def test_a_damaged_video_gives_its_frames_with_their_stamps_and_fails(tmp_path, capsys):
    clip = write_video(tmp_path / "in.mp4", [0, 0.1, 0.7, 2, 2.1, 2.2])
    clip.write_bytes(clip.read_bytes()[:-20])
    status, lines, err = detect(capsys, clip, "-o", tmp_path / "out.mp4")
    stamps = [line["stamp"] for line in lines]
    assert status == 1 and "about 1 lost" in err and stamps[:3] == [0, 0.1, 0.7] and len(stamps) == 5
    assert [frame.stamp for frame in FrameSource(tmp_path / "out.mp4")] == pytest.approx(stamps)


@pytest.mark.parametrize("interrupted", [False, True])
def test_track_gives_identities_and_ends_with_totals_even_on_ctrl_c(tmp_path, capsys, interrupted):
    with VideoWriter(tmp_path / "in.mp4", 10) as video:
        for frame in Flight(5, width=640, height=360, altitude=50, seed=3):
            video.write(frame.bgr)
    with contextlib.redirect_stdout(InterruptedLines(3 if interrupted else None)) as out:
        status, _, err = detect(capsys, tmp_path / "in.mp4", "--track")
    frames = [
        {each["id"]: each["class"] for each in json.loads(line)["detections"]} for line in out.getvalue().splitlines()
    ]
    assert (status, len(frames)) == ((130, 3) if interrupted else (0, 5))
    assert len(frames[1].keys() & frames[-1].keys()) > 3
    classes = [*{track: name for frame in frames for track, name in frame.items()}.values()]
    totals = [line.split(maxsplit=1) for line in err.partition(f"tracks in {len(frames)} frames:\n")[2].splitlines()]
    assert {name: int(count) for count, name in totals} == {c: classes.count(c) for c in classes} | {
        "in all": len(classes)
    }


def test_ctrl_c_ends_a_live_source_with_its_video_and_its_totals(tmp_path, capsys):
    port, handler = free_port(), signal.getsignal(signal.SIGINT)
    with Camera(port), contextlib.redirect_stdout(InterruptedLines(3)) as out:
        status, _, err = detect(capsys, f"udp://{HOST}:{port}", "--track", "-o", tmp_path / "out.mp4")
    lines = len(out.getvalue().splitlines())  # frames that were under way are finished
    assert status == 0 and 3 <= lines == FrameSource(tmp_path / "out.mp4").count
    assert f"tracks in {lines} frames" in err and signal.getsignal(signal.SIGINT) is handler


def test_an_annotated_photo_keeps_its_geotag(tmp_path, capsys):
    exif = PIL.Image.Exif()
    exif[0x8825] = {1: "N", 2: (46.0, 50.0, 33.5)}
    PIL.Image.new("RGB", (64, 48)).save(tmp_path / "a.jpg", exif=exif)
    assert detect(capsys, tmp_path / "a.jpg", "-o", tmp_path / "b.jpg")[0] == 0
    with PIL.Image.open(tmp_path / "b.jpg") as copy:
        assert copy.getexif().get_ifd(0x8825)[2] == (46, 50, 33.5)


@pytest.mark.parametrize("output", ["", "a.mp4"])
def test_a_full_disk_or_sigterm_fails_and_leaves_nothing_to_block_the_retry(folder, tmp_path, capsys, output):
    arguments = folder, "-o", tmp_path / "out" / output
    with disk_full_after(10_000):
        status, _, err = detect(capsys, *arguments)
    assert status == 1 and "File too large" in err
    with contextlib.redirect_stdout(InterruptedLines(2, signal.SIGTERM)):
        assert detect(capsys, *arguments)[0] in (130, 143)
    assert not list((tmp_path / "out").iterdir())
    assert detect(capsys, *arguments)[0] == 0


def test_the_source_is_never_overwritten(folder, capsys):
    before = (folder / "f2.JPG").read_bytes()
    status, lines, err = detect(capsys, folder, "-o", folder)
    assert (status, lines) == (1, []) and "exists" in err
    assert (folder / "f2.JPG").read_bytes() == before


@pytest.mark.parametrize(
    ("name", "cause"), [("gone.jpg", "does not exist"), ("notes.csv", "neither"), ("", "no images")]
)
def test_an_unusable_source_is_named(tmp_path, capsys, name, cause):
    (tmp_path / "notes.csv").write_text("a,b")
    status, _, err = detect(capsys, tmp_path / name)
    assert status == 1 and cause in err


def test_a_wheel_detects_outside_the_checkout_without_ros_or_extras(folder, tmp_path):
    root, source, site = Path(__file__).parents[2], tmp_path / "source", tmp_path / "site"
    for name in ("vrf_perception", "models", "config"):
        shutil.copytree(root / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "setup.py", "README.md"):
        shutil.copy(root / name, source)
    subprocess.run([sys.executable, "-m", "build", "-wnx", source], check=True, capture_output=True)
    zipfile.ZipFile(next(source.glob("dist/*.whl"))).extractall(site)
    program = f"""
import sys
sys.modules.update(dict.fromkeys(["rclpy", "torchvision", "triton", "openvino", "onnx", "onnxruntime", "rosbags"]))
sys.modules["av"] = None
import vrf_perception.cli as cli
assert cli.__file__.startswith({str(site)!r})
sys.exit(cli.main(["detect", {str(folder)!r}, "--resolution", "320"]))
"""
    result = subprocess.run([sys.executable, "-c", program], cwd=site, check=True, stdout=subprocess.PIPE)
    assert [len(json.loads(line)["detections"]) > 3 for line in result.stdout.splitlines()] == [True, True]
