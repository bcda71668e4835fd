"""Cameras on the loopback: coded packets, senders over UDP, and a real RTSP server. Each picture shows its number."""

import contextlib
import itertools
import json
import socket
import subprocess
import threading
import time
from fractions import Fraction

import av
import numpy as np

HOST = "127.0.0.1"
ENCODERS = {"h264": "libx264", "hevc": "libx265"}
BITS, BAR = 10, 16  # a number is drawn as a row of boxes, this many pixels apart


def numbered(number, size=(160, 96)):
    """A dim moving texture, on which a wrong reference picture shows, and a white box for each set bit of `number`."""
    texture = np.random.default_rng(0).integers(0, 12, (size[1] // 4, size[0] // 4, 3), np.uint8)
    bgr = np.roll(texture.repeat(4, 0).repeat(4, 1), number, 1)
    bgr[:16, :16] = 12  # far from any colour that the blob detector takes for an order
    for bit in range(BITS):
        bgr[20:26, BAR * bit + 2 : BAR * bit + 14] = 255 * (number >> bit & 1)
    return bgr


def number_in(bgr):
    return sum(1 << bit for bit in range(BITS) if bgr[23, BAR * bit + 8, 1] > 128)


def number_found(detections):
    """The number in a frame, from the blob detector's answer to it."""
    return sum({1 << int((left + right) / 2 // BAR) for left, _, right, _ in detections.xyxy})


def encoder_options(codec, key_interval=10, extra=""):
    """As a camera encodes: no B-frames, and parameter sets before each key frame."""
    own = f"keyint={key_interval}:min-keyint={key_interval}:scenecut=0:repeat-headers=1:{extra}".strip(":")
    if codec == "hevc":
        return {"preset": "ultrafast", "tune": "zerolatency", "x265-params": f"log-level=none:pools=none:info=0:{own}"}
    return {"preset": "veryfast", "tune": "zerolatency", "x264-params": f"threads=1:{own}"}


def encode(codec, pictures, **options):
    """(the picture's index, its bytes in Annex B form), in the order of sending."""
    context, packets = av.CodecContext.create(ENCODERS[codec], "w"), []
    context.pix_fmt, context.time_base, context.options = "yuv420p", Fraction(1, 30), encoder_options(codec, **options)
    for index, bgr in enumerate(pictures):
        if not index:
            context.height, context.width = bgr.shape[:2]
        frame = av.VideoFrame.from_ndarray(bgr, "bgr24")
        frame.pts = index
        packets += context.encode(frame)
    return [(packet.pts, bytes(packet)) for packet in packets + context.encode(None)]


def free_port(kind=socket.SOCK_DGRAM):
    with socket.socket(type=kind) as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


class Datagrams:
    """A file for FFmpeg that calls `send` with each datagram that it writes."""

    def __init__(self, send):
        self._send = send

    def write(self, data):
        self._send(bytes(data))
        return len(data)


class Camera(contextlib.AbstractContextManager):
    """Sends numbered pictures from 1 on, on a thread: to a UDP port in FFmpeg's format `form`, or to an RTSP URL.

    Args:
        drops: whether to lose a datagram, given its picture's number and its place in that picture.

    Attributes:
        sent: the `time.time()` at which each number was sent.
    """

    def __init__(self, target, codec="h264", form="rtp", size=(160, 96), fps=50, drops=lambda *_: False, **options):
        self.sent, self._stop = {}, threading.Event()
        arguments = target, codec, form, size, fps, drops, encoder_options(codec, **options)
        self._thread = threading.Thread(target=self._run, args=arguments, daemon=True)
        self._thread.start()

    def __exit__(self, *exception):
        self._stop.set()
        self._thread.join()

    def _run(self, target, codec, form, size, fps, drops, options):
        number, places = 0, itertools.count(1)

        def send(data):
            if not drops(number, next(places)):
                sender.sendto(data, (HOST, target))

        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            sender.bind((HOST, 0))
            if isinstance(target, str):
                container = av.open(target, "w", "rtsp", container_options={"rtsp_transport": "tcp"})
            else:
                flags = {"flush_packets": "1", "packetsize": "1316"}
                flags |= {"rtpflags": "skip_rtcp"} if form == "rtp" else {}
                container = av.open(Datagrams(send), "w", form, container_options=flags, buffer_size=1316)
            with container:
                video = container.add_stream(ENCODERS[codec], fps, options)
                video.codec_context.width, video.codec_context.height = size
                started = time.monotonic()
                for number in itertools.count(1):
                    frame = av.VideoFrame.from_ndarray(numbered(number, size), "bgr24")
                    frame.pts = number
                    packets = video.encode(frame)
                    if self._stop.wait(started + number / fps - time.monotonic()):
                        return
                    self.sent[number % 2**BITS] = time.time()
                    places = itertools.count(1)
                    container.mux(packets)


@contextlib.contextmanager
def rtsp_server(folder, port, user="pilot", password="s3cret"):
    """mediamtx with RTSP over TCP on the loopback, and nothing else. It gives the URL of a stream."""
    account = {"user": user, "pass": password, "permissions": [{"action": "publish"}, {"action": "read"}]}
    others = dict.fromkeys(("rtmp", "hls", "webrtc", "srt", "api", "metrics", "pprof", "playback"), False)
    settings = {"rtspAddress": f"{HOST}:{port}", "rtspTransports": ["tcp"], "authInternalUsers": [account]}
    (folder / "mediamtx.yml").write_text(json.dumps(settings | others | {"paths": {"all_others": {}}}))
    with subprocess.Popen(["mediamtx"], cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert any("[RTSP]" in line for line in server.stdout), "mediamtx did not start"
            threading.Thread(target=server.stdout.read, daemon=True).start()
            yield f"rtsp://{user}:{password}@{HOST}:{port}/camera"
        finally:
            server.kill()
