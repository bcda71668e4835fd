"""The map of objects, fed with boxes worked out on paper: a camera 50 m up looks down, and a pixel is 10 cm."""

from dataclasses import replace

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pymap3d
import pytest

from vrf_perception import Detections, Tracker
from vrf_perception.errors import DataError
from vrf_perception.geo import Anchor, Camera, CannotLocate, Ground, Locator, ObjectMap, Pose, Viewpoint, camera_pose
from vrf_perception.geo.objects.geojson import read_geojson, write_geojson
from vrf_perception.geo.objects.listing import radius_95
from vrf_perception.simulation import Flight

NAMES = ("car", "van", "pedestrian")
CAR, VAN, PERSON = range(3)
CAMERA = Camera(np.array([[500, 0, 299.5], [0, 500, 199.5], [0, 0, 1]]), 600, 400)
ERRORS = np.diag([0.5, 0.5, 0.5, *np.radians([1, 1, 2])]) ** 2
HOME = (47.0, 8.0, 400.0)
ROW = [(2.5 * bay, 0) for bay in range(8)]
WHITE, BLACK, RED, BLUE, GREY = (230, 230, 230), (30, 30, 30), (40, 40, 190), (170, 90, 40), (140, 140, 140)


class Drone:
    """Flies north-up. `world` is the estimator's frame: a transform of the truth that a test may change."""

    def __init__(self, objects=None, camera=0, photos=False, fix=False):
        self.map, self.camera, self.photos, self.fix = ObjectMap() if objects is None else objects, camera, photos, fix
        self.locator, self.stamp, self.world, self.frame = Locator(NAMES), 0.0, Pose(), "map"
        self._tracks, self._count = {}, 0

    def see(self, east, things, north=0.0, error=(0, 0), score=0.8, paints=None, exposure=1.0):
        """`things` are east, north, and optionally a class and a length. One that left the view gets a new track.

        With `paints`, one for each thing, the map also gets a picture.
        """
        rows = np.array([(*thing, *(CAR, 4.0)[len(thing) - 2 :]) for thing in things]).reshape(-1, 4)
        middles = (rows[:, :2] - (east, north)) * (10, -10) * 50 / 49.25 + (300, 200)
        shown = np.flatnonzero((np.abs(middles - (300, 200)) < (285, 175)).all(1))
        half = rows[shown, 3:] * (2.2, 5)
        self._count += len(things)
        self._tracks = {index: self._tracks.get(index, self._count + index) for index in shown.tolist()}
        boxes = np.hstack([middles[shown] - half, middles[shown] + half])
        ids = None if self.photos else list(self._tracks.values())
        found = Detections(boxes, np.eye(3)[rows[shown, 2].astype(int)] * score, ids)
        body = self.world @ Pose.from_angles((east + error[0], north + error[1], 50), yaw=90)
        pose = replace(camera_pose(body, Pose.from_angles((0, 0, 0), pitch=90)), covariance=ERRORS)
        anchor = Anchor(body.position, *pymap3d.enu2geodetic(east + error[0], north + error[1], 50, *HOME))
        viewpoint = Viewpoint(CAMERA, pose, Ground(0, 0.5), anchor if self.fix else None, self.frame)
        self.stamp += 7 if self.photos else 0.2
        targets = self.locator.locate(found, self.stamp, *viewpoint[:4])
        bgr = None if paints is None else np.full((400, 600, 3), 110 * exposure, np.uint8)
        for index, (left, top, right, bottom) in zip(shown, boxes.astype(int).clip(0), strict=True):
            if bgr is not None:
                bgr[top:bottom, left:right] = np.multiply(paints[index], exposure).clip(0, 255)
        return self.map.update(targets, NAMES, self.stamp, viewpoint, self.camera, bgr)

    def fly(self, start, end, things, **options):
        for east in np.linspace(start, end, 1 + round(abs(end - start) / (15 if self.photos else 2))):
            self.see(east, things, **options)
        return self.map.objects(0.2)


def places(objects):
    return objects.positions[np.argsort(objects.positions[:, 0]), :2]


@pytest.mark.parametrize("photos", [False, True])
@pytest.mark.parametrize("error", [(5, 0), (-5, 0), (2.5, 0), (3, -4)])
def test_a_row_of_cars_passed_twice_with_poses_two_bays_apart_is_counted_once(photos, error):
    drone = Drone(photos=photos)
    first = drone.fly(-45, 60, ROW)
    both = drone.fly(60, -45, ROW, error=error)
    assert sorted(both.ids) == sorted(first.ids) and len(both) == len(ROW)
    assert (both.sightings > 1.3 * first.sightings.min()).all()
    assert places(both) == pytest.approx(np.add(ROW, np.divide(error, 2)), abs=0.9)
    assert (both.radii > np.hypot(*error) / 2).all()


@hypothesis.settings(max_examples=15)
@hypothesis.given(st.integers(0, 1000))
def test_photos_of_a_car_park_each_with_its_own_error_count_every_car_once(seed):
    random, drone = np.random.default_rng(seed), Drone(photos=True)
    cars = [(2.5 * bay, north) for bay in range(24) for north in (-9, -3, 7) if random.random() < 0.6]
    for east in (*range(0, 61, 15), *range(60, -1, -15)):
        drone.see(east, cars, error=random.normal(0, 1.5, 2))
    assert len(drone.map.objects()) == len(cars)


@pytest.mark.parametrize(("photos", "exposure"), [(True, 1), (True, 0.6), (False, 1.4)])
@pytest.mark.parametrize("error", [2.5, -5])
def test_colours_tell_the_bays_of_a_full_car_park_whose_edges_are_out_of_view(photos, exposure, error):
    cars, drone = [(2.5 * bay, north) for bay in range(-30, 31) for north in (-6, 6)], Drone(photos=photos)
    paints = np.random.default_rng(0).choice([WHITE, WHITE, BLACK, RED, BLUE, GREY], len(cars))
    first = drone.see(0, cars, paints=paints)
    drone.stamp += 60
    drone.see(500, [])
    for _ in range(1 if photos else 3):
        drone.see(10, cars, error=(error, 0), paints=paints, exposure=exposure)
    assert len(drone.map.objects(0.2)) == len(first) + 2 * 4  # ten metres farther on are four new bays of each row


@pytest.mark.parametrize("photos", [False, True])
@pytest.mark.parametrize(("paint", "exposure"), [(BLACK, 1), (RED, 0.6), (WHITE, 0.5), (WHITE, 1.5)])
def test_a_car_of_another_colour_replaces_the_one_in_its_bay_but_another_exposure_does_not(photos, paint, exposure):
    drone, paints = Drone(photos=photos), [WHITE, RED, BLUE, WHITE, GREY, BLACK, RED, WHITE]
    before = drone.fly(-45, 60, ROW, paints=paints)
    drone.stamp, paints[3] = drone.stamp + 600, paint
    drone.fly(60, 0, ROW, error=(2, 0), paints=paints, exposure=exposure)
    for after in drone.map.objects(0.2), drone.map.close_tracks() or drone.map.objects(0.2):
        ids = [each.ids[np.argsort(each.positions[:, 0])] for each in (before, after)]
        assert np.flatnonzero(ids[0] != ids[1]).tolist() == ([] if paint == WHITE else [3])


def test_a_tree_that_hides_a_car_for_a_moment_and_a_thermal_camera_replace_nothing():
    drone = Drone(photos=True)
    for paint in WHITE, WHITE, (40, 110, 50):
        drone.see(8, ROW, paints=[paint, *[RED] * 7])
    thermal = Drone(drone.map, camera=1, photos=True)
    thermal.stamp = 600
    thermal.see(8, ROW, paints=[WHITE] * 8)
    assert drone.map.objects().sightings.tolist() == [4] * 8


def test_a_car_that_was_first_taken_for_its_neighbour_neither_hides_nor_replaces_it():
    drone, cars, gone = Drone(), [(0, 0), (2.5, 0)], (900, 0)
    for things in [[cars[0], gone]] * 3 + [[gone, cars[1]]] * 2 + [cars] * 100:
        drone.see(0, things, paints=[WHITE, RED])
    for found in drone.map.objects(0.2), drone.map.close_tracks() or drone.map.objects(0.2):
        assert places(found) == pytest.approx(np.array(cars), abs=0.2)


def test_only_what_was_watched_for_a_second_is_said_to_stand():
    drone, counts = Drone(), []
    for step in range(10):
        drone.see(8, [*ROW, *[(0.24 * step, 8, PERSON, 1)] * (step < 4)])
        found = drone.map.objects()
        counts.append(found.standing.sum())
    assert counts[:5] == [0] * 5 and counts[6:] == [8] * 4 and not found.moving.any()
    assert found.classes[found.standing.argmin()] == "pedestrian"


def test_in_photos_only_what_is_found_again_and_not_missed_since_is_said_to_stand():
    drone, leaves = Drone(photos=True), (0, -10)
    drone.see(8, [*ROW, leaves, (-10, 10)])
    assert not drone.map.objects().standing.any()
    drone.see(8, [*ROW, leaves, (10, 10)])
    assert drone.map.objects().standing.sum() == 9
    drone.see(8, [*ROW, (30, 10)], error=(2, 1))
    found = drone.map.objects()
    assert len(found) == 12 and places(found[found.standing]) == pytest.approx(np.array(ROW), abs=1)


def test_a_walker_whom_two_photos_show_a_pose_error_apart_is_not_said_to_stand():
    drone = Drone(photos=True)
    for east in (0, 6):
        drone.see(0, [(east, 0, PERSON, 1)])
    assert not drone.map.objects().standing.any()


@pytest.mark.parametrize(
    ("hidden", "lane", "paint", "count"),
    [
        *((range(*steps), 5, RED, 1) for steps in ((10, 13), (10, 25), (1, 9), (22, 34))),
        (range(10, 20), 9, RED, 2),
        (range(10, 20), 5, WHITE, 2),
    ],
)
def test_a_car_that_comes_out_from_under_trees_keeps_its_path_unless_it_is_another(hidden, lane, paint, count):
    drone = Drone()
    for step in range(35):
        car = (-16 + 1.4 * step, 5 if step < hidden[0] else lane)
        drone.see(8, [*ROW, *[car] * (step not in hidden)], paints=[GREY] * 8 + [RED if step < hidden[0] else paint])
    drone.map.close_tracks()
    found = drone.map.objects()
    assert len(found) == 8 + count and len(found.paths) == found.moving.sum() == count
    assert found.paths[9][0, 1] == pytest.approx(-16, abs=1) and found.positions[:, 0].max() == pytest.approx(
        31.6, 0.03
    )


def test_two_cameras_share_a_moving_car():
    left = Drone()
    right = Drone(left.map, camera=1)
    for step in range(20):
        things = [*ROW, (-12 + 1.6 * step, 5)]
        left.see(8, things), right.see(10, things, error=(0, 0.5))
    for found in left.map.objects(), left.map.close_tracks() or left.map.objects():
        assert len(found) == 9 and found.sightings[found.moving].tolist() == [40]


def test_what_was_seen_before_the_ground_was_found_is_neither_doubled_nor_set_moving():
    """The street is 25 m below take-off. Two cars leave the view before that is known, and the others just after."""
    cars = np.array([(-30, -22), (35, -20), (-25, 8), (0, 12), (20, -5), (32, 15)])
    objects, locator = ObjectMap(), Locator(NAMES)
    pose = camera_pose(Pose.from_angles((0, 0, 50), yaw=90), Pose.from_angles((0, 0, 0), pitch=90))
    for step in (*range(10), *range(100, 110)):
        shown = np.arange(2 * (3 <= step < 100), 6)
        middles = cars[shown] * (500, -500) / 74.25 + (300, 200)
        boxes = Detections(np.tile(middles, 2) + np.array([-6, -14, 6, 14]), [[0.8, 0, 0]] * len(shown), shown)
        viewpoint = Viewpoint(CAMERA, replace(pose, covariance=ERRORS), Ground(0, 15) if step < 3 else Ground(-25, 0.5))
        if step == 100:
            objects.close_tracks()
        objects.update(locator.locate(boxes, step / 5, *viewpoint[:4]), NAMES, step / 5, viewpoint)
        assert not objects.objects().moving.any()
    assert places(objects.objects()) == pytest.approx(cars[np.argsort(cars[:, 0])], abs=1)


def test_a_frame_that_spans_two_passes_aligns_with_each():
    north, south = [(x, 28) for x, _ in ROW[:5]], [(x, 0) for x, _ in ROW]
    drone = Drone(photos=True)
    drone.see(8, north + south, north=-5, error=(2.5, 0))
    drone.see(8, north + south, north=33, error=(-2.5, 0))
    drone.see(8, north + south, north=14)
    assert drone.map.objects().sightings.tolist() == [2] * 13


def test_a_car_may_be_called_a_van_but_not_a_person_and_a_bus_is_not_a_car():
    drone = Drone(photos=True)
    drone.see(0, [(0, 0, CAR, 4), (20, 0, CAR, 2.5)])
    drone.see(0, [(0, 0, VAN, 4), (0, 0, PERSON, 1), (20, 0, VAN, 8.5)], score=0.9)
    found = drone.map.objects()
    assert sorted(zip(found.classes, found.sightings, strict=True)) == [
        ("car", 1),
        ("pedestrian", 1),
        ("van", 1),
        ("van", 2),
    ]


@pytest.mark.parametrize("turn", range(4))
def test_what_other_photos_should_have_shown_loses_score_but_a_person_stays_listed(turn):
    drone, car = Drone(photos=True), (0, 0)
    for index in range(4):
        drone.see(index, [car, *[(15, 5), (-15, 5, PERSON, 1)] * (index == turn)], score=0.6)
    drone.see(500, [(500, 0)], score=0.6)
    drone.map.close_tracks()
    found = drone.map.objects()
    assert found.positions[:, 0].round().tolist() == [0, 500, -15, 15]
    assert found.scores[0] > 0.7 and found.scores[1] == pytest.approx(0.6) and found.scores[2] > 0.2 > found.scores[3]


def test_an_impossible_size_loses_score():
    drone = Drone(photos=True)
    drone.see(0, [(0, 0, CAR, 4), (10, 0, CAR, 1), (20, 0, PERSON, 5)])
    assert drone.map.objects().scores == pytest.approx([0.8, 0.03, 0.03], abs=0.02)


@pytest.mark.parametrize(("kind", "speed"), [((CAR, 4), 8), ((PERSON, 1), 1.2)])
def test_a_moving_object_is_one_path_and_takes_no_parked_car_with_it(kind, speed):
    drone = Drone()
    for step in range(round(200 / speed)):
        drone.see(8, [*ROW, (-12 + 0.2 * speed * step, 5, *kind)])
    found = drone.map.objects()
    (mover,) = found.ids[found.moving]
    assert len(found) == 9 and list(found.paths) == [mover]
    assert found.paths[mover][[0, -1], 1] == pytest.approx([-12, 27], abs=2.5)
    for _ in range(25):
        drone.see(8, [*ROW, (-12 + 0.2 * speed * step, 5, *kind)])
    assert not drone.map.objects().moving.any()
    assert len(drone.fly(8, 80, [])) == len(drone.map.objects(0.2))


def test_at_the_frames_edge_a_passing_car_is_told_from_a_parked_one_that_comes_into_view():
    objects, locator = ObjectMap(), Locator(NAMES)
    for step in range(6):  # north at 10 m/s. The driver keeps pace, half in view.
        parked = [[x, 100 + 10 * step, x + 20, 140 + 10 * step] for x in (100, 200, 300)]
        boxes = np.array([*parked, [400, -36 + 10 * step, 420, 4 + 10 * step], [0, 200, 12, 240]]).clip(0)
        pose = camera_pose(Pose.from_angles((0, step, 50), yaw=90), Pose.from_angles((0, 0, 0), pitch=90))
        viewpoint = Viewpoint(CAMERA, replace(pose, covariance=ERRORS), Ground(0, 15))
        targets = locator.locate(Detections(boxes, [[0.9, 0, 0]] * 5, range(5)), step / 10, *viewpoint[:4])
        objects.update(targets, NAMES, step / 10, viewpoint)
    found = objects.objects()
    assert len(found) == 5 and found.ids[found.moving].tolist() == [5]


def test_two_cameras_that_see_the_same_cars_share_them():
    left = Drone()
    right = Drone(left.map, camera=1)
    for east in range(-40, 60, 2):
        left.see(east, ROW), right.see(east + 10, ROW, error=(0, 1))
        assert len(left.map.objects()) <= len(ROW)
    assert len(left.map.objects()) == len(ROW)


@pytest.mark.parametrize("in_view", [False, True])
@pytest.mark.parametrize(
    ("fix", "yaw", "name"), [(False, 0, "map"), (False, 20, "odom"), (True, 0, "map"), (True, 0, "odom")]
)
def test_a_reset_of_the_estimator_neither_duplicates_nor_misplaces(fix, yaw, name, in_view):
    drone, at = Drone(fix=fix), 10 if in_view else 60
    drone.fly(-40, at, ROW)
    drone.world, drone.frame = replace(Pose.from_angles((20, -300, 0), yaw=yaw), resets=1), name
    drone.fly(at + 2, 80, ROW)
    found = drone.fly(78, -40, ROW)
    expected = np.array(ROW) @ drone.world.rotation[:2, :2].T + drone.world.position[:2]
    assert places(found) == pytest.approx(expected, abs=0.3) and not found.paths
    if fix:
        assert sorted(pymap3d.geodetic2enu(*found.geodetic.T, *HOME)[0]) == pytest.approx(np.array(ROW)[:, 0], abs=0.3)


@pytest.mark.parametrize("fix", [False, True])
def test_a_new_world_frame_after_a_pause_needs_a_fix(fix):
    drone = Drone(fix=fix)
    drone.see(0, ROW)
    drone.stamp, drone.frame, drone.world, drone.fix = 60, "odom", Pose(np.array([500.0, 0, 0])), False
    if fix:
        with pytest.raises(CannotLocate, match="wait for a fix"):
            drone.see(0, ROW)
    drone.fix = fix
    drone.see(0, ROW)
    assert places(drone.map.objects()) == pytest.approx(np.add(ROW, (500, 0)), abs=0.1)
    assert drone.map.forgotten == (0 if fix else len(ROW))


def test_the_limit_forgets_the_weakest_and_a_path_is_bounded():
    drone = Drone(ObjectMap(limit=40), photos=True)
    for index in range(30):
        drone.see(100 * index, np.add(ROW, (100 * index, 0)), score=0.9 if index == 0 else 0.5)
        assert len(drone.map) <= 40
    assert drone.map.objects().ids[:8].tolist() == [*range(1, 9)] and drone.map.forgotten >= 200
    drone = Drone()
    for east in range(0, 600, 3):
        drone.see(east, [(east, 0)])
    (path,) = drone.map.objects().paths.values()
    assert 30 < len(path) <= 64 and path[0, 1] < 5 and path[-1, 1] > 590


def test_a_saved_list_is_continued_in_another_world_frame(tmp_path):
    before, file = Drone(fix=True), tmp_path / "objects.geojson"
    for step in range(20):
        before.see(8, [*ROW, (-12 + 1.6 * step, 8)])
    write_geojson(file, before.map.objects())
    after, saved = Drone(ObjectMap(id_offset=1000)), file.read_text()
    after.map.restore(read_geojson(file))
    after.world = Pose(np.array([-70.0, 30, 0]))
    after.see(200, [])
    write_geojson(file, after.map.objects())
    assert file.read_text() == saved
    after.fix = True
    found = after.fly(60, -40, ROW, error=(3, 0))
    assert sorted(found.ids) == [*range(1, 10)] and list(found.paths) == [9]
    assert places(found[~found.moving]) == pytest.approx(np.add(ROW, (-70 + 1.5, 30)), abs=1.5)


def test_a_list_that_does_not_say_what_stands_is_read(tmp_path):
    write_geojson(file := tmp_path / "objects.geojson", Drone(fix=True).fly(0, 20, ROW))
    assert read_geojson(file).standing.all()
    file.write_text(file.read_text().replace('"standing": true, ', ""))
    assert read_geojson(file).standing.tolist() == [False] * 8


@pytest.mark.parametrize(
    "text",
    ["", "[]", '{"version": 2, "features": []}', '{"features": [{"geometry": null, "properties": {"name": "field"}}]}'],
)
def test_another_programs_file_is_refused(tmp_path, text):
    (tmp_path / "a.geojson").write_text(text)
    with pytest.raises(DataError, match="not a list of objects"):
        read_geojson(tmp_path / "a.geojson")


@pytest.mark.parametrize("minor", [0.0, 0.3, 0.7, 1.0])
def test_the_radius_holds_95_percent(minor):
    errors = np.random.default_rng(0).normal(0, (1, minor), (100_000, 2)) @ [[0.6, 0.8], [-0.8, 0.6]]
    radius = radius_95(np.cov(errors.T)[(0, 0, 1), (0, 1, 1)])
    assert np.mean(np.linalg.norm(errors, axis=1) < radius) == pytest.approx(0.95, abs=0.004)


def test_the_rendered_flight_out_and_back_counts_its_parked_cars():
    flight, tracker, locator, objects, parked = (
        Flight(300, out_and_back=True),
        Tracker(),
        Locator(["car"]),
        ObjectMap(),
        set(),
    )
    camera = Camera(flight.camera_matrix, flight.width, flight.height)
    for frame in flight:
        drift = np.clip((frame.stamp - 10) / 10, 0, 1) * np.array([4, 3, 0])
        matrix, boxes = frame.world_from_camera, Detections(frame.truth.xyxy, 0.8 * frame.truth.scores)
        viewpoint = Viewpoint(camera, Pose(matrix[:3, 3] + drift, matrix[:3, :3], ERRORS), Ground(0, 0.5))
        targets = locator.locate(tracker.update(boxes, frame.stamp, size=(1280, 720)), frame.stamp, *viewpoint[:4])
        objects.update(targets, ["car"], frame.stamp, viewpoint)
        parked |= set(frame.truth.track_id[~frame.velocities.any(1)])
    found = objects.objects(0.2)
    assert np.count_nonzero(~found.moving) == pytest.approx(len(parked), rel=0.03)
    assert 0.9 * len(parked) < found.standing.sum() <= len(parked)
