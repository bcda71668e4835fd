"""The ground measured in rendered flights that took off 20 m above the street. Boxes are the true ones, with noise."""

import contextlib
import functools
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from vrf_perception import Detections, Settings
from vrf_perception.geo import Camera, CannotLocate, Ground, Locator, Pose
from vrf_perception.geo.ground import Hits
from vrf_perception.simulation import Flight
from vrf_perception.simulation.render import render
from vrf_perception.simulation.scoring import ELLIPSE_95
from vrf_perception.simulation.traffic import Traffic

STREET = -20.0
UNKNOWN = Ground.from_settings(Settings())
POSE_STDS = np.array([0.5, 0.5, 0.5, *np.radians([0.5, 0.5, 1])])
LENS = Flight(width=640, height=360).camera_matrix
CAMERA = Camera(LENS, 640, 360)
DOWN = np.array([[0.0, -1, 0], [-1, 0, 0], [0, 0, -1]])  # the optical frame, with east at the top of the picture
NO_CARS = Traffic(0).at(0)[np.zeros(0, int)]
NO_BOXES = Detections(np.zeros((0, 4)), np.zeros((0, 1)), np.zeros(0, int))


@functools.cache
def frames(**options):
    return list(Flight(**{"frames": 35, "fps": 5, "width": 640, "height": 360, "ground_height": STREET} | options))


def shaken(pose, random):
    error = random.normal(0, POSE_STDS)
    return replace(
        pose, position=pose.position + error[:3], rotation=Rotation.from_rotvec(error[3:]).as_matrix() @ pose.rotation
    )


class Outcome(NamedTuple):
    """One entry for each sighting, and the ground that the last frame reported."""

    stamps: np.ndarray
    errors: np.ndarray
    inside: np.ndarray
    parked_speeds: np.ndarray  # NaN for a moving car
    ground: Ground

    @property
    def late_error(self):
        return np.median(self.errors[self.stamps >= 4])


def fly(flight, noisy=False, ground=UNKNOWN):
    random, locator, columns = np.random.default_rng(0), Locator(["car"]), []
    for frame in flight:
        truth, place = frame.truth, frame.world_from_camera
        boxes = Detections(truth.xyxy + random.normal(0, 0.25, truth.xyxy.shape), truth.scores, truth.track_id)
        pose = Pose(place[:3, 3], place[:3, :3], np.diag(POSE_STDS**2))
        pose = shaken(pose, random) if noisy else pose
        targets = locator.locate(boxes, frame.stamp, CAMERA, pose, ground, bgr=frame.bgr)
        errors = (targets.positions - frame.positions)[:, :2, None]
        squared = (errors * np.linalg.solve(targets.position_covariances[:, :2, :2], errors)).sum((1, 2))
        speeds = np.where(frame.velocities.any(1), np.nan, np.linalg.norm(targets.velocities, axis=1))
        columns.append(
            (np.full(len(boxes), frame.stamp), np.linalg.norm(errors, axis=(1, 2)), squared < ELLIPSE_95, speeds)
        )
    return Outcome(*map(np.concatenate, zip(*columns, strict=True)), targets.ground)


@pytest.mark.parametrize("options", [{}, {"slope": (0.08, -0.06)}, {"slope": (-0.1, 0), "tilt": 45}], ids=str)
def test_a_lower_or_sloping_street_is_found_and_the_ellipse_holds_from_the_first_frame(options):
    outcome = fly(frames(**options))
    assert np.median(outcome.errors[outcome.stamps == 0]) > 5 and outcome.late_error < 0.6
    assert outcome.inside.mean() > 0.95 and outcome.inside[outcome.stamps == 0].mean() > 0.85
    assert outcome.ground.source == "measured" and outcome.ground.std < 3


def test_noisy_poses_do_not_fool_it():
    outcome = fly(frames(slope=(0.08, -0.06)), noisy=True)
    assert outcome.late_error < 1.5 and outcome.inside.mean() > 0.85


def test_the_estimate_s_jump_of_20_m_sets_no_parked_car_moving():
    outcome = fly(frames())
    assert np.nanmax(outcome.parked_speeds) < 1.5  # they seem to move at 2 m/s until the ground is known
    assert np.nanpercentile(outcome.parked_speeds[outcome.stamps >= 2], 95) < 0.3


def test_level_ground_at_take_off_is_as_good_as_if_it_were_given():
    measured, given = (fly(frames(ground_height=0, tilt=45), ground=each) for each in (UNKNOWN, Ground(0, 0.5)))
    assert np.median(measured.errors) < 1.05 * np.median(given.errors)
    assert np.nanmedian(measured.parked_speeds) < np.nanmedian(given.parked_speeds) + 0.01


def test_a_given_ground_is_never_second_guessed():
    assert fly(frames()[:12], ground=Ground(0, 0.5)).ground == Ground(0, 0.5)


class LevelTerrain(NamedTuple):
    height: float
    std: float

    def cast(self, rays):
        count = len(rays.lifts)
        return Hits(np.full(count, self.height), np.full(count, self.std), np.zeros((count, 2)))


@pytest.mark.parametrize(
    ("height", "std", "source"), [(-19.5, 1.0, "terrain"), (0.0, 1.0, "measured"), (-10.0, 30.0, "measured")]
)
def test_it_overrules_only_a_terrain_that_is_wrong_or_vague(height, std, source):
    ground = fly(frames(), ground=replace(UNKNOWN, height=height, terrain=LevelTerrain(height, std))).ground
    assert (ground.source, ground.height) == (source, pytest.approx(STREET, abs=1))


def test_a_plane_above_the_terrain_may_be_treetops_and_only_casts_doubt():
    ground = fly(frames(), ground=replace(UNKNOWN, height=-40, terrain=LevelTerrain(-40.0, 1.0))).ground
    assert (ground.source, ground.height, ground.std) == ("terrain", -40, pytest.approx(10, abs=1))


def layer(east, height, up=40.0):
    """The empty town at that height, seen straight down from (east, 0, up)."""
    camera_from_town = np.column_stack([DOWN.T, DOWN.T @ (-east, 0, height - up)])
    return render(LENS @ camera_from_town, 640, 360, NO_CARS)


def strips(lower, upper, *columns):
    """Strips of `upper` along the direction of flight, between those columns."""
    for left, right in columns:
        lower[:, left:right] = upper[:, left:right]
    return lower


def pose_at(east, up=40.0, **fields):
    return Pose(np.array([east, 0, up]), DOWN, np.diag(POSE_STDS**2), **fields)


def straight(picture, boxes=NO_BOXES, pose=pose_at, locator=None, easts=range(0, 40, 2), **options):
    """The targets after a flight eastwards at 6 m/s. `picture` and `pose` are functions of the distance."""
    locator = locator or Locator(["car"])
    for east in easts:
        targets = locator.locate(boxes, east / 6, CAMERA, pose(east), UNKNOWN, bgr=picture(east), **options)
    return targets


def street(east):
    return layer(east, STREET)


def cars_at(*columns):
    xyxy = [[column - 6, row - 12, column + 6, row + 12] for column in columns for row in (100, 180, 260)]
    return Detections(xyxy, np.ones((len(xyxy), 1)), np.arange(len(xyxy)))


@pytest.mark.parametrize("roofs", [4, 15])
def test_roofs_over_most_of_the_picture_are_not_the_ground(roofs):
    def picture(east):
        return strips(street(east), layer(east, STREET + roofs), (0, 220), (420, 640))

    assert straight(picture, cars_at(320)).positions[:, 2] == pytest.approx(STREET, abs=1)


@pytest.mark.parametrize("edge", [250, 400])
def test_a_valley_beside_the_road_is_not_the_ground(edge):
    targets = straight(lambda east: strips(street(east), layer(east, STREET - 30), (edge, 640)), cars_at(120))
    assert targets.positions[:, 2] == pytest.approx(STREET, abs=1)


def test_the_ground_follows_the_objects_from_one_level_to_another():
    def picture(east):
        return strips(street(east), layer(east, STREET - 10), (320, 640))

    locator = Locator(["car"])
    straight(picture, cars_at(120), locator=locator, easts=range(0, 16, 2))
    targets = straight(picture, cars_at(520), locator=locator, easts=range(16, 36, 2))
    assert targets.positions[:, 2] == pytest.approx(STREET - 10, abs=1.5)


def test_a_car_on_a_bridge_is_as_unsure_as_the_bridge_is_high():
    targets = straight(lambda east: strips(street(east), layer(east, STREET + 12), (260, 380)), cars_at(100, 320))
    assert np.sqrt(targets.position_covariances[:, 2, 2]).round().clip(3, 10).tolist() == [3, 3, 3, 10, 10, 10]


@pytest.mark.parametrize("share_of_speed", [-1, 0.3, 0.6, 1])
@pytest.mark.parametrize("detected", [False, True])
def test_traffic_along_the_flight_is_not_taken_for_parallax(share_of_speed, detected):
    left, right = (100, 540) if detected else (280, 360)  # most of the picture, or a road of vehicles that were missed
    xyxy = [[x, y, x + 40, y + 40] for x in range(left, right, 40) for y in range(0, 360, 40)]
    boxes = Detections(xyxy, np.ones((len(xyxy), 1)), np.arange(len(xyxy)))

    def picture(east):
        return strips(street(east), layer(east * (1 - share_of_speed), STREET), (left, right))

    ground = straight(picture, boxes if detected else cars_at(100)).ground
    assert (ground.source, ground.height) == ("measured", pytest.approx(STREET, abs=1))


def test_what_is_fixed_to_the_camera_is_not_far_ground():
    ground = straight(lambda east: strips(street(east), street(0), (0, 130), (510, 640))).ground
    assert (ground.source, ground.height) == ("measured", pytest.approx(STREET, abs=1))


@pytest.mark.parametrize("seed", range(6))
def test_poses_and_pictures_that_have_nothing_in_common_give_finite_targets(seed):
    random, locator = np.random.default_rng(seed), Locator(["car"])
    for index, frame in enumerate(frames()[::3]):
        turn = Rotation.from_rotvec(random.normal(0, random.choice([0, 0.05, 1]), 3)).as_matrix()
        covariance = np.diag(POSE_STDS**2 * random.choice([0, 1, 1e8], 6) ** (1, 1, 1, 0, 0, 0.5))
        pose = Pose(np.array([index * 10.0 ** (seed % 3), 0, 900 if seed > 2 else 40]), turn @ DOWN, covariance)
        with contextlib.suppress(CannotLocate):
            targets = locator.locate(frame.truth, frame.stamp, CAMERA, pose, UNKNOWN, bgr=frame.bgr)
            assert np.isfinite(targets.position_covariances).all() and np.isfinite(targets.velocities).all()


@pytest.mark.parametrize("drift", [0, 1])
def test_a_hover_stays_unsure_though_its_poses_shake_or_drift(drift):
    random, still = np.random.default_rng(0), street(0)
    targets = straight(lambda _: still, pose=lambda east: shaken(pose_at(drift * east / 6), random), easts=range(120))
    assert targets.ground == UNKNOWN


def test_blank_pictures_noise_doubtful_stamps_and_photos_measure_nothing():
    random, easts = np.random.default_rng(0), range(0, 16, 4)
    assert straight(lambda _: np.zeros((360, 640, 3), np.uint8), easts=easts).ground == UNKNOWN
    assert straight(lambda _: random.integers(0, 255, (360, 640, 3), np.uint8), easts=easts).ground == UNKNOWN
    assert straight(street, easts=easts, on_time=False).ground == UNKNOWN
    assert straight(street, Detections.empty(1), easts=easts).ground == UNKNOWN


def test_a_reset_keeps_the_distance_to_the_ground_and_doubts_it_until_it_is_measured_again():
    def after_reset(east):
        return pose_at(east + 3, 46, resets=1)

    locator = Locator(["car"])
    straight(street, locator=locator, easts=range(0, 20, 2))
    ground = straight(street, pose=after_reset, locator=locator, easts=[20]).ground
    assert ground.height == pytest.approx(STREET + 6, abs=1) and ground.std >= 15
    ground = straight(street, pose=after_reset, locator=locator, easts=range(22, 50, 2)).ground
    assert ground.height == pytest.approx(STREET + 6, abs=1) and ground.std < 3


def test_doubt_returns_over_ground_without_features():
    locator, water = Locator(["car"]), np.zeros((360, 640, 3), np.uint8)
    straight(street, locator=locator)
    ground = straight(lambda _: water, locator=locator, easts=range(40, 400, 40)).ground
    assert (ground.source, ground.height, ground.std) == ("assumed", pytest.approx(STREET, abs=1), 15)


def test_a_hilltop_is_forgotten_when_the_drone_sinks_below_it():
    locator, water = Locator(["car"]), np.zeros((360, 640, 3), np.uint8)
    straight(lambda east: layer(east, 30, 90), pose=lambda east: pose_at(east, 90), locator=locator)
    assert (
        straight(lambda _: water, pose=lambda east: pose_at(east, 25), locator=locator, easts=[400]).ground == UNKNOWN
    )


@pytest.mark.parametrize(("up", "height"), [(8, -100), (100, 80), (-10, -50)])
def test_ground_far_from_the_height_of_take_off_is_found_even_from_below_that_height(up, height):
    locator, ground = Locator(["car"]), None
    for east in np.arange(0, 50, 1.5):
        try:
            pose, bgr = pose_at(east, up), layer(east, height, up)
            ground = locator.locate(NO_BOXES, east / 6, CAMERA, pose, UNKNOWN, bgr=bgr).ground
        except CannotLocate:
            assert up < 0 and east < 10
    assert (ground.source, ground.height) == ("measured", pytest.approx(height, abs=0.02 * (up - height)))
