"""Feeds the real node good and bad frames of changing sizes, from a camera that keeps restarting on a vehicle whose
estimator keeps resetting. Before that long run, the node is killed and made to hang, and is started again each time.

Fails unless every frame that the node processed was answered, every hang ended the process, no identity came twice,
no shared memory was left behind, and memory grows by at most 5% after the first quarter of the long run, or after
2,000 frames if that is sooner.
"""

import argparse
import itertools
import random
import re
import signal
import sys
import threading
import time
from pathlib import Path

import cv2
import psutil
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseStamped
from sensor_msgs.msg import CompressedImage, Image
from tqdm import tqdm
from vision_msgs.msg import Detection2DArray

from vrf_msgs.msg import TargetArray
from vrf_perception.cli.options import add_detector_options, detector_options
from vrf_perception.ros.client import CameraClient
from vrf_perception.ros.main import EXIT_FAULT
from vrf_perception.ros.main import main as run_node
from vrf_perception.ros.messages import byte_array, image_message, make_header
from vrf_perception.ros.tools.peer import Peer
from vrf_perception.ros.tools.process import NodeProcess
from vrf_perception.simulation import sample_frame

SIZES = [(640, 360), (1280, 720), (1920, 1080), (333, 517)]
CAMERAS = [(Image, True), (CompressedImage, False), (Image, False), (CompressedImage, True)]
BAD_SHARE, BURST_SHARE = 0.05, 0.05
TOLERANCE = 0.05
FRAME_NS, RESET_NS = 10**8, 7 * 10**9
HANG_SHAPE = (13, 13, 3)  # a frame of this shape hangs the detector
GEOLOCATION = {"geolocation": True, "pose_topic": "pose", "camera_fov": 70.0, "camera_mount": [0, 0, 0, 0, 70, 0]}


def hanging_detector(**arguments):
    from vrf_perception import Detector

    class HangingDetector(Detector):
        def batch(self, frames):
            if frames[0].shape == HANG_SHAPE:
                threading.Event().wait()
            return super().batch(frames)

    return HangingDetector(**arguments)


def start_node(args):
    return NodeProcess(detector_options(args) | GEOLOCATION, command=[sys.executable, __file__])


def shared_memory(process):
    """The node's Fast DDS segments, found by their lock files."""
    locks = [file.path for file in psutil.Process(process.process.pid).open_files()]
    return [Path(path[:-3]) for path in locks if re.fullmatch(r"/dev/shm/fast\w+_[0-9a-f]{16}_el", path)]


def short_life(args, hang):
    """Starts a node, and kills or hangs it. Returns the identities that it gave, and the segments that it had."""
    with start_node(args) as process, Peer(process) as peer:
        camera, identities = CameraClient(peer), set()
        camera.listen(Detection2DArray, "tracks", lambda array: identities.update(each.id for each in array.detections))
        picture = sample_frame(640, 360)
        for _ in range(10):
            camera.detect(picture)
        segments = shared_memory(process)
        if hang:
            camera.send(picture[: HANG_SHAPE[0], : HANG_SHAPE[1]])
        else:
            process.process.kill()
        if process.process.wait(300) != (EXIT_FAULT if hang else -signal.SIGKILL):
            sys.exit(f"the node exited with {process.process.returncode}")
    return list(identities), segments


def poses_and_stamps(peer):
    """Yields each frame's stamp, after publishing its pose. The position jumps by 20 m every few seconds."""
    publisher, pose = peer.node.create_publisher(PoseStamped, "pose", 10), PoseStamped()
    for stamp in itertools.count(FRAME_NS, FRAME_NS):
        pose.header = make_header(stamp + FRAME_NS, "map")
        pose.pose.position.x, pose.pose.position.z = 20.0 * (stamp // RESET_NS % 2), 60.0
        publisher.publish(pose)
        yield stamp


def make_frames():
    """Good and bad messages of each type."""
    pictures = [sample_frame(*size) for size in SIZES]
    jpegs = [cv2.imencode(".jpg", picture)[1] for picture in pictures]
    good = {
        Image: [image_message(picture, make_header(0, "")) for picture in pictures],
        CompressedImage: [CompressedImage(format="jpeg", data=byte_array(jpeg)) for jpeg in jpegs],
    }
    bad = {
        Image: [
            Image(width=640, height=360, step=1920, encoding="bgr8", data=byte_array(bytes(1000))),
            Image(encoding="bgr8"),
            Image(width=2, height=2, step=8, encoding="32FC1", data=byte_array(bytes(16))),
            Image(width=20000, height=20000, step=60000, encoding="bgr8"),
        ],
        CompressedImage: [CompressedImage(data=byte_array(data)) for data in (jpegs[0][:5000], b"rubbish")],
    }
    return good, bad


def exchange(camera, messages, stamps, reliable):
    """Sends the messages at once, and returns the answer to the last. Best effort may lose it, and it is sent again."""
    for _ in range(1 if reliable else 30):
        for message in messages:
            message.header = make_header(stamp := next(stamps), "camera")
            camera.send(message)
        while answer := camera.receive(120 if reliable else 2):
            if answer.stamp_ns == stamp:
                return answer
    sys.exit(f"frame {stamp} was never answered")


def soak(process, listener, args):
    """The node's memory after each run of the camera, and the arrays that a separate listener received."""
    good, bad = make_frames()
    chance, stamps, memory, answers = random.Random(0), poses_and_stamps(listener.peer), [], 0
    runs = itertools.islice(itertools.cycle(CAMERAS), max(args.frames // args.frames_per_camera, 1))
    for message_type, reliable in tqdm(list(runs), unit="camera", disable=None):
        with Peer(process) as peer:
            camera = CameraClient(peer)
            camera.connect(message_type, reliable)
            for _ in range(args.frames_per_camera):
                spoiled = chance.random() < BAD_SHARE
                burst = good[message_type] if chance.random() < BURST_SHARE else []
                last = chance.choice((bad if spoiled else good)[message_type])
                answer = exchange(camera, [*burst, last], stamps, reliable)
                if spoiled != (answer.detections is None):
                    sys.exit(f"frame {answer.stamp_ns} was {'bad' if spoiled else 'good'}, but gave {answer}")
            memory.append(psutil.Process(process.process.pid).memory_info())
        answers += count_answers(listener, 0)
    return memory, answers + count_answers(listener, 1)


def count_answers(listener, patience):
    return sum(answer.detections is not None for answer in iter(lambda: listener.receive(patience), None))


def final_counts(monitor):
    reports = []
    monitor.node.create_subscription(DiagnosticArray, "/diagnostics", lambda message: reports.append(message), 1)
    statuses = monitor.wait_for(lambda: reports, "diagnostics")[0].status
    values = next({one.key: one.value for one in s.values} for s in statuses if s.name.endswith("/image_raw"))
    return {name: int(values[name]) for name in ("received", "processed", "dropped", "failed")}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=20_000)
    parser.add_argument("--frames-per-camera", type=int, default=250, help="frames between two restarts")
    parser.add_argument("--restarts", type=int, default=6, help="kills and hangs, in turn")
    add_detector_options(parser)
    parser.set_defaults(model="mfa_yolo_n", resolution=320)
    args = parser.parse_args()

    started = time.monotonic()
    lives = [short_life(args, hang=bool(number % 2)) for number in range(args.restarts)]
    identities, segments = ([each for life in lives for each in life[part]] for part in (0, 1))
    with start_node(args) as process, Peer(process) as monitor:
        listener, placed = CameraClient(monitor), itertools.count()
        listener.listen(TargetArray, "targets", lambda _: next(placed), raw=True)
        listener.connect()  # only to wait until the node knows it
        listener.disconnect()
        memory, answers = soak(process, listener, args)
        counts = final_counts(monitor)
        segments += shared_memory(process)
        status = process.stop()

    level, resident = memory[max(min(len(memory) // 4, 2000 // args.frames_per_camera) - 1, 0)], memory[-1].rss
    own = [each.rss - each.shared for each in memory]  # without mapped files, which the kernel drops as it likes
    growth = (own[-1] - (level.rss - level.shared)) / level.rss
    print(f"{counts}, {answers} answers, {len(memory)} camera runs, {time.monotonic() - started:.0f} s")
    print(f"resident memory: {level.rss >> 20} MiB after warm-up, {resident >> 20} MiB at the end")
    quarters = ", ".join(str(own[len(own) * quarter // 4 - 1] >> 20) for quarter in (1, 2, 3, 4))
    print(f"without mapped files, after each quarter: {quarters} MiB; growth {growth:+.1%} of the resident memory")
    leaked, repeated, located = sum(map(Path.exists, segments)), len(identities) - len(set(identities)), next(placed)
    print(f"{args.restarts} restarts: {leaked} of {len(segments)} shared-memory segments left")
    print(f"{repeated} of {len(identities)} identities repeated, {located} frames placed on the ground")
    accounted = counts["received"] == counts["processed"] + counts["dropped"] + counts["failed"]
    answered = accounted and answers == counts["processed"] and located > answers / 2
    return int(not (answered and growth <= TOLERANCE and status == 0 and not leaked and not repeated))


if __name__ == "__main__":
    sys.exit(run_node(make_detector=hanging_detector) if "--ros-args" in sys.argv else main())
