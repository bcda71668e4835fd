import numpy as np
import pytest
from sample_data import BUS, CAR, CLASSES, dataset, record, results

from vrf_perception.datasets.records import OTHER
from vrf_perception.evaluation.scoring import score

BOX, ELSEWHERE = (100, 100, 20, 20), (500, 500, 20, 20)


def frame(sequence, track, extra=(), ignored=(), unfound=()):
    """A car with identity 1, which the tracker calls `track`."""
    objects = [(*BOX, CAR), *unfound]
    truth = record(objects, ignored, sequence=sequence, track_id=np.arange(1, len(objects) + 1))
    return truth, results((*BOX, CAR, 1), *extra, track_id=[track, *range(90, 90 + len(extra))])


def measures(*frames):
    records, tracks = zip(*frames, strict=True)
    return score(dataset(*records, format="visdrone-video"), tracks, tracks).figures["tracking"]


def test_one_switch_halfway():
    found = measures(*(frame("a", track) for track in (7, 7, 8, 8)))
    assert found == {"HOTA": pytest.approx(70.711), "DetA": 100, "AssA": 50, "MOTA": 75, "IDF1": 50}


def test_sequences_are_pooled_by_their_counts_and_identities_do_not_cross():
    found = measures(*(frame("a", track) for track in (7, 7, 8, 8)), *[frame("b", 9)] * 12)
    assert (found["AssA"], found["MOTA"], found["IDF1"]) == (87.5, 93.75, 87.5)


def test_a_false_track_counts_unless_the_toolkit_would_leave_it_out():
    assert measures(frame("a", 7, [(*ELSEWHERE, CAR, 1)]))["MOTA"] == 0
    on_an_other = frame("a", 7, [(*ELSEWHERE, CAR, 1)], ignored=[(*ELSEWHERE, OTHER)])
    class_without_truth = frame("a", 7, [(*ELSEWHERE, BUS, 1)])
    not_of_the_five = frame("a", 7, unfound=[(*ELSEWHERE, CLASSES.index("motor"))])
    assert [measures(case)["HOTA"] for case in (on_an_other, class_without_truth, not_of_the_five)] == [100] * 3
