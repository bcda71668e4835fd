"""Video files as cameras write them, made with PyAV, and a disk that is full."""

import contextlib
import resource
from fractions import Fraction

import av
import numpy as np


def picture(index, width=96, height=64):
    """Different in every frame and costly to compress, so that damage hits the data of some frames."""
    return (
        np.random.default_rng(index).integers(0, 256, (height // 4, width // 4, 3), np.uint8).repeat(4, 0).repeat(4, 1)
    )


def write_video(path, times, sound_tracks=0):
    """H.264 with a key frame every ten frames and B-frames between, in the container that the suffix names."""
    with av.open(str(path), "w", options={"movflags": "+faststart"} if path.suffix == ".mp4" else {}) as container:
        video = container.add_stream("libx264", 30, {"g": "10", "preset": "veryfast"})
        video.codec_context.width, video.codec_context.height = 96, 64
        sounds = [container.add_stream("pcm_s16le", 8000, layout="mono") for _ in range(sound_tracks)]
        for index, time in enumerate(times):
            frame = av.VideoFrame.from_ndarray(picture(index), "bgr24")
            frame.pts, frame.time_base = round(30 * time), Fraction(1, 30)
            container.mux(video.encode(frame))
        container.mux(video.encode())
        for start in range(0, round(8000 * times[-1]), 16):
            for sound in sounds:
                packet = av.Packet(bytes(32))
                packet.stream, packet.pts, packet.dts, packet.time_base = sound, start, start, Fraction(1, 8000)
                container.mux(packet)
    return path


@contextlib.contextmanager
def disk_full_after(size):
    """No file of this process can grow past `size` bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
