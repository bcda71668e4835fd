"""Latitudes and longitudes from a world frame whose y axis may not point north."""

import numpy as np
import pymap3d
import pytest

from vrf_perception import Detections, Settings
from vrf_perception.geo import Camera, CameraRig, Locator, ObjectMap, Pose, Vehicle

HOME = (47.0, 8.0, 400.0)
CAR = np.array([30.0, 20.0, 0.0])  # east, north, up


def fly(vehicle, yaw, stamps, fix_std=0.0):
    """Flies east at 5 m/s, in a world whose x axis is `yaw` degrees left of east. Yields where the car is there."""
    random, world_from_enu = np.random.default_rng(0), Pose.from_angles((0, 0, 0), yaw=-yaw).rotation
    for stamp in stamps:
        position = np.array([5.0 * stamp, 0, 60])
        vehicle.add_pose(
            stamp, world_from_enu @ position, (0, 0, -np.sin(np.radians(yaw / 2)), np.cos(np.radians(yaw / 2)))
        )
        vehicle.add_fix(stamp, *map(float, pymap3d.enu2geodetic(*position + random.normal(0, fix_std, 3), *HOME)))
        yield stamp, world_from_enu @ CAR


def metres_from_the_car(geodetic):
    return np.linalg.norm(np.ravel(pymap3d.geodetic2enu(*geodetic.T, *HOME))[:2] - CAR[:2])


@pytest.mark.parametrize("yaw", [-170, -20, 90])
def test_north_is_found_from_the_fixes(yaw):
    vehicle = Vehicle(Settings())
    anchors = [(vehicle.anchor(stamp), car) for stamp, car in fly(vehicle, yaw, np.arange(0, 10, 0.1))]
    assert all(metres_from_the_car(anchor.to_geodetic(car[None])) < 0.01 for anchor, car in anchors[70:])


def test_a_noisy_fix_does_not_turn_a_world_that_is_aligned():
    vehicle = Vehicle(Settings())
    assert {vehicle.anchor(stamp).yaw for stamp, _ in fly(vehicle, 0, np.arange(0, 60, 0.2), fix_std=2.0)} == {0}


def test_after_a_reset_a_world_that_was_not_aligned_has_no_anchor_until_north_is_found_again():
    vehicle = Vehicle(Settings())
    for stamp, _ in fly(vehicle, 90, np.arange(0, 10, 0.1)):
        vehicle.anchor(stamp)
    anchors = [vehicle.anchor(stamp) for stamp, _ in fly(vehicle, 30, np.arange(10, 15, 0.1))]
    assert anchors[0] is None and all(
        each is None or each.yaw == pytest.approx(np.radians(30), abs=1e-3) for each in anchors
    )
    assert anchors[-1] is not None


def test_an_object_that_was_seen_before_north_was_found_is_listed_in_its_place():
    rig = CameraRig(Vehicle(Settings(camera_mount=(0, 0, 0, 0, 90, 0), ground_height=0)))
    rig.calibration, locator, objects = Camera.from_fov(90, 1000, 1000), Locator(["car"]), ObjectMap()
    for stamp, car in fly(rig.vehicle, 60, np.arange(0, 10, 0.1)):
        view = rig.viewpoint(stamp)
        seen = view.camera.matrix @ view.pose.rotation.T @ (car + np.array([0, 0, 0.75]) - view.pose.position)
        box = np.tile(seen[:2] / seen[2] + 0.5, 2) + np.array([-18, -8, 18, 8])
        targets = locator.locate(Detections(box[None], np.ones((1, 1)), np.array([1])), stamp, *view[:4])
        objects.update(targets, ["car"], stamp, view, 0)
    assert len(listed := objects.objects()) == 1 and metres_from_the_car(listed.geodetic) < 1
