import subprocess
import sys

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from vrf_perception.errors import ConfigError
from vrf_perception.simulation import Flight, sample_frame
from vrf_perception.simulation.render import project, render
from vrf_perception.simulation.traffic import SPEED, Traffic


def test_frames_are_the_same_in_any_order():
    in_order = list(Flight(frames=3, width=320, height=180))
    alone = Flight(frames=3, width=320, height=180)[-1]
    assert [frame.stamp for frame in in_order] == [0.0, 0.1, 0.2]
    assert np.array_equal(alone.bgr, in_order[2].bgr)
    assert not np.array_equal(alone.bgr, in_order[1].bgr)
    with pytest.raises(IndexError):
        Flight(frames=3)[3]


@pytest.mark.parametrize("tilt", [0, 45])
def test_boxes_cover_what_is_drawn(tilt):
    flight = Flight(tilt=tilt)
    frame = flight[40]
    projection = flight.camera_matrix @ np.linalg.inv(frame.world_from_camera)[:3]
    empty_town = render(projection, flight.width, flight.height, Traffic(0).at(0)[np.zeros(0, int)])
    drawn = (frame.bgr != empty_town).any(2)
    assert len(frame.truth) > 15
    for left, top, right, bottom in frame.truth.xyxy.round().astype(int):
        assert drawn[top:bottom, left:right].mean() > 0.5
    for left, top, right, bottom in np.vstack([frame.truth.xyxy, frame.ignored]).round().astype(int):
        drawn[max(top - 8, 0) : bottom + 8, max(left - 8, 0) : right + 8] = False  # the margin is for shadows
    assert not drawn.any()


def test_looking_down_the_top_of_the_picture_is_ahead_and_its_right_is_to_the_right():
    frame = Flight()[0]  # level, heading east, at (15, 0)
    centres = (frame.truth.xyxy[:, :2] + frame.truth.xyxy[:, 2:]) / 2
    pixels_per_metre = 640 / np.tan(np.radians(35)) / 59.4
    expected = np.stack(
        [640 - frame.positions[:, 1] * pixels_per_metre, 360 - (frame.positions[:, 0] - 15.1) * pixels_per_metre], 1
    )
    assert np.median(np.abs(centres - expected)) < 1.5


def test_an_identity_moves_at_its_velocity():
    before, after = Flight()[20], Flight()[30]
    _, first, second = np.intersect1d(before.truth.track_id, after.truth.track_id, return_indices=True)
    assert np.allclose(after.positions[second] - before.positions[first], before.velocities[first])
    assert set(np.linalg.norm(before.velocities[first], axis=1).round(6)) == {0, SPEED}


def test_on_a_slope_below_take_off_each_car_is_drawn_over_its_true_position():
    flight = Flight(tilt=30, ground_height=-20, slope=(0.1, -0.05))
    frame = flight[40]
    assert frame.positions[:, 2] == pytest.approx(frame.positions[:, :2] @ (0.1, -0.05) - 20)
    pixels = project(flight.camera_matrix @ np.linalg.inv(frame.world_from_camera)[:3], frame.positions)
    assert np.median(np.abs(pixels - (frame.truth.xyxy[:, :2] + frame.truth.xyxy[:, 2:]) / 2)) < 4


def test_cars_never_collide():
    traffic = Traffic(seed=1)
    for time in np.arange(0, 8, 0.1):
        cars = traffic.at(time)
        assert pdist(cars.positions[(np.abs(cars.positions) < 100).all(1)]).min() > 2.8


@pytest.mark.parametrize(("width", "height"), [(640, 480), (361, 641), (16, 16)])
def test_sample_frame_has_the_size_asked_for(width, height):
    frame = sample_frame(width, height)
    assert (frame.shape, frame.dtype) == ((height, width, 3), np.uint8)


def test_the_flight_needs_neither_torch_nor_scipy():
    code = "import sys, vrf_perception.simulation; sys.exit('torch' in sys.modules or 'scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("setting", [{"tilt": 80}, {"altitude": 0}, {"frames": 0}, {"fps": 0}])
def test_a_flight_that_cannot_be_drawn_is_refused(setting):
    with pytest.raises(ConfigError, match=next(iter(setting))):
        Flight(**setting)
