import contextlib
import functools
import http.server
import socket
import sys
import threading
import time
from pathlib import Path

import cv2
import pytest
from cameras import HOST, Camera, free_port, number_in, numbered
from videos import write_video

from vrf_perception.errors import ConfigError, DataError
from vrf_perception.media import streams
from vrf_perception.media.gstreamer_losses import KeyFrameGate
from vrf_perception.media.packets import LOST
from vrf_perception.media.sources import FrameSource
from vrf_perception.media.streams import Stream

HAS_GSTREAMER = "GStreamer:YES" in cv2.getBuildInformation().replace(" ", "")


@contextlib.contextmanager
def reading(source):
    frames, losses = [], []
    stream = Stream(str(source), frames.append, lambda count, cause: losses.append(cause), time.time)
    try:
        yield stream, frames, losses
    finally:
        stream.stop()


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@contextlib.contextmanager
def web_server(handler):
    with http.server.ThreadingHTTPServer((HOST, 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"{HOST}:{server.server_port}"
        server.shutdown()


class MjpegCamera(http.server.BaseHTTPRequestHandler):
    """Hangs up after 30 frames."""

    def do_GET(self):
        if self.headers["Authorization"] != "Basic cGlsb3Q6czNjcmV0":  # pilot:s3cret
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="camera"')
            return self.end_headers()
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        with contextlib.suppress(OSError):
            for number in range(30):
                jpeg = cv2.imencode(".jpg", numbered(number))[1].tobytes()
                self.wfile.write(b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg))
                self.wfile.write(jpeg + b"\r\n")
                time.sleep(0.01)


@pytest.mark.parametrize("codec", ["h264", "hevc"])
@pytest.mark.parametrize("form", ["rtp", "mpegts", "rtp_mpegts", "bare"])
def test_udp_is_recognised_in_mid_stream_and_stamped_on_arrival(codec, form):
    port = free_port()
    camera = Camera(port, codec, codec if form == "bare" else form, fps=100)
    with camera, reading(f"udp://{HOST}:{port}") as (stream, frames, _):
        wait_for(lambda: len(frames) >= 10)
        # FFmpeg gives up a packet only once the next has begun, and that wait must not be in the stamp.
        wait_for(lambda: any(frame.stamp < camera.sent[number_in(frame.to_bgr()) + 1] for frame in frames))
    numbers = [number_in(frame.to_bgr()) for frame in frames]
    assert numbers == sorted(set(numbers)) and set(numbers) <= set(camera.sent)
    assert all(frame.stamp > camera.sent[number] for frame, number in zip(frames, numbers, strict=True))
    assert (stream.format, stream.problem) == (f"{codec} 160x96", "")


@pytest.mark.parametrize(("codec", "name"), [("h264", "H264"), ("hevc", "H265")])
def test_an_sdp_file_describes_an_rtp_stream(tmp_path, codec, name):
    port, path = free_port(), tmp_path / "camera.sdp"
    path.write_text(f"v=0\nc=IN IP4 {HOST}\nm=video {port} RTP/AVP 96\na=rtpmap:96 {name}/90000\n")
    with Camera(port, codec, fps=100) as camera, reading(path) as (stream, frames, _):
        wait_for(lambda: len(frames) >= 10)
    numbers = [number_in(frame.to_bgr()) for frame in frames]
    assert numbers == sorted(set(numbers)) and set(numbers) <= set(camera.sent)
    assert stream.format == f"{codec} 160x96"


@pytest.mark.parametrize("codec", ["h264", "hevc"])
@pytest.mark.parametrize("form", ["rtp", "mpegts"])
def test_a_datagram_lost_from_a_key_frame_costs_every_picture_that_depends_on_it(codec, form):
    port, dropped = free_port(), []

    def drops(number, place):
        if number % 30 == 11 and place == 4:
            dropped.append(number)
            return True

    camera = Camera(port, codec, form, (640, 480), 60, drops, extra="qp=16")
    with camera, reading(f"udp://{HOST}:{port}") as (_, frames, losses):
        wait_for(lambda: len(frames) >= 25 and losses)
    assert dropped[0] == 11 and LOST in losses
    assert [number for frame in frames if 11 <= (number := number_in(frame.to_bgr())) % 30 <= 20] == []


def test_a_sender_that_restarts_at_another_size_is_followed():
    port = free_port()
    with reading(f"udp://{HOST}:{port}") as (_, frames, _):
        for width, height in ((160, 96), (320, 240)):
            with Camera(port, form="mpegts", size=(width, height), fps=100):
                wait_for(lambda: frames and frames[-1].to_bgr().shape == (height, width, 3))  # noqa: B023
    assert frames[0].to_bgr().shape == (96, 160, 3)


def test_a_file_plays_at_its_own_pace_and_starts_again(tmp_path):
    path = write_video(tmp_path / "flight, 1.mp4", [index / 30 for index in range(12)])
    started = time.time()
    with reading(path) as (_, frames, _):
        wait_for(lambda: len(frames) > 12)
    stamps = [frame.stamp for frame in frames]
    assert stamps == sorted(stamps) and stamps[12] - started >= 12 / 30
    assert frames[0].to_bgr().shape == (64, 96, 3)


def test_a_recording_over_http_ends(tmp_path):
    write_video(tmp_path / "flight.mp4", [index / 30 for index in range(10)])
    with web_server(functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)) as address:
        frames = list(FrameSource(f"http://{address}/flight.mp4?token=s3cret"))
    assert {frame.name for frame in frames} == {f"http://{address}/flight.mp4?***"}


def test_mjpeg_with_a_password_is_reopened_when_the_camera_hangs_up():
    with web_server(MjpegCamera) as address, reading(f"http://pilot:s3cret@{address}/video") as (stream, frames, _):
        wait_for(lambda: len(frames) > 30)
    assert stream.format == "mjpeg 160x96" and number_in(frames[-1].to_bgr()) in range(30)


def test_a_slow_reader_gets_the_newest_frame_until_it_stops():
    port, frames = free_port(), []
    source = FrameSource(f"udp://{HOST}:{port}")
    with Camera(port, fps=100) as camera:
        for frame in source:
            frames.append(frame)
            sent = len(camera.sent)
            wait_for(lambda: len(camera.sent) > sent + 20)  # noqa: B023
            if len(frames) == 4:
                source.stop()
    assert len(frames) == 4 and frames[0].stamp == 0 < frames[-1].stamp
    assert number_in(frames[-1].bgr) - number_in(frames[0].bgr) >= frames[-1].index - frames[0].index > 10


def test_each_failure_names_its_cause_and_no_secret(tmp_path, capfd, caplog):
    (tmp_path / "notes.txt").write_text("not a video")
    with web_server(MjpegCamera) as address, socket.socket() as closed:
        closed.bind((HOST, 0))
        for source, cause in [
            (f"rtsp://pilot:hunter2@{HOST}:{closed.getsockname()[1]}/main", "connection is refused"),
            (f"http://pilot:hunter2@{address}/video?token=hunter2", "password is refused"),
            (f"rtps://pilot:hunter2@{address}/", "Protocol not found"),
            (f"udp://{HOST}", "needs the port"),
            ("/dev/video987", "No such file"),
            (tmp_path / "notes.txt", "video that FFmpeg can"),
        ]:
            with reading(source) as (stream, _, _):
                wait_for(lambda: stream.problem != streams.CONNECTING)
            assert cause in stream.problem and "hunter2" not in stream.name + stream.problem
    assert "hunter2" not in caplog.text + "".join(
        line for line in capfd.readouterr().err.split("\n") if "GET" not in line
    )


def test_a_source_that_never_gives_a_frame_is_an_error(monkeypatch):
    monkeypatch.setattr(streams, "FIRST_FRAME_SECONDS", 0.2)
    with pytest.raises(DataError, match="no frames from /dev/video987"):
        list(FrameSource("/dev/video987"))


def test_a_missing_pyav_is_one_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(ConfigError, match=r"^video needs PyAV, which is not installed: .*pip install.*$"):
        FrameSource(f"udp://{HOST}:5600")


@pytest.mark.skipif(HAS_GSTREAMER, reason="this OpenCV has GStreamer")
def test_a_pipeline_is_refused_without_gstreamer():
    with pytest.raises(ConfigError, match="needs an OpenCV with GStreamer"):
        FrameSource("videotestsrc ! appsink")


@pytest.mark.skipif(not HAS_GSTREAMER, reason="this OpenCV has no GStreamer")
@pytest.mark.parametrize("sink", ["", "! videoconvert ! video/x-raw,format=BGRx ! appsink", "! appsink"])
def test_a_pipeline_gives_bgr_and_is_restarted(sink):
    pipeline = (
        f"videotestsrc pattern=red num-buffers=3 is-live=true ! video/x-raw,format=I420,width=64,height=48 {sink}"
    )
    with reading(pipeline) as (_, frames, _):
        wait_for(lambda: len(frames) > 3)
    bgr = frames[0].to_bgr()
    assert bgr.shape == (48, 64, 3) and bgr[0, 0] == pytest.approx([0, 0, 255], abs=25)


@pytest.mark.skipif(not HAS_GSTREAMER, reason="this OpenCV has no GStreamer")
def test_a_broken_pipeline_shows_no_secret(capfd):
    with reading("filesrc location=/missing/token=hunter2 ! jpegdec") as (stream, _, _):
        wait_for(lambda: "does not start" in stream.problem)
    assert "hunter2" not in stream.name + capfd.readouterr().err


@pytest.mark.parametrize(
    ("buffers", "passed"),
    [("Kpp kpp", "111 111"), ("Ppp kpp", "000 111"), ("KpP pkp", "110 011"), ("Kpp Kpk", "111 001"), ("KkK", "111")],
)
def test_a_pipelines_decoder_gets_nothing_from_a_loss_to_the_next_key_frame(buffers, passed):
    """`k` is a key frame and `p` any other. A capital follows a discontinuity."""
    gate = KeyFrameGate()
    results = [gate.passes(each.isupper(), each in "kK") for each in buffers.replace(" ", "")]
    assert results == [each == "1" for each in passed.replace(" ", "")]


@pytest.mark.skipif(not HAS_GSTREAMER, reason="this OpenCV has no GStreamer")
@pytest.mark.parametrize("elements", ["rtph{0}depay ! h{0}parse ! avdec_h{0}", "decodebin"])
@pytest.mark.parametrize(("codec", "number"), [("h264", 264), ("hevc", 265)])
def test_a_pipeline_holds_back_and_counts_the_pictures_after_a_loss(codec, number, elements):
    if not list(Path("/usr/lib").glob("*/gstreamer-1.0/libgstlibav.so")):
        pytest.skip("GStreamer has no libav decoders")
    port, caps = free_port(), f"application/x-rtp,media=video,clock-rate=90000,encoding-name=H{number}"
    with (
        reading(f"udpsrc address={HOST} port={port} caps={caps} ! {elements.format(number)}") as (_, frames, losses),
        Camera(port, codec, drops=lambda picture, _: picture % 10 == 5),
    ):
        wait_for(lambda: len(frames) > 12 and len(losses) > 10)
    assert {number_in(frame.to_bgr()) % 10 for frame in frames} <= {1, 2, 3, 4}
