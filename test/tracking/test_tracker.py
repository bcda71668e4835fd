import cv2
import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest

from vrf_perception import Detections, Tracker
from vrf_perception.detections import box_iou
from vrf_perception.errors import ConfigError, DataError
from vrf_perception.simulation import Flight
from vrf_perception.tracking.tracker import MAX_TRACKS


def boxes(centres, size=20.0, scores=0.8):
    """Square boxes around complex centres."""
    centres = np.atleast_1d(np.asarray(centres, complex))
    middle, half = np.column_stack([centres.real, centres.imag]), np.reshape(size, (-1, 1)) / 2
    scores = np.atleast_2d(scores)
    return Detections(
        np.hstack([middle - half, middle + half]), np.broadcast_to(scores, (len(middle), scores.shape[1]))
    )


def scatter(count, seed=0):
    random = np.random.default_rng(seed)
    return random.uniform(100, 1800, count) + 1j * random.uniform(100, 1000, count)


def ids_over(frames, fps=30, tracker=None):
    tracker = Tracker() if tracker is None else tracker
    return [tracker.update(found, index / fps).track_id.tolist() for index, found in enumerate(frames)]


def test_confident_boxes_come_back_at_once_and_in_order_with_ids():
    tracker, found = Tracker(), boxes(scatter(5))
    first = tracker.update(found, 1.7e9)
    second = tracker.update(found[::-1], 1.7e9 + 0.03)
    assert np.array_equal(first.xyxy, found.xyxy)
    assert first.track_id.tolist() == [1, 2, 3, 4, 5]
    assert second.track_id.tolist() == [5, 4, 3, 2, 1]
    assert second[1:3].detected.tolist() == [True, True]


@pytest.mark.parametrize("count", [1, 3, 40, 300])
def test_a_pan_of_three_box_widths_a_frame_keeps_identities(count):
    ids = ids_over(boxes(scatter(count) + 18 * frame, size=6) for frame in range(12))
    assert ids[-1] == ids[0]


def test_tiny_objects_that_outrun_their_boxes_in_all_directions_keep_identities():
    places, steps = scatter(12, seed=1), 9 * np.exp(2j * np.pi * np.arange(12) / 12)
    ids = ids_over(boxes(places + steps * frame, size=6) for frame in range(12))
    assert ids[-1] == ids[0]


@pytest.mark.parametrize(("shift", "turn", "zoom"), [(250 - 120j, 0, 1), (0, 10, 1), (60j, -6, 1.08)])
def test_a_sudden_camera_move_keeps_identities(shift, turn, zoom):
    places, sizes = scatter(40), np.random.default_rng(1).uniform(12, 40, 40)
    moved = (places - 950 - 550j) * zoom * np.exp(1j * np.radians(turn)) + 950 + 550j + shift
    ids = ids_over([boxes(places, sizes)] * 5 + [boxes(moved, sizes * zoom)] * 3, fps=10)
    assert ids[-1] == ids[0]


def test_objects_that_cross_during_dropped_frames_keep_their_own_identities():
    tracker = Tracker()
    for stamp in (0, 0.1, 0.2, 0.3, 0.4, 0.5, 1.5):
        tracks = tracker.update(boxes([*scatter(10), 460 + 50j + 40 * stamp, 540 + 54j - 40 * stamp]), stamp)
    assert tracks.track_id.tolist() == list(range(1, 13))


def test_a_hidden_object_is_carried_along_by_the_camera_and_found_again():
    frames = [boxes((scatter(20) + 5 * frame)[10 < frame < 70 :]) for frame in range(75)]
    ids = ids_over(frames)
    assert 1 not in ids[40]
    assert ids[-1] == ids[0]


@pytest.mark.parametrize(("gap", "same"), [(0.9, True), (1.1, False)])
def test_lifetimes_are_seconds_not_frames(gap, same):
    tracker = Tracker(lost_track_seconds=1)
    for stamp in (0, 0.01, 0.02, 0.02 + gap):
        tracks = tracker.update(boxes(300 + 300j), stamp)
    assert (tracks.track_id[0] == 1) == same


def test_weak_boxes_keep_a_track_alive_but_start_none():
    frames = [boxes(300 + 300j)] + [boxes([300 + 300j, 600 + 300j], scores=0.12)] * 30
    assert ids_over(frames) == [[1]] * 31


def test_the_class_is_voted_over_time():
    tracker = Tracker()
    for frame, scores in enumerate([[0.7, 0.1]] * 5 + [[0.1, 0.9]]):
        tracks = tracker.update(boxes(300 + 300j, scores=scores), frame / 30)
    assert (tracks.track_id.tolist(), tracks.class_id.tolist()) == ([1], [0])
    assert np.allclose(tracks.scores, [[0.6, 1.4 / 6]])


@pytest.mark.parametrize("coast_seconds", [0, 0.5])
def test_a_briefly_missed_object_is_reported_where_it_should_be_and_marked(coast_seconds):
    tracker = Tracker(coast_seconds=coast_seconds)
    for frame in range(8):
        found = boxes(np.append(scatter(10), 500 + 500j + frame) + 7j * frame)
        tracks = tracker.update(found[:-1] if frame == 7 else found, frame / 30)
    assert tracks.detected.tolist() == [True] * 10 + [False] * bool(coast_seconds)
    assert np.allclose(tracks.xyxy, found.xyxy[: len(tracks)], atol=1)
    assert len(tracker.update(Detections.empty(1), 8 / 30)) == 0


def test_boxes_are_smoothed_and_do_not_lag_behind_an_object_that_speeds_up():
    random, tracker, errors = np.random.default_rng(0), Tracker(), []
    for frame in range(90):
        true = boxes(np.append(scatter(20), 200 + 50j + 10 * (frame / 30) ** 2) + 3j * frame, size=30).xyxy
        found = Detections(true + random.normal(0, 1.5, true.shape), np.full((21, 1), 0.6))
        errors.append(tracker.update(found, frame / 30, size=(1920, 1400)).xyxy - true)
    assert np.std(errors[30:]) < 0.6 * 1.5
    assert abs(np.mean(errors[30:], 0)[-1, ::2].mean()) < 1.5


def test_a_missed_frame_counts_as_a_score_of_zero():
    tracker = Tracker()
    for frame in range(5):
        tracks = tracker.update(boxes(scatter(10)[frame == 3 :]), frame / 30, size=(1920, 1080))
    assert tracks.confidence[:2] == pytest.approx([0.64, 0.8])


@pytest.mark.parametrize(("others", "sightings"), [(30, range(1, 2)), (1, range(4, 12))])
def test_a_modest_box_needs_more_sightings_in_an_empty_scene_than_in_a_crowd(others, sightings):
    frames = [boxes(scatter(others))] + [
        boxes([*scatter(others), 50 + 50j], scores=[[0.8]] * others + [[0.5]]) for _ in range(12)
    ]
    assert [len(ids) for ids in ids_over(frames, fps=10)].index(others + 1) in sightings


def test_a_second_box_on_a_person_gets_no_identity_and_does_not_draw_theirs_away():
    tracker = Tracker()
    for frame in range(30):
        whole, part = [300, 200, 340 + 12 * (frame > 9), 300], [300, 200, 340, 290]
        found = Detections([whole, part], [[0.75], [0.35]])[: 1 + (frame > 9)]
        tracks = tracker.update(found, frame / 10, size=(1280, 720))
        assert tracks.track_id.tolist() == [1]
    assert np.allclose(tracks.xyxy, [whole], atol=2)


def test_a_track_that_fades_is_hidden_sooner_on_top_of_a_better_one():
    places = [300 + 300j, 304 + 300j, 600 + 300j]
    frames = [boxes(places, [30, 14, 14], [[0.9], [score], [score]]) for score in [0.8] + [0.15] * 30 + [0.8]]
    ids = ids_over(frames)
    assert (ids[0], ids[-2], ids[-1]) == ([1, 2, 3], [1, 3], [1, 2, 3])


@pytest.mark.parametrize("grey", [False, True])
def test_colours_tell_apart_two_people_who_change_places_while_hidden(grey):
    def last_ids(with_images):
        tracker = Tracker()
        for frame in range(30):
            places = [300 + 200j, 330 + 200j][:: 1 if frame < 10 else -1] * (not 10 <= frame < 29)
            picture, found = np.full((360, 640, 3), 90, np.uint8), boxes(places)
            for (left, top, right, bottom), bgr in zip(
                found.xyxy.astype(int), [(30, 30, 200), (160, 200, 40)], strict=False
            ):
                picture[top:bottom, left:right] = bgr
            picture = picture[..., 1] if grey else picture
            tracks = tracker.update(found, frame / 10, picture if with_images else None)
        return tracks.track_id.tolist()

    assert (last_ids(with_images=False), last_ids(with_images=True)) == ([2, 1], [1, 2])


@pytest.mark.parametrize(("scene", "exposure", "kept"), [(1, 1, False), (0, 1, True), (0, 0.5, True)])
def test_a_cut_to_another_scene_hands_on_no_identity_and_a_jolt_of_the_camera_loses_none(scene, exposure, kept):
    def frame(seed, shift):
        random, found = np.random.default_rng(seed), boxes(scatter(60, seed) / 2 + shift, size=16)
        picture = cv2.resize(np.random.default_rng(shift).integers(256, size=(90, 160, 3), dtype=np.uint8), (1280, 720))
        for left, top, right, bottom in found.xyxy.astype(int):
            picture[top:bottom, left:right] = random.integers(60, 256, 3)
        return found, picture

    tracker, (found, picture) = Tracker(), frame(0, 0)
    before = [tracker.update(found, stamp, picture).track_id for stamp in (0, 0.2, 0.4)][-1]
    found, picture = frame(scene, 150)  # another ground too, so that optical flow finds nothing
    after = tracker.update(found, 0.6, (picture * exposure).astype(np.uint8)).track_id
    assert (np.isin(after, before).sum(), len(after), tracker.resets) == (60 * kept, 60, not kept)


def test_an_object_that_steps_into_shade_and_scores_weakly_keeps_its_track():
    tracker, picture = Tracker(), np.zeros((120, 160, 3), np.uint8)
    for frame, red in enumerate((230, 50)):
        picture[44:56, 104:116, 2] = red
        tracks = tracker.update(boxes(110 + 50j, 12, red / 255), frame / 10, picture)
        assert (tracks.track_id.tolist(), tracks.detected.tolist()) == ([1], [True])


def test_an_object_that_leaves_the_view_ends_at_its_edge_and_returns_with_its_identity():
    tracker, seen = Tracker(), set()
    for frame in range(61):
        whole = boxes(np.append(40 + 500j, scatter(20) + 200) - 120 * np.sin(np.pi * frame / 60), size=50)
        found = Detections(whole.xyxy.clip(0), whole.scores)[whole.xyxy[:, 2] > 4]
        tracks = tracker.update(found, frame / 30, size=(2200, 1080))
        assert np.allclose(tracks.xyxy, found.xyxy, atol=1.5)
        assert tracks.xyxy.min() >= 0
        seen |= set(tracks.track_id)
    assert len(seen) == 21


def test_a_detector_that_flickers_false_boxes_stops_getting_them_reported():
    ids = ids_over(boxes(np.append(scatter(10), scatter(4, seed=frame + 1))) for frame in range(60))
    assert all(frame[:10] == ids[0][:10] for frame in ids)
    assert sum(len(frame) - 10 for frame in ids[10:]) < 10


def test_time_going_back_forgets_tracks_and_reuses_no_identity():
    tracker = Tracker()
    assert [tracker.update(boxes(300 + 300j), stamp).track_id[0] for stamp in (5, 5.1, 5.1, 0, 0.1)] == [1, 1, 1, 2, 2]
    assert (len(tracker), tracker.resets) == (1, 1)


@pytest.mark.parametrize("stray", [100.4 - 0.001, 100.4, 99.9, 0, 5000, 104])
def test_one_stray_stamp_loses_no_identity_and_reuses_none(stray):
    tracker, stamps = Tracker(), [100 + frame / 10 for frame in range(10)]
    stamps[5] = stray
    ids = [tracker.update(boxes(scatter(8) + 15 * frame), stamp).track_id for frame, stamp in enumerate(stamps)]
    assert all(frame.tolist() == list(range(1, 9)) for frame in ids[:5] + ids[6:])
    assert ids[5].tolist() == ids[0].tolist() or ids[5].min() > 8
    for stamp in (101, 101.1, 101.2):
        newcomer = tracker.update(boxes([*(scatter(8) + 135), 50 + 50j]), stamp).track_id[-1]
    assert newcomer > ids[5].max()
    assert tracker.resets == (stray == 0)


def test_stamps_that_run_late_and_then_catch_up_do_not_throw_moving_objects_ahead():
    tracker = Tracker()
    for frame in range(20):
        found = boxes([*scatter(10), 300 + 50j + 8 * frame, 345 + 50j + 8 * frame])
        tracks = tracker.update(found, frame / 10 - 0.55 * (10 <= frame < 16))
        assert tracks.track_id.tolist() == list(range(1, 13))
    assert np.allclose(tracks.xyxy, found.xyxy, atol=0.5)


def test_a_stamp_that_never_advances_keeps_identities_and_lets_lost_tracks_expire():
    tracker = Tracker(lost_track_seconds=1)
    ids = [tracker.update(boxes(scatter(8)[frame > 5 :] + 9 * frame), 7).track_id.tolist() for frame in range(45)]
    assert (ids[-1], len(tracker), tracker.resets) == (ids[0][1:], 7, 0)


@pytest.mark.parametrize("with_images", [False, True])
def test_frames_that_alternate_in_size_keep_identities(with_images):
    tracker, ids = Tracker(), []
    for index, frame in enumerate(Flight(frames=6)):
        step = 1 + index % 2
        found = Detections(frame.truth.xyxy / step, frame.truth.scores)
        picture = frame.bgr[::step, ::step] if with_images else None
        tracks = tracker.update(found, frame.stamp, picture, size=(1280 // step, 720 // step))
        ids.append(
            dict(zip(frame.truth.track_id[box_iou(tracks.xyxy, found.xyxy).argmax(1)], tracks.track_id, strict=True))
        )
    assert len(ids[0].items() & ids[-1].items()) == len(ids[0].keys() & ids[-1].keys()) > 10
    assert tracker.resets == 0
    tracker.update(found, 0.6, size=(720, 1280))
    assert tracker.resets == 1


@pytest.mark.parametrize(("lost_track_seconds", "fps"), [(0, 30), (0.05, 10), (1, 0.5)])
def test_only_missed_tracks_expire_between_frames(lost_track_seconds, fps):
    frames = [boxes(scatter(4)[frame == 4 :]) for frame in range(8)]
    ids = ids_over(frames, fps, Tracker(lost_track_seconds=lost_track_seconds))
    assert (ids[3], ids[-1]) == ([1, 2, 3, 4], [5, 2, 3, 4])


def test_another_class_list_starts_afresh_and_an_empty_frame_does_not():
    frames = [
        boxes(99j, scores=[0.9, 0]),
        Detections([], []),
        boxes(99j, scores=[0.9, 0]),
        boxes(99j, scores=[0.9, 0, 0]),
    ]
    assert ids_over(frames) == [[1], [], [1], [2]]


def test_state_is_bounded():
    tracker = Tracker(lost_track_seconds=600)
    tracker.update(boxes(scatter(MAX_TRACKS + 500)), 0)
    tracker.update(Detections.empty(1), 0.1)
    assert len(tracker) == MAX_TRACKS
    for frame in range(1, 40):  # boxes at random, which chance strings into tracks
        tracker.update(boxes(scatter(100, seed=frame)), frame / 5)
    assert len(tracker) < 600


def test_the_picture_shows_camera_motion_that_identical_boxes_in_a_row_cannot():
    ground = Flight(width=1600, height=720)[0].bgr
    row = boxes(100 + 60 * np.arange(18) + 300j)

    def last_ids(with_images):
        tracker = Tracker()
        for frame, left in enumerate((0, 0, 0, 60)):
            tracks = tracker.update(row, frame / 10, ground[:, left : left + 1280] if with_images else None)
        return tracks.track_id[:17].tolist()

    assert last_ids(with_images=False) == list(range(1, 18))
    assert last_ids(with_images=True) == list(range(2, 19))


@pytest.mark.parametrize("shape", [(720, 1280, 3), (720, 1280), (8, 8, 3), (3, 4000, 3)])
def test_a_picture_without_detail_does_no_harm(shape):
    tracker = Tracker()
    ids = [tracker.update(boxes(4 + 2j, 2), frame / 30, np.zeros(shape, np.uint8)).track_id[0] for frame in range(3)]
    assert ids == [1, 1, 1]


@pytest.mark.parametrize("tilt", [0, 45])
def test_the_flight_is_tracked_through_misses_and_dropped_frames(tilt):
    random, tracker, given = np.random.default_rng(0), Tracker(), {}
    for frame in Flight(frames=200, fps=30, tilt=tilt):
        if random.random() < 1 / 3:
            truth = frame.truth[random.random(len(frame.truth)) > 0.15]
            jitter = random.normal(0, 0.04, (len(truth), 4)) * np.tile(truth.xyxy[:, 2:] - truth.xyxy[:, :2], 2)
            tracks = tracker.update(Detections(truth.xyxy + jitter, truth.scores * 0.6), frame.stamp)
            tracks = tracks[tracks.detected]
            for true_id, track_id in zip(
                truth.track_id[box_iou(tracks.xyxy, truth.xyxy).argmax(1)], tracks.track_id, strict=True
            ):
                given.setdefault(true_id, []).append(track_id)
    assert sum(np.bincount(ids).max() for ids in given.values()) > 0.96 * sum(map(len, given.values()))


@pytest.mark.filterwarnings("error")
@hypothesis.given(
    st.lists(
        st.tuples(
            st.sampled_from([-9, -1, 0, 1e-9, 0.03, 1, 7, 1e6, 1.7e9]),
            st.lists(st.tuples(*[st.sampled_from([-50, 0, 1, 10, 11, 700, 8000])] * 4, st.floats(0, 1)), max_size=6),
        ),
        max_size=12,
    )
)
def test_any_boxes_at_any_times_give_finite_tracks_with_distinct_ids(frames):
    tracker, stamp = Tracker(), 0.0
    for step, rows in frames:
        stamp += step
        table = np.reshape(rows, (-1, 5))
        tracks = tracker.update(Detections(table[:, :4], table[:, 4:]), stamp)
        assert np.isfinite(tracks.xyxy).all()
        assert len(set(tracks.track_id)) == len(tracks)


def test_bad_input_is_refused_and_leaves_the_tracks():
    tracker = Tracker()
    tracker.update(boxes(300 + 300j), 0)
    with pytest.raises(DataError, match="stamp"):
        tracker.update(boxes(300 + 300j), float("nan"))
    with pytest.raises(DataError, match="finite"):
        tracker.update(boxes(np.nan), 0.1)
    with pytest.raises(DataError, match="size"):
        tracker.update(boxes(300 + 300j), 0.1, size=(0, 720))
    with pytest.raises(ConfigError, match="new_track_score"):
        Tracker(new_track_score=25)
    assert tracker.update(boxes(300 + 300j), 0.1).track_id.tolist() == [1]
