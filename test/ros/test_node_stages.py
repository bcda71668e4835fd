"""What a stage can rely on."""

import sys

import blob_node
from blob_node import picture
from node_probes import status

from vrf_perception.ros.client import running_node

PROGRAM = f"""
import sys
sys.path.insert(0, {blob_node.__file__.rpartition("/")[0]!r})
from blob_node import BlobDetector
from vrf_perception.ros import main, stage, targets

class Probe(stage.Stage):
    name, score_floor, resets, seen = "probe", 0.1, 0, ""

    def process(self, frame):
        boxes = f"{{len(frame.detections)}} of {{len(frame.candidates)}}"
        self.seen = f"{{boxes}} at {{frame.stamp:g}}, {{self.resets}} resets"

    def reset(self):
        self.resets += 1

    def status(self):
        return stage.Status(stage.OK, self.seen)

class Broken(stage.Stage):
    name = "broken"

targets.create_stages = lambda ports: [Broken(), Probe()]
sys.exit(main.main(make_detector=BlobDetector))
"""


def test_a_stage_sees_weak_boxes_is_reset_when_a_bag_loops_and_cannot_stop_the_node():
    frame = picture((10, 20, 50, 40, (0, 0, 255)), (70, 60, 100, 70, (0, 51, 0)))
    with running_node(command=[sys.executable, "-c", PROGRAM]) as camera:
        for seconds in (0, 5, 6, 0, 3):
            assert len(camera.detect(frame, seconds * 10**9).detections) == 1
        assert status(camera.peer, "/image_raw broken")[0].message == "NotImplementedError()"
        assert status(camera.peer, "/image_raw probe")[0].message == "1 of 2 at 3, 1 resets"
        assert camera.peer.process.output.count("broken failed") == 1
