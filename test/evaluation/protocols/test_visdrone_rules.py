"""Cases worked out by hand for each rule of VisDrone's toolkit."""

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
from sample_data import BUS, CAR, dataset, record, results, visdrone_det, write

from vrf_perception.datasets import read_dataset
from vrf_perception.datasets.records import OTHER, REGION, to_xyxy
from vrf_perception.evaluation import evaluate_results
from vrf_perception.evaluation.protocols.visdrone import outside
from vrf_perception.evaluation.scoring import score

A, B, C = ((left, 500, 20, 20, CAR) for left in (100, 200, 300))
NOWHERE = (900, 900, 20, 20, CAR)


def figures(*frames):
    records, found = zip(*frames, strict=True)
    return score(dataset(*records), found).figures["visdrone"]


def test_rule_1_files_count_categories_from_one_and_end_in_minus_ones(tmp_path):
    write(tmp_path / "results" / "a.txt", "10,20,30,40,0.9,4,-1,-1\n100,50,50,25,0.8,8,-1,-1\n")
    write(tmp_path / "results" / "b.txt", "")
    evaluation = evaluate_results(tmp_path / "results", read_dataset(visdrone_det(tmp_path / "data")))
    assert evaluation.figures["visdrone"]["AP"] == 50  # the car is found; the bus is category 9


def test_rule_2_objects_and_rows_in_a_region_are_deleted():
    frame = record([A, (10, 10, 20, 20, CAR)], [(1, 1, 99, 99, REGION)])
    assert figures((frame, results((50, 50, 20, 20, CAR, 0.9), (*A, 0.5))))["AP"] == 100


@pytest.mark.parametrize(
    ("box", "kept"),
    [
        ((90, 10, 20, 20), False),  # columns 91 to 100 of 91 to 110: exactly half
        ((91, 10, 20, 20), True),
        ((90.4, 10, 20, 20), False),
        ((90.5, 10, 20, 20), True),  # rounds up to 91, where NumPy would round to 90
        ((90, 10, 20.5, 20), True),  # 10 of 21
    ],
)
def test_rule_2_half_covered_is_deleted_after_rounding_halves_up(box, kept):
    frame = record(ignored=[(0, 0, 99, 99, REGION)])  # clamped to 1, so it ends at pixel 100
    assert outside(to_xyxy(np.array([box], float)), frame, (REGION,)).tolist() == [kept]


def test_rule_2_regions_count_as_their_union():
    box = to_xyxy(np.array([[100.0, 100, 100, 100]]))
    left, right = (101, 1, 29, 500, REGION), (171, 1, 29, 500, REGION)
    assert outside(box, record(ignored=[left, left]), (REGION,)).all()
    assert not outside(box, record(ignored=[left, right]), (REGION,)).any()


BOXES = st.lists(st.tuples(*[st.integers(-4, 36)] * 2, *[st.integers(0, 25)] * 2), min_size=1, max_size=5)


@hypothesis.given(BOXES, BOXES)
def test_rule_2_cells_agree_with_a_mask_of_every_pixel(regions, boxes):
    mask = np.zeros((24, 32), bool)
    for x, y, w, h in np.maximum(regions, 1):
        mask[y - 1 : y + h, x - 1 : x + w] = True
    expected = [mask[y : y + h, x : x + w].sum() / (w * h) < 0.5 for x, y, w, h in np.maximum(boxes, 1)]
    frame = record(ignored=[(*region, REGION) for region in regions], size=(32, 24))
    assert outside(to_xyxy(np.array(boxes, float)), frame, (REGION,)).tolist() == expected


def test_rule_3_a_row_on_an_other_object_is_false():
    assert figures((record([A], [(*B[:4], OTHER)]), results((*B, 0.9), (*A, 0.5))))["AP"] == 50


def test_rule_4_a_crowd_absorbs_rows_of_its_class_yet_counts_as_unfound():
    frame, inside = record([A], [(600, 0, 300, 300, CAR)]), [(left, 10, 20, 20, CAR, 0.9) for left in (610, 700)]
    assert figures((frame, results(*inside, (*A, 0.5))))["AP"] == 50  # precision 1 up to recall 1/2
    frame = record([A], [(600, 0, 300, 300, BUS)])
    assert figures((frame, results(*inside, (*A, 0.5))))["AP"] == pytest.approx(100 / 6, abs=1e-3)  # car 1/3, bus 0


def test_rule_5_the_cap_takes_rows_in_file_order_across_classes():
    filler = [(*NOWHERE[:4], BUS, 0.1)] * 500
    assert figures((record([A]), results(*filler, (*A, 0.9))))["AP"] == 0
    last_in = figures((record([A]), results(*filler[1:], (*A, 0.9))))
    assert [last_in[name] for name in ("AP", "AR100", "AR500")] == [100, 0, 100]


def test_rule_5_deleted_rows_use_up_no_place():
    frame = record([A], [(800, 800, 199, 199, REGION)])
    assert figures((frame, results(*[(*NOWHERE, 0.9)] * 500, (*A, 0.1))))["AR1"] == 100


def test_rule_6_an_equal_iou_goes_to_the_later_object():
    first, later, between = ((left, 0, 20, 20, CAR) for left in (0, 8, 4))  # IoU 2/3 with both; 3/7 between them
    assert figures((record([first, later]), results((*between, 0.9), (*first, 0.5))))["AP50"] == 100
    assert figures((record([later, first]), results((*between, 0.9), (*first, 0.5))))["AP50"] == 50


def test_rule_6_the_threshold_is_inclusive_and_areas_have_no_extra_pixel():
    frame = record([(0, 0, 2, 10, CAR)])
    assert figures((frame, results((0, 0, 1, 10, CAR, 0.9))))["AP"] == 10  # IoU 0.5; with +1 it would be 2/3


def test_rule_6_an_object_beats_a_crowd_that_overlaps_more():
    frame = record([(0, 0, 20, 20, CAR)], [(0, 0, 100, 100, CAR)])
    assert figures((frame, results((4, 0, 20, 20, CAR, 0.9))))["AP50"] == 50


def test_rule_7_ap_is_the_area_under_the_envelope():
    rows = results((*A, 0.9), (*NOWHERE, 0.8), (*B, 0.7), (*C, 0.6))  # precision 1, 2/3 raised to 3/4, and 3/4
    assert figures((record([A, B, C, (400, 500, 20, 20, CAR)]), rows))["AP"] == 62.5


def test_rule_8_classes_are_weighted_by_the_images_that_hold_them():
    cars = [(record([A]), results((*A, 0.9)))] * 3
    assert figures(*cars, (record([(*A[:4], BUS)] * 5), results()))["AP"] == 75


def test_video_caps_each_class_skips_empty_frames_and_weighs_by_sequence():
    def frame(sequence, objects, *rows):
        return record(objects, sequence=sequence), results(*rows)

    crowded = frame("one", [A], *[(*NOWHERE[:4], BUS, 0.1)] * 500, (*A, 0.5))
    empty, unfound_bus = frame("one", [], (*NOWHERE, 0.9)), frame("two", [(*A[:4], BUS)])
    assert figures(crowded, crowded, crowded, empty, unfound_bus)["AP"] == 50
