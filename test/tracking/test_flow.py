import time
import tracemalloc

import cv2
import numpy as np
import pytest
from blob_node import picture
from scenes import ground

from vrf_perception import Detections
from vrf_perception.detections import box_iou
from vrf_perception.errors import DataError
from vrf_perception.simulation import Flight
from vrf_perception.simulation.sweep import Sweep
from vrf_perception.tracking import flow
from vrf_perception.tracking.flow import BoxFlow

BOX = Detections([[100, 100, 130, 120]], [[0.9]], [7])


def carried(pictures, found, delay=None, numbers=None):
    """The boxes of the first picture in the last one, if they arrive `delay` pictures late."""
    follower, numbers = BoxFlow(), numbers or range(len(pictures))
    for index, (bgr, number) in enumerate(zip(pictures, numbers, strict=True)):
        if index == (len(pictures) - 1 if delay is None else delay):
            follower.correct(found, pictures[0], numbers[0])
        boxes = follower.advance(bgr, number)
    return boxes


def overlaps(boxes, first, last):
    """For each object of both frames, the IoU of its carried box with its true one."""
    both = last.truth[np.isin(last.truth.track_id, first.truth.track_id)]
    return (box_iou(both.xyxy, boxes.xyxy) * (both.track_id[:, None] == boxes.track_id)).max(1)


def swept(frames, seed=0, size=(640, 360)):
    random = np.random.default_rng(seed)
    corners, sides = random.uniform(0, (900, 500), (80, 2)), np.exp(random.uniform(1.8, 4.2, (80, 1))) * (1, 0.7)
    labels = Detections(np.hstack([corners, corners + sides]), np.ones((80, 1)))
    return list(Sweep(ground(seed, (1000, 560)), labels, None, frames, 25, *size, seed))


@pytest.mark.parametrize(
    ("seed", "size", "delay"), [(0, (640, 360), 0), (1, (1921, 1081), 8), (2, (360, 640), 3), (3, (1280, 720), 8)]
)
def test_boxes_of_every_size_stay_on_their_objects_while_the_camera_pans_turns_and_zooms(seed, size, delay):
    frames = swept(9, seed, size)
    boxes = carried([frame.bgr for frame in frames], frames[0].truth, delay)
    assert np.median(overlaps(frames[0].truth, frames[0], frames[-1])) < 0.5
    assert np.median(overlaps(boxes, frames[0], frames[-1])) > 0.9
    assert (overlaps(boxes, frames[0], frames[-1]) > 0.5).mean() > 0.9
    assert (boxes.xyxy >= 0).all() and (boxes.xyxy <= size * 2).all()


@pytest.mark.parametrize("numbers", [range(22), [0, 1, 2, 4, 5, 8, 9, 10, 13]])
def test_cars_that_drive_catch_up_in_few_steps_even_where_frames_were_left_out(numbers, monkeypatch):
    flight, steps, move = Flight(30, 25, 640, 360), [], flow._Boxes.move
    monkeypatch.setattr(flow._Boxes, "move", lambda *arguments: steps.append(move(*arguments)))
    frames = [flight[number] for number in numbers]
    boxes = carried([frame.bgr for frame in frames], frames[0].truth, numbers=numbers)
    driving = frames[-1].velocities[np.isin(frames[-1].truth.track_id, frames[0].truth.track_id)].any(1)
    assert driving.sum() > 3 and len(steps) == 3
    assert np.median(overlaps(boxes, frames[0], frames[-1])[driving]) > 0.7


def test_a_frame_that_only_the_detector_saw_is_caught_up_from():
    frames, follower = swept(6), BoxFlow()
    for number in (2, 3, 4):
        assert follower.advance(frames[number].bgr, number) is None
    follower.correct(frames[0].truth, frames[0].bgr, 0)
    assert np.median(overlaps(follower.advance(frames[5].bgr, 5), frames[0], frames[5])) > 0.9


def test_a_plain_object_on_plain_ground_is_followed_through_a_change_of_exposure():
    pictures = [picture((20 + 6 * n, 30 + n, 60 + 6 * n, 54 + n, 250 - 30 * n)) for n in range(6)]
    boxes = carried(pictures, Detections([[20, 30, 60, 54]], [[0.9]]))
    assert boxes.xyxy[0] == pytest.approx([50, 35, 90, 59], abs=2) and boxes.track_id is None


def test_the_box_of_an_object_that_comes_into_view_grows_to_the_size_of_its_neighbour():
    scene = ground(0, (400, 240))
    found = Detections([[0, 50, 25, 70], [100, 50, 140, 70], [0, 150, 25, 170]], [[1, 0], [1, 0], [0, 1]])
    boxes = carried([scene[:, 40 - 10 * step :][:, :320] for step in range(4)], found)
    assert boxes.xyxy == pytest.approx(np.array([[15, 50, 55, 70], [130, 50, 170, 70], [30, 150, 55, 170]]), abs=1)


@pytest.mark.parametrize("cause", ["covered", "slowly covered", "black frame", "another scene", "out of view"])
def test_a_box_that_cannot_be_followed_is_dropped_and_does_not_return(cause):
    scene, other = ground(0), ground(1)
    covered = scene.copy()
    covered[80:140, 80:150] = other[80:140, 80:150]
    pictures = {
        "covered": [covered],
        "slowly covered": [cv2.addWeighted(covered, share, scene, 1 - share, 0) for share in np.linspace(0, 1, 9)],
        "black frame": [scene * 0],
        "another scene": [other],
        "out of view": [np.roll(scene, -12 * step, axis=1) for step in range(1, 13)],
    }[cause]
    assert carried([scene, scene], BOX, delay=0).track_id.tolist() == [7]
    assert len(carried([scene, *pictures], BOX, delay=0)) == len(carried([scene, *pictures, scene], BOX, delay=0)) == 0


def test_no_look_alike_among_many_boxes_survives_a_cut():
    frame = swept(1)[0]
    assert len(carried([frame.bgr, swept(1, seed=1)[0].bgr], frame.truth)) == 0


def test_nothing_is_known_after_a_change_of_size_or_a_silent_detector():
    large, small, follower = ground(0), ground(0)[:200], BoxFlow()
    follower.correct(BOX, large, 0)
    assert follower.advance(large, 0) is BOX and follower.advance(small, 2) is None
    follower.correct(BOX, large, 1)
    assert follower.advance(small, 3) is None
    follower.correct(BOX, small, 2)
    assert len(follower.advance(small, 4, timeout=60)) == 1
    time.sleep(0.02)
    assert follower.advance(small, 5, timeout=0.01) is None


def test_memory_is_bounded_while_the_detector_is_silent():
    follower, grey = BoxFlow(), ground(0)[..., 0]
    tracemalloc.start()
    for number in range(4 * flow.HISTORY):
        follower.advance(grey, number)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 2 * flow.HISTORY * grey.size


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [(1, 1), (3, 2), (8192, 1), (5, 3000), (320, 240)])
def test_any_frame_and_any_box_give_boxes_inside_the_frame(size):
    random = np.random.default_rng(0)
    scene = random.integers(0, 256, (size[1], size[0], 3), np.uint8)
    corners = random.uniform(-0.5, 1.5, (50, 2)) * size
    sides = random.choice([0, 0.01, 0.1, 1, 50], (50, 2)) * size
    for found in (Detections(np.hstack([corners, corners + sides]), np.ones((50, 1))), Detections.empty(1)):
        xyxy = carried([scene] * 3, found).xyxy
        assert (xyxy >= 0).all() and (xyxy <= size * 2).all()


def test_bad_input_is_refused():
    follower = BoxFlow()
    follower.advance(ground(0), 5)
    with pytest.raises(DataError, match="must rise"):
        follower.advance(ground(0), 4)
    with pytest.raises(DataError, match="uint8"):
        follower.advance(np.zeros((9, 9), np.uint16), 6)
    with pytest.raises(DataError, match="finite"):
        follower.correct(Detections([[0, 0, np.nan, 1]], [[1]]), ground(0), 5)
