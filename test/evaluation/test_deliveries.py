import numpy as np
import pytest
from sample_data import dataset, record

from vrf_perception import Detections
from vrf_perception.evaluation import Criteria
from vrf_perception.evaluation.deliveries import Deliveries
from vrf_perception.evaluation.report.tables import as_text


def delivered(lefts, answers, sequences="aaaa", live=None):
    """Frames a second apart with one car each, and the delay of each answer, which is exactly right for its frame."""
    frames = [record([(left, 0, 20, 20, 0)], sequence=name) for left, name in zip(lefts, sequences, strict=True)]
    deliveries = Deliveries("bag", (dataset(*frames, class_names=["car"]), [0, 1, 2, 3]), ["car"], Criteria())
    for stamp, frame in enumerate(frames):
        deliveries.sent[stamp] = stamp
        if stamp in answers:
            deliveries.add_answer(stamp, stamp + answers[stamp], Detections(frame.xyxy, [[0.9]]))
        if live and stamp in live:
            deliveries.add_live(stamp, stamp + live[stamp], Detections(frame.xyxy, [[0.3]], [1]))  # a sunken track
    return deliveries.evaluate("realtime", "node", flight_threshold=0.5)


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


def test_live_tracks_count_only_before_the_next_frame_and_stand_beside_the_detections():
    evaluation = delivered([0, 50, 100, 150], {0: 1.5, 2: 1.5}, live={1: 0.9, 2: 1.1, 3: 0.1})
    live = evaluation.figures["live_tracks"]
    assert (live["frames"], live["answered"], live["in_time"]) == (4, 3, 2)
    assert [live[row]["AR500"] for row in ("own_frames", "newest_detections", "coco")] == [100, 0, 50]
    assert ["live_tracks", "50.5", "50.5", "50.5", "50.5"] in map(str.split, as_text(evaluation).splitlines())
    assert "live_tracks" not in delivered([0, 0, 0, 0], {0: 0.1}).figures
