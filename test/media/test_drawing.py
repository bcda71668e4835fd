import numpy as np

from vrf_perception import Detections
from vrf_perception.media.drawing import class_colour, draw_detections


def test_boxes_are_drawn_in_their_class_colour_on_a_copy():
    frame = np.zeros((100, 200, 3), np.uint8)
    drawn = draw_detections(frame, Detections([[50, 40, 90, 80], [190, 0, 200, 30]], [[0, 0.9], [0.8, 0]]), "ab")
    assert (tuple(drawn[80, 70]), tuple(drawn[30, 195])) == (class_colour(1), class_colour(0))
    assert not drawn[41:80, 51:90].any()
    assert not frame.any()


def test_a_label_gives_way_to_a_better_one():
    frame, boxes = np.zeros((100, 200, 3), np.uint8), [[50, 40, 90, 80], [52, 40, 90, 80]]
    both = Detections(boxes, [[0.5, 0], [0, 0.9]], [7, 8])
    np.testing.assert_array_equal(draw_detections(frame, both, "ab")[:40], draw_detections(frame, both[1], "ab")[:40])


def test_a_large_identity_gets_a_short_label():
    frame, box = np.zeros((60, 200, 3), np.uint8), (np.array([[10.0, 30, 40, 50]]), np.ones((1, 1)))
    large, small = (draw_detections(frame, Detections(*box, np.array([n])), ["car"]) for n in (9 * 10**15 + 42, 42))
    np.testing.assert_array_equal(large, small)
