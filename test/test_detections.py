import numpy as np
import pytest

from vrf_perception import Detections
from vrf_perception.detections import box_iou
from vrf_perception.files import replacing


def test_rows_keep_their_scores_and_ids():
    found = Detections([[0, 0, 1, 1], [0, 0, 2, 2]], [[0.25, 0.5], [0.75, 0.0]], [4, 9])
    assert (found.class_id.tolist(), found.confidence.tolist()) == ([1, 0], [0.5, 0.75])
    for rows in (1, [1], slice(1, None), found.confidence > 0.6):
        assert (found[rows].xyxy.tolist(), found[rows].track_id.tolist()) == ([[0, 0, 2, 2]], [9])


def test_nothing_found_still_has_shapes():
    assert Detections([], []).class_id.shape == Detections.empty(3).confidence.shape == (0,)


@pytest.mark.parametrize(
    ("xyxy", "scores"), [([[0, 0, 1]], [[1]]), ([[0, 0, 1, 1]], [1]), ([[0, 0, 1, 1]], [[1], [1]])]
)
def test_mismatched_arrays_are_refused(xyxy, scores):
    with pytest.raises(ValueError, match="must be"):
        Detections(xyxy, scores)


def test_iou_of_worked_cases():
    others = np.array([[0, 0, 2, 2], [1, 0, 3, 2], [5, 5, 6, 6], [1, 1, 1, 1]])
    np.testing.assert_allclose(box_iou(others[:1], others), [[1, 1 / 3, 0, 0]])


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "a.txt").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]
