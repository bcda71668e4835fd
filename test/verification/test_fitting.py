import cv2
import numpy as np
import pytest
from blob_node import picture
from sample_data import record

from vrf_perception import Detections
from vrf_perception.datasets import Dataset, Record
from vrf_perception.evaluation.protocols.centres import average_precision
from vrf_perception.training.head import Place, fit_head

BOXES = np.array([(20 + 30 * index, 50, 34 + 30 * index, 64) for index in range(4)])


class PrefersRocks:
    model, class_names, resolution, tiles = "stand-in", ("person",), 160, 1

    def __call__(self, bgr):
        return Detections(BOXES, [[0.6], [0.4], [0.2], [0.1]])


def colours(crops):
    return np.array([each[36:48, 36:48].mean((0, 1)) for each in crops], np.float32).reshape(-1, 3)


def place(folder, seed):
    """Two grey rocks and two people in red."""
    rng, records = np.random.default_rng(seed), []
    for index in range(3):
        paints = rng.integers(0, 50, (4, 3)) + np.array([[99, 99, 99]] * 2 + [[0, 0, 200]] * 2)
        path = folder / f"{seed}_{index}.png"
        cv2.imwrite(str(path), picture(*[(*box, paint) for box, paint in zip(BOXES, paints, strict=True)]))
        records.append(Record(path.stem, path, 160, 120, BOXES[2:].astype(float), np.zeros(2, int)))
    dataset, result = Dataset("sample", "coco", ("person",), records), Place()
    result.add_candidates(dataset, PrefersRocks(), colours)
    result.add_labelled(dataset, colours)
    return result


def test_a_fitted_head_finds_the_people_of_a_place_that_it_never_saw(tmp_path):
    places = [place(tmp_path, seed) for seed in range(3)]
    head, blind = fit_head(places[:2])
    assert places[2].average_precision("stand-in", None) == pytest.approx(50)
    assert places[2].average_precision("stand-in", head) == places[0].average_precision("stand-in", blind[0]) == 100
    assert (places[2].pictures[0].verified(head).confidence > 0.5).tolist() == [True, True, False, False]


def test_ap_by_centres_passes_over_second_boxes_and_ignored_areas():
    truth = record([[0, 0, 10, 10, 0], [50, 0, 10, 10, 0], [90, 0, 10, 10, 0]], ignored=[[0, 50, 20, 20, -1]])
    right, second, ignored, false, near = [0, 0, 10, 10], [2, 2, 9, 9], [5, 55, 9, 59], [30, 0, 40, 9], [55, 0, 65, 10]
    boxes, scores = np.array([right, second, ignored, false, near]), np.linspace(0.9, 0.5, 5)
    assert average_precision([truth], [boxes], [scores]) == pytest.approx((1 + 2 / 3) / 3)
