"""The real node around a network that waits as a GPU does, and then gives stored boxes. `node_rate.py` starts it.

It imports nothing that older releases lack. `weights` names the stored boxes.
"""

import sys
import time

import numpy as np

from vrf_perception import Detections

NETWORK_SECONDS = 0.015
CLASSES = ("pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle", "bus", "motor")
# A picture carries its number in a row of black and white squares, which survive JPEG and H.264.
BITS, SQUARE = 8, 16


def write_number(bgr, number):
    for bit in range(BITS):
        bgr[:SQUARE, bit * SQUARE : (bit + 1) * SQUARE] = 255 * (number >> bit & 1)
    return bgr


def read_number(bgr):
    return sum(1 << bit for bit in range(BITS) if bgr[SQUARE // 2, bit * SQUARE + SQUARE // 2, 1] > 127)


class StandInDetector:
    description, device, threshold, class_names = "stand-in", "cpu", 0.3, CLASSES
    classes, preparing = None, False

    def __init__(self, weights, **others):
        self.weights, self.stage_ms = weights, {}
        with np.load(weights) as stored:
            self._found = [Detections(rows[:, :4], rows[:, 4:]) for rows in stored.values()]

    def batch(self, frames):
        time.sleep(NETWORK_SECONDS)
        return [self._found[read_number(bgr)] for bgr in frames]

    def stream(self, frames):
        return (self.batch([bgr])[0] for bgr in frames)

    def close(self):
        pass


if __name__ == "__main__":
    from vrf_perception.ros.main import main

    sys.exit(main(make_detector=StandInDetector))
