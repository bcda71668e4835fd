"""How often seeded random damage to real JPEGs and video goes unnoticed, beside the plain decoders.

python benchmarks/damage.py jpeg PHOTOS
python benchmarks/damage.py video CLIP...
"""

import argparse
import contextlib
import itertools
import os
import random
import re
import time
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from vrf_perception.errors import DataError
from vrf_perception.media.encodings import decode_compressed
from vrf_perception.media.ffmpeg import padded_packet
from vrf_perception.media.packets import PacketDecoder

DATAGRAM_BYTES = 1316  # seven MPEG-TS packets, the usual size
SECTOR_BYTES = 512
STRIP_ROWS = 16  # the height of a JPEG's blocks in 4:2:0
MIN_CORRELATION = 0.5  # below this, a strip no longer shows what it did, at any shift
GROUP = 10  # pictures from one key frame to the next
DAMAGE: dict[str, Callable[[bytes, int], bytes]] = {
    "a lost datagram": lambda data, at: data[:at] + data[at + DATAGRAM_BYTES :],
    "a sector of zeros": lambda data, at: data[:at] + bytes(SECTOR_BYTES) + data[at + SECTOR_BYTES :],
    "a flipped bit": lambda data, at: data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :],
}
ENCODINGS = [("h264", ""), ("h264", "slices=4"), ("hevc", "ctu=32"), ("hevc", "ctu=64")]


def opencv(data: bytes) -> Any:
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)


def ours(data: bytes) -> np.ndarray | None:
    with contextlib.suppress(DataError):
        return decode_compressed(data)
    return None


def as_from_a_webcam(data: bytes, rng: random.Random) -> bytes:
    """With a restart marker after each strip, and up to 7 stale bytes before each."""
    bgr = opencv(data)
    options = [cv2.IMWRITE_JPEG_QUALITY, 85, cv2.IMWRITE_JPEG_RST_INTERVAL, -(-bgr.shape[1] // STRIP_ROWS)]
    data = cv2.imencode(".jpg", bgr, options)[1].tobytes()
    return re.sub(b"\xff[\xd0-\xd7]", lambda found: bytes(rng.sample(range(255), rng.randrange(8))) + found[0], data)


def shifts(clean: np.ndarray, damaged: np.ndarray) -> np.ndarray:
    """For each strip that has moved, how far along its row, in pixels."""
    rows, width = len(clean) // STRIP_ROWS * STRIP_ROWS, clean.shape[1]
    strips = [np.float32(bgr[:rows, :, 1]).reshape(-1, STRIP_ROWS, width) for bgr in (clean, damaged)]
    before, after = (np.diff(each[:, ::4], axis=1) for each in strips)
    scores = np.fft.irfft((np.fft.rfft(before) * np.fft.rfft(after).conj()).sum(1), width)
    scale = np.sqrt((before**2).sum((1, 2)) * (after**2).sum((1, 2)))
    best = scores.argmax(1)[scores.max(1) > MIN_CORRELATION * scale]
    return np.minimum(best, width - best)[best > 0]


def jpeg(folder: Path, count: int, trials: int) -> None:
    files = [path.read_bytes() for path in sorted(folder.rglob("*.jpg"))]
    rng, seconds, same = random.Random(0), np.zeros(2), 0
    for data in files:
        start, theirs, middle, own = time.process_time(), opencv(data), time.process_time(), ours(data)
        seconds += middle - start, time.process_time() - middle
        same += np.array_equal(theirs, own)
    print(f"{same} of {len(files)} clean files have OpenCV's pixels, in {seconds[1] / seconds[0]:.2f} of its time\n")
    photos = rng.sample(files, min(count, len(files)))
    print("| JPEG | damage | decoder | accepted | with more than one strip moved | by, median and most |")
    for form, originals in (("photo", photos), ("webcam", [as_from_a_webcam(data, rng) for data in photos])):
        for name, damage in DAMAGE.items():
            results: dict[str, list[np.ndarray]] = {"OpenCV": [], "ours": []}
            for data in originals:
                clean = decode_compressed(data)
                for _ in range(trials):
                    damaged = damage(data, rng.randrange(data.rindex(b"\xff\xda") + 14, len(data) - DATAGRAM_BYTES - 2))
                    if (bgr := opencv(damaged)) is not None:
                        results["OpenCV"].append(shifts(clean, bgr))
                        results["ours"] += results["OpenCV"][-1:] if ours(damaged) is not None else []
            for decoder, accepted in results.items():
                moved, total = [np.median(each) for each in accepted if len(each) > 1], len(originals) * trials
                by = f"{np.median(moved):.0f}, {max(moved):.0f} px" if moved else ""
                print(
                    f"| {form} | {name} | {decoder} | {len(accepted) / total:.1%} | {len(moved) / total:.1%} | {by} |"
                )


def encoded(clip: Path, codec: str, extra: str) -> list[bytes]:
    """Two groups of pictures at 720p, without B-frames, as a camera sends them."""
    encoder = av.CodecContext.create("libx264" if codec == "h264" else "libx265", "w")
    encoder.width, encoder.height, encoder.pix_fmt, encoder.time_base = 1280, 720, "yuv420p", Fraction(1, 30)
    options = f"keyint={GROUP}:scenecut=0:repeat-headers=1:crf=20:{extra}".strip(":")
    name, own = (
        ("x264-params", "threads=1") if codec == "h264" else ("x265-params", "log-level=none:pools=none:open-gop=0")
    )
    encoder.options = {"preset": "veryfast", "tune": "zerolatency", name: f"{own}:{options}"}
    with av.open(str(clip)) as container:
        packets = []
        for index, frame in enumerate(itertools.islice(container.decode(video=0), 2 * GROUP)):
            frame = frame.reformat(encoder.width, encoder.height, "yuv420p")
            frame.pts, frame.time_base, frame.pict_type = index, encoder.time_base, 0
            packets += map(bytes, encoder.encode(frame))
    return packets


def losses(packets: list[bytes], trials: int, rng: random.Random) -> Iterator[list[bytes]]:
    """A group up to a picture that lacks one datagram, other than its first."""
    candidates = [index for index, data in enumerate(packets) if len(data) > DATAGRAM_BYTES]
    for index in rng.choices(candidates, k=trials):
        at = rng.randrange(DATAGRAM_BYTES, len(packets[index]), DATAGRAM_BYTES)
        yield [*packets[index - index % GROUP : index], DAMAGE["a lost datagram"](packets[index], at)]


def video(clips: list[Path], trials: int) -> None:
    print("| codec | unnoticed by FFmpeg on two slice threads | by us | clean pictures refused |")
    for codec, extra in ENCODINGS:
        rng, unnoticed, refused = random.Random(0), np.zeros(2), 0
        for clip in clips:
            plain, decoder = av.CodecContext.create(codec, "r"), PacketDecoder(av.CodecContext.create(codec, "r"))
            plain.thread_type, plain.thread_count = "SLICE", 2
            for *whole, damaged in losses(encoded(clip, codec, extra), trials, rng):
                for data in whole:
                    plain.decode(padded_packet(data))
                    refused += not decoder.decode(padded_packet(data))
                with contextlib.suppress(av.FFmpegError):
                    unnoticed[0] += any(not frame.is_corrupt for frame in plain.decode(padded_packet(damaged)))
                unnoticed[1] += bool(decoder.decode(padded_packet(damaged)))
        theirs, own = unnoticed / (trials * len(clips))
        print(f"| {codec} {extra} | {theirs:.1%} | {own:.1%} | {refused} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["jpeg", "video"])
    parser.add_argument("paths", type=Path, nargs="+")
    parser.add_argument("--photos", type=int, default=100)
    parser.add_argument("--trials", type=int, help="for each photo (5) or clip (100)")
    args = parser.parse_args()
    cv2.setNumThreads(1)
    if args.kind == "video":
        video(args.paths, args.trials or 100)
        return
    with Path(os.devnull).open("w") as nowhere, contextlib.ExitStack() as restore:
        restore.callback(os.dup2, os.dup(2), 2)
        os.dup2(nowhere.fileno(), 2)  # OpenCV prints each of libjpeg's warnings
        jpeg(args.paths[0], args.photos, args.trials or 5)


if __name__ == "__main__":
    main()
