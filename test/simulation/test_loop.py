import cv2
import numpy as np
import pytest

from vrf_perception.simulation.loop import ALTITUDE, Loop

WIDTH, HEIGHT = 320, 180


@pytest.fixture(scope="module")
def photo():
    """Dark texture, with one white dot near the middle."""
    bgr = np.random.default_rng(0).integers(0, 100, (90, 160, 3), np.uint8).repeat(4, 0).repeat(4, 1)
    return cv2.circle(bgr, (330, 170), 5, (255, 255, 255), -1)


def dot_on_the_ground(loop, number):
    """Casts the dot's ray through a camera that looks down, with the top of its picture to the front."""
    moments = cv2.moments((loop.picture(number)[..., 0] > 200).astype(np.uint8))
    right, down, _ = np.linalg.solve(loop.camera_matrix, np.array([moments["m10"], moments["m01"], moments["m00"]]))
    pose = loop.world_from_body(number)
    ray = pose[:3, :3] @ (-down, -right, -moments["m00"])
    return (pose[:3, 3] - ray * pose[2, 3] / ray[2])[:2]


@pytest.mark.parametrize("source", ["photo", "video"])
def test_the_poses_fit_the_pictures(photo, source):
    if source == "photo":
        loop = Loop.over_photo(photo, WIDTH, HEIGHT, pictures=6)
    else:
        loop = Loop.through_video([photo[8 * step :, 24 * step :][:270, :480] for step in range(6)], WIDTH, HEIGHT)
    poses = np.array([loop.world_from_body(number) for number in loop.order])
    assert loop.order == [0, 1, 2, 3, 4, 5, 4, 3, 2, 1]
    assert poses[0, 2, 3] == pytest.approx(ALTITUDE) and np.linalg.det(poses) == pytest.approx(1)
    assert np.ptp(poses[:, :2, 3], axis=0).max() > 10
    assert np.ptp([dot_on_the_ground(loop, number) for number in loop.order], axis=0).max() < 0.6
