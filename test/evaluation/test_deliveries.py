import numpy as np
import pytest
from sample_data import dataset, record

from vrf_perception import Detections
from vrf_perception.evaluation import Criteria
from vrf_perception.evaluation.deliveries import Deliveries


def delivered(lefts, answers, sequences="aaaa"):
    """Frames a second apart with one car each, and the delay of each answer, which is exactly right for its frame."""
    frames = [record([(left, 0, 20, 20, 0)], sequence=name) for left, name in zip(lefts, sequences, strict=True)]
    deliveries = Deliveries("bag", (dataset(*frames, class_names=["car"]), [0, 1, 2, 3]), ["car"], Criteria())
    for stamp, frame in enumerate(frames):
        deliveries.sent[stamp] = stamp
        if stamp in answers:
            deliveries.add_answer(stamp, stamp + answers[stamp], Detections(frame.xyxy, [[0.9]]))
    return deliveries.evaluate("realtime", "node")


def test_a_dropped_frame_is_empty_and_latency_is_over_the_answered_ones():
    evaluation = delivered([0, 0, 0, 0], {0: 0.1, 1: 0.2, 3: 0.6})
    replay = evaluation.figures["replay"]
    assert (replay["answered"], replay["dropped"], replay["drop_rate"]) == (3, 1, 25)
    assert (replay["latency_ms"]["p50"], replay["latency_ms"]["max"]) == pytest.approx((200, 600))
    assert evaluation.figures["coco"]["AR500"] == 75
    assert np.isnan(evaluation.latency_ms).tolist() == [False, False, True, False]


@pytest.mark.parametrize(
    ("lefts", "answers", "sequences", "recall"),
    [
        ([0, 0, 0, 0], {0: 0.1}, "aaaa", 75),  # only the first frame has nothing to go on
        ([0, 0, 0, 0], {0: 2.5}, "aaaa", 25),
        ([0, 50, 100, 150], dict.fromkeys(range(4), 0.1), "aaaa", 0),  # always one frame behind
        ([0, 50, 50, 50], dict.fromkeys(range(4), 0.1), "aaaa", 50),
        ([0, 0, 0, 0], {0: 0.1}, "aabb", 25),
    ],
)
def test_streaming_scores_a_frame_by_what_had_arrived_at_its_time(lefts, answers, sequences, recall):
    assert delivered(lefts, answers, sequences).figures["streaming"]["coco"]["AR500"] == recall
