"""Frames, tracks and surveys, with a stand-in for the backbone and the shipped calibration."""

import threading
import time

import numpy as np
import pytest
from blob_node import picture
from geotagged import detector_of, write_flight

from vrf_perception import Detections, Detector, Settings
from vrf_perception.cli import main
from vrf_perception.errors import ConfigError
from vrf_perception.pipeline import Pipeline
from vrf_perception.shared_detector import SharedDetector
from vrf_perception.simulation import sample_frame
from vrf_perception.tracking import Tracks
from vrf_perception.verification.candidates import CROP_SIDE, FEWEST_LOOKS, crop
from vrf_perception.verification.tracks import TIME_SHARE, TrackVerifier
from vrf_perception.verification.verifier import Verifier

CLASSES = ("car", "pedestrian")
PERSON, ROCK = (10, 10, 30, 30), (60, 10, 80, 30)
SCENE = picture((*PERSON, (0, 0, 230)), (*ROCK, (0, 100, 230)))
SMALL = {"model": "mfa_yolo_n", "resolution": 320, "backend": "eager", "precision": "fp32"}


def row_of(count, top):
    return [(12 * index, top, 12 * index + 10, top + 10) for index in range(count)]


def test_a_weak_person_rises_once_and_a_sure_rock_falls_with_its_duplicate(red_is_a_person):
    boxes = [ROCK, (100, 60, 140, 80), (62, 8, 78, 26), PERSON, (12, 12, 26, 28)]
    found = Detections(boxes, [[0, 0.8], [0.7, 0.1], [0, 0.45], [0.01, 0.05], [0, 0.03]])
    verified = Verifier(CLASSES)(SCENE, found, pixels=0)
    assert verified.xyxy[:2].tolist() == [[*PERSON], [100, 60, 140, 80]]
    assert verified.scores[0, 1] > 0.9 and verified.scores[1, 0] == pytest.approx(0.7)
    assert verified.confidence[2:].max() < 0.05
    assert [len(crops) for crops in red_is_a_person] == [2]


def test_a_field_of_rocks_costs_a_bounded_number_of_looks_and_all_of_it_falls(red_is_a_person):
    rocks = Detections(row_of(12, 60) + row_of(12, 90), [[0, 0.6]] * 24)
    assert Verifier(CLASSES)(SCENE, rocks, pixels=0).confidence.max() < 0.05
    assert [len(crops) for crops in red_is_a_person] == [FEWEST_LOOKS]


def test_a_street_or_a_real_crowd_is_left_to_the_detector(red_is_a_person):
    street = Detections([*row_of(10, 60), ROCK], [[0.9, 0]] * 10 + [[0, 0.6]])
    assert Verifier(CLASSES)(SCENE, street, pixels=0) is street and not red_is_a_person
    crowd = Detections(row_of(10, 60), [[0, 0.6]] * 10)
    assert Verifier(CLASSES)(picture((0, 50, 160, 80, (0, 0, 230))), crowd, pixels=10**6) is crowd


@pytest.mark.parametrize("box", [(0, 0, 0.5, 0.5), (150, 100, 160, 120), (0, 0, 160, 120), (159.9, 119.9, 160, 120)])
def test_a_box_at_the_border_or_of_any_size_has_a_crop(box):
    assert crop(SCENE, np.array(box)).shape == (CROP_SIDE, CROP_SIDE, 3)


def test_a_model_without_people_is_refused():
    with pytest.raises(ConfigError, match="no class pedestrian or people or person"):
        Verifier(["tent"])


def test_the_detector_reports_people_from_below_its_threshold_and_keeps_its_vehicles(red_is_a_person, monkeypatch):
    monkeypatch.setattr(Verifier, "evidence", lambda self, crops: np.full(len(crops), 9.0))
    monkeypatch.setattr("vrf_perception.verification.candidates.BUSY_OBJECTS", 1000)
    frame = sample_frame(640, 384)
    plain, detector = Detector(**SMALL, threshold=0.5)(frame), Detector(**SMALL, threshold=0.5, verify=True)
    found = detector(frame)
    assert (found.class_id < 2).sum() > (plain.class_id < 2).sum() and found.confidence.min() >= 0.5
    assert len(vehicles := plain.xyxy[plain.class_id >= 2].tolist()) > 0
    assert all(box in found.xyxy[found.class_id >= 2].tolist() for box in vehicles)
    assert "verify" in detector.stage_ms and detector.description.endswith("people verified")


def test_a_track_is_looked_at_within_the_budget_and_no_frame_waits(red_is_a_person):
    verifier, now, may_answer = Verifier(CLASSES), [0.0], threading.Semaphore(0)
    evidence = verifier.evidence

    def slow_evidence(crops):
        may_answer.acquire()
        now[0] += TIME_SHARE  # which must be followed by a second's rest
        return evidence(crops)

    verifier.evidence = slow_evidence
    tracks = Tracks([ROCK, PERSON], [[0, 0.8], [0, 0.45]], np.array([7, 8]), np.ones(2, bool))
    track_verifier = TrackVerifier(clock=lambda: now[0])

    def scores():
        shown = track_verifier(verifier, SCENE, tracks, threshold=0.4)
        return dict(zip(shown.track_id.tolist(), shown.confidence.tolist(), strict=True))

    def finish_the_look():
        may_answer.release()
        track_verifier._thread.submit(bool).result()

    assert scores() == scores() == pytest.approx({7: 0.8, 8: 0.45})
    finish_the_look()
    now[0] = 0.9
    assert scores() == pytest.approx({8: 0.45}) and track_verifier._looking is None
    now[0] = 1.1
    scores()
    finish_the_look()
    assert scores()[8] > 0.9 and len(red_is_a_person) == 2


def test_in_flight_the_tracks_are_verified_and_the_detections_are_not(red_is_a_person):
    settings, built = Settings(verify=True, tracking=True), []

    def make(**arguments):
        built.append(arguments["verify"])
        return detector_of("blue", "green", "person")(**arguments)

    pipeline = Pipeline(settings, SharedDetector(settings, make, background=True))
    for index in range(1000):
        result = pipeline(SCENE, index / 30)
        if len(result.tracks) == 1:
            break
        time.sleep(0.01)
    assert built == [False] and len(result.detections) == 2
    np.testing.assert_allclose(result.tracks.xyxy, [PERSON], atol=1)


def survey(tmp_path, *options):
    folder = write_flight(tmp_path / "photos")
    small = [f"--{name}={value}" for name, value in SMALL.items()]
    return main(["survey", str(folder), "-o", str(tmp_path / "out"), *small, *options])


def test_a_survey_verifies_by_default(red_is_a_person, tmp_path, capsys):
    assert survey(tmp_path) == 0 and red_is_a_person
    assert "not verified" not in capsys.readouterr().out
    assert "people verified" in (tmp_path / "out/map.html").read_text()


@pytest.mark.parametrize(("options", "reason"), [((), "VRF_BACKBONE"), (("--weights", "thermal"), "visible light")])
def test_a_default_survey_that_cannot_verify_runs_and_says_so(no_backbone, tmp_path, capsys, options, reason):
    assert survey(tmp_path, *options) == 0
    assert "people were not verified" in capsys.readouterr().out.splitlines()[-1]
    page = (tmp_path / "out/map.html").read_text()
    assert "cpu, people were not verified" in page and reason in page


def test_a_survey_that_asks_for_verify_fails_without_the_backbone(no_backbone, tmp_path, capsys):
    assert survey(tmp_path, "--verify", "true") == 1
    assert "VRF_BACKBONE" in capsys.readouterr().err and not (tmp_path / "out").exists()
