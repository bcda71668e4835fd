"""The real node around a detector whose answers, pace and faults a test decides. Run as a script, it needs no torch."""

import sys
import threading
import time

import cv2
import numpy as np

from vrf_perception import Detections
from vrf_perception.errors import ConfigError, InferenceError

COMMAND = (sys.executable, __file__)
CLASSES = ("blue", "green", "red")
# The first pixel of a frame gives orders.
FAULT, FATAL_FAULT, SLOW, FINISH_BUILD, HANG = ((1, 2, number) for number in range(3, 8))
SLOW_SECONDS = 0.2
SLOW_TO_BUILD = 1024  # a resolution whose detector is not ready until a frame orders FINISH_BUILD


def picture(*boxes, size=(160, 120), order=None):
    """A black frame with boxes of (left, top, right, bottom, bgr)."""
    bgr = np.zeros((size[1], size[0], 3), np.uint8)
    for left, top, right, bottom, colour in boxes:
        bgr[top:bottom, left:right] = colour
    if order:
        bgr[0, 0] = order
    return bgr


class BlobDetector:
    """Finds bright blobs, whose colour is their scores. Like a real one, it misses what is not upright: tall blobs."""

    broken = False
    may_finish_build = threading.Event()

    def __init__(self, model, weights, resolution, device, classes, **others):
        if BlobDetector.broken or weights:
            raise ConfigError("this detector cannot be built")
        if resolution == SLOW_TO_BUILD:
            print("building", flush=True)
            BlobDetector.may_finish_build.wait()
        self.class_names, self.threshold, self.classes = CLASSES, 0.5, classes
        self.description, self.weights, self.device = f"{model} at {resolution}", "blobs", device
        self.stage_ms, self.preparing = {}, False

    def __setattr__(self, name, value):
        if name == "classes" and set(value or ()) - set(CLASSES):
            raise ConfigError(f"unknown class in {value}")
        super().__setattr__(name, value)

    def batch(self, frames):
        orders = {tuple(bgr[0, 0]) for bgr in frames}
        if orders & {FAULT, FATAL_FAULT}:
            BlobDetector.broken = FATAL_FAULT in orders
            raise InferenceError("out of memory")
        if FINISH_BUILD in orders:
            BlobDetector.may_finish_build.set()
        if HANG in orders:
            print("hanging", flush=True)
            threading.Event().wait()
        if SLOW in orders:
            time.sleep(SLOW_SECONDS)
        self.stage_ms = {"batch_size": len(frames)}
        return [self._find(bgr) for bgr in frames]

    def stream(self, frames):
        return (self.batch([bgr])[0] for bgr in frames)

    def close(self):
        pass

    def _find(self, bgr):
        blobs = cv2.connectedComponentsWithStats((bgr.max(2) > 20).astype(np.uint8))[2][1:]
        blobs = blobs[blobs[:, 2] >= blobs[:, 3]]
        corner, size = blobs[:, :2], blobs[:, 2:4]
        x, y = (corner + size // 2).T
        found = Detections(np.hstack([corner, corner + size]), bgr[y, x] / 255)
        wanted = [CLASSES.index(name) for name in self.classes or CLASSES]
        return found[(found.confidence >= self.threshold) & np.isin(found.class_id, wanted)]


def run():
    from vrf_perception.ros.main import main

    return main(make_detector=BlobDetector)


def command_with(statement):
    """The node's command, with a statement run first, such as one that shortens a wait."""
    return [
        sys.executable,
        "-c",
        f"import sys; sys.path[:0] = {sys.path}; import blob_node; {statement}; sys.exit(blob_node.run())",
    ]


if __name__ == "__main__":
    sys.exit(run())
