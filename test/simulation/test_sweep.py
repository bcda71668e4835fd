import numpy as np
import pytest

from vrf_perception import Detections
from vrf_perception.simulation.sweep import Sweep


@pytest.mark.parametrize("seed", range(3))
def test_boxes_stay_on_their_objects_and_the_view_stays_on_the_photo(seed):
    photo = np.full((300, 400), 50, np.uint8)
    corners = np.mgrid[20:380:60, 20:280:60].reshape(2, -1).T
    for left, top in corners:
        photo[top : top + 12, left : left + 12] = 250
    labels = Detections(np.hstack([corners, corners + 12]), np.ones((len(corners), 1)))
    frames = list(Sweep(photo, labels, frames=16, fps=2, width=320, height=180, seed=seed))
    for frame in frames:
        assert frame.bgr[1:-1, 1:-1].min() == 50
        inside = frame.truth[((frame.truth.xyxy > 5) & (frame.truth.xyxy < (315, 175) * 2)).all(1)]
        assert len(inside)
        for box in inside.xyxy:
            left, top, right, bottom = box.astype(int) + np.array([-4, -4, 5, 5])
            weights = frame.bgr[top:bottom, left:right] - 50.0
            middle = (np.mgrid[top:bottom, left:right] * weights).sum((1, 2))[::-1] / weights.sum() + 0.5
            assert np.allclose(middle, (box[:2] + box[2:]) / 2, atol=0.1)
    assert len({tuple(frame.truth.track_id) for frame in frames}) > 3


def test_a_cut_object_and_an_unlabelled_area_are_ignored():
    photo = np.zeros((300, 400, 3), np.uint8)
    frame = Sweep(photo, Detections([[-900, 0, 200, 300]], [[1]]), ignored=np.array([[190, 140, 210, 160]]))[0]
    assert (len(frame.truth), len(frame.ignored)) == (0, 2)
