"""A hover over a place whose objects keep changing, such as a busy square."""

import tracemalloc

import numpy as np

from vrf_perception import Detections
from vrf_perception.geo import Camera, Ground, Locator, ObjectMap, Pose, Viewpoint, camera_pose

CLASSES = ["car", "pedestrian"]
POSE = camera_pose(Pose(np.array([0, 0, 60.0])), Pose.from_angles((0, 0, 0), pitch=90))
VIEW = Viewpoint(Camera(np.array([[600, 0, 399.5], [0, 600, 224.5], [0, 0, 1]]), 800, 450), POSE, Ground(0, 0.5))
CAR = [390, 200, 408, 244]


def test_a_frame_takes_bounded_memory_and_a_parked_car_stays_one_object_under_thousands_of_passers_by():
    objects, locator, random = ObjectMap(), Locator(CLASSES), np.random.default_rng(0)
    for frame in range(200):
        middles, halves = random.uniform(30, (770, 420), (40, 2)), random.uniform(2, 8, (40, 1))
        boxes, scores = np.vstack([CAR, np.hstack([middles - halves, middles + halves])]), np.eye(2)[[0] + [1] * 40]
        targets = locator.locate(Detections(boxes, 0.8 * scores, 41 * frame + np.arange(41)), 11.0 * frame, *VIEW[:4])
        if frame == 195:
            peaks = []
            tracemalloc.start()
        objects.update(targets, CLASSES, 11.0 * frame, VIEW)
        if frame >= 195:
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.clear_traces()
    tracemalloc.stop()
    assert len(objects) > 3000 and min(peaks) < 4e6, (len(objects), peaks)
    objects.close_tracks()
    assert list(objects.objects(0.2).classes).count("car") == 1
