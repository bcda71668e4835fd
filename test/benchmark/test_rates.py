"""The search for the sustained rate, on nodes that are arithmetic, and the feed, on the real node."""

import blob_node
import numpy as np
import pytest
from node_probes import PATIENCE

from vrf_msgs.msg import TargetArray
from vrf_perception.benchmark import ENCODINGS, rates
from vrf_perception.ros.tools.feed import Output, Run, fed_node
from vrf_perception.ros.tools.recording import record
from vrf_perception.simulation.loop import Loop


class Modelled:
    """A node that spends `seconds` on a frame that it answers, and `taking` on every frame that it is sent."""

    def __init__(self, seconds, taking=0.0):
        self.seconds, self.taking, self.runs = seconds, taking, []

    def run(self, rate, frames):
        answered = min(rate, max(1 - rate * self.taking, 0) / self.seconds)
        sent = np.arange(int(frames * answered / rate)) / (answered or 1)
        outputs = [Output(moment, moment + self.seconds, 7) for moment in sent]
        self.runs.append(Run(rate, (frames - 1) / rate, {"detections": outputs, "targets": outputs}, 0))
        return self.runs[-1]


@pytest.mark.parametrize("first_rate", [2, 15, 400])
@pytest.mark.parametrize("capacity", [1.5, 14, 160])
def test_the_sustained_rate_is_found_from_below_and_from_above(capacity, first_rate):
    run = rates.saturate(Modelled(1 / capacity), 4, first_rate)
    assert rates.whole_rate(run) == pytest.approx(capacity, rel=0.1)
    assert capacity < run.rate <= rates.FLOOD * capacity and run.ended > 3


def test_a_node_that_pays_for_the_frames_that_it_drops_is_not_flooded():
    run = rates.saturate(Modelled(0.02, taking=0.005), 4, 300)
    assert 36 < rates.whole_rate(run) <= 40  # it keeps up with 40 frames/s, and gives none at 200


def test_a_node_that_falls_silent_does_not_keep_up():
    outputs = [Output(index / 10, index / 10 + 0.01, 3) for index in range(20)]
    assert rates.keeps_up(Run(10, 1.9, {"detections": outputs, "targets": outputs}, 0))
    assert not rates.keeps_up(Run(10, 1.9, {"detections": outputs, "targets": outputs[:10]}, 0))
    assert rates.figures(Run(10, 1.9, {"detections": []}, 0))["p50_ms"] is None


def test_in_every_encoding_a_parked_object_keeps_its_place_on_the_ground():
    photo = blob_node.picture((290, 170, 350, 190, (0, 230, 0)), size=(640, 360))
    loop = Loop.over_photo(photo, 320, 180, pictures=9)
    with fed_node({}, command=blob_node.COMMAND) as feed:
        targets = []
        feed.client.listen(TargetArray, "targets", lambda array: targets.extend(array.targets))
        for encoding in ENCODINGS:
            feed.start(record(loop, encoding))
            run = feed.run(15, len(loop.order))
            assert all(output.objects == 1 for output in run.outputs["detections"]) and run.outputs["targets"]
        feed.client.peer.wait_for(lambda: feed.run(15, 3).listed, "an object to be listed", PATIENCE)
    places = [(target.position.x, target.position.y) for target in targets]
    assert np.ptp([loop.world_from_body(number)[:2, 3] for number in loop.order], axis=0).max() > 10
    assert np.median(np.linalg.norm(places - np.median(places, axis=0), axis=1)) < 0.5
