import dataclasses
import json

import numpy as np
import pytest
from sample_data import BUS, CAR, CLASSES, XYXY, dataset, record, visdrone_det, visdrone_video, write

from vrf_perception import Detections
from vrf_perception.cli import main
from vrf_perception.datasets import read_dataset
from vrf_perception.errors import ConfigError, DataError
from vrf_perception.evaluation import Criteria, evaluate, evaluate_results
from vrf_perception.evaluation.classes import ClassMap
from vrf_perception.evaluation.results import Results, best_rows
from vrf_perception.evaluation.scoring import score
from vrf_perception.evaluation.submission import write_results
from vrf_perception.simulation import Flight


class Scripted:
    """Sees the sample's car, faintly, and its bus, in every frame."""

    class_names, description, threshold = CLASSES, "scripted", 0.4
    classes, weights, device = None, "", "cpu"

    def __init__(self, car_score=0.01):
        self.stage_ms = {}
        self.found = Detections(XYXY, np.eye(10)[[CAR, BUS]] * [[car_score], [0.9]])

    def batch(self, frames):
        return [self.found[self.found.confidence >= self.threshold] for _ in frames]


def rows(model_classes, data_classes, scores, **criteria):
    data = dataset(record([(0, 0, 1, 1, 0)]), class_names=data_classes)
    found = ClassMap(model_classes, data, Criteria(**criteria)).rows(Detections([XYXY[0]], [scores]))
    return [(data_classes[index], round(score, 3)) for index, score in zip(found.class_id, found.score, strict=True)]


def test_each_class_of_a_box_is_a_row_and_the_best_500_are_kept():
    scores = np.random.default_rng(0).random((300, 10), np.float32)
    found = best_rows(Detections(np.arange(1200).reshape(300, 4), scores), 0.001)
    np.testing.assert_array_equal(found.score, np.sort(scores.ravel())[::-1][:500])
    np.testing.assert_array_equal(scores[found.xyxy[:, 0].astype(int) // 4, found.class_id], found.score)


def test_classes_match_by_name_however_spelled_and_by_the_mapping():
    model, data = ("van", "car", "awning-tricycle", "bus"), ("Awning Tricycle", "Car")
    assert rows(model, data, [0.9, 0.2, 0.1, 0.8]) == [("Car", 0.2), ("Awning Tricycle", 0.1)]
    assert rows(model, data, [0.9, 0.2, 0, 0.8], mapping={"van": "car"}) == [("Car", 0.9)]
    assert rows(model, data, [0.9, 0.2, 0.1, 0.8], classes=["car"]) == [("Car", 0.2)]
    assert rows(("other-vehicle", "car"), ("Car", "OtherVehicle"), [0.9, 0.2]) == [("OtherVehicle", 0.9), ("Car", 0.2)]


def test_unnamed_classes_go_by_position_only_if_they_fit(caplog):
    assert rows(("car", "bus"), ("0", "1"), [0.1, 0.9]) == [("1", 0.9), ("0", 0.1)]
    assert "taken as: car, bus" in caplog.text
    with pytest.raises(ConfigError, match="--map"):
        rows(("car", "bus"), ("0", "1", "2"), [0.1, 0.9])


def test_a_class_that_cannot_be_matched_is_named(caplog):
    rows(("car",), ("person", "car"), [0.5])
    assert "no class for person" in caplog.text
    with pytest.raises(ConfigError, match="the model has no class 'lorry': choose from car"):
        rows(("car",), ("car",), [0.5], mapping={"lorry": "car"})


def test_scoring_uses_its_own_threshold_and_gives_the_flight_one_back(tmp_path):
    detector, data = Scripted(), read_dataset(visdrone_det(tmp_path))
    assert evaluate(detector, data).figures["coco"]["AR500"] == 100
    assert detector.threshold == 0.4
    assert evaluate(detector, data, Criteria(threshold=0.05)).figures["coco"]["AR500"] == 50
    assert list(evaluate(detector, data, Criteria(classes=["bus"])).figures["coco_by_class"]) == ["bus"]


def test_tracks_start_at_the_flight_threshold(tmp_path):
    data = read_dataset(visdrone_video(tmp_path))
    data = dataclasses.replace(data, records=[frame for frame in data if len(frame.xyxy)])
    assert evaluate(Scripted(car_score=0.9), data).figures["tracking"]["MOTA"] == 100
    assert evaluate(Scripted(car_score=0.3), data).figures["tracking"]["MOTA"] == 50


@pytest.mark.parametrize("layout", [visdrone_det, visdrone_video])
def test_a_submission_scores_as_the_run_that_wrote_it(tmp_path, layout):
    data = read_dataset(layout(tmp_path / "data"))
    run = evaluate(Scripted(0.8), data)
    write_results(tmp_path / "out", data, run.results)
    first = min((tmp_path / "out").iterdir()).read_text().split()[0]
    assert first == "1,-1," * data.is_video + "100.000,50.000,50.000,25.000,0.9,9,-1,-1"
    again = evaluate_results(tmp_path / "out", data).figures
    assert "tracking" not in again
    assert all(again[name] == run.figures[name] for name in ("coco", "visdrone", "ultralytics"))
    if data.is_video:
        write_results(tmp_path / "tracks", data, run.tracks)
        assert evaluate_results(tmp_path / "tracks", data).figures["tracking"] == run.figures["tracking"]


def test_a_missing_results_file_is_not_taken_for_an_empty_one(tmp_path):
    write(tmp_path / "results" / "a.txt", "")
    with pytest.raises(DataError, match=r"b\.txt is missing"):
        evaluate_results(tmp_path / "results", read_dataset(visdrone_det(tmp_path / "data")))


@pytest.mark.parametrize("option", ["--save-results", "--html"])
def test_the_command_refuses_to_overwrite_before_it_does_any_work(tmp_path, capsys, option):
    notes = write(tmp_path / "notes.txt", "mine")
    assert main(["evaluate", str(tmp_path / "absent"), option, str(notes)]) == 1
    assert "notes.txt exists" in capsys.readouterr().err
    assert notes.read_text() == "mine"


def test_the_command_scores_a_real_model_and_writes_a_submission_for_unlabelled_images(tmp_path, capsys):
    frame = Flight(width=640, height=384, altitude=40)[0]
    write(tmp_path / "data" / "images" / "a.png", frame.bgr)
    command = ["evaluate", str(tmp_path / "data"), "--model", "mfa_yolo_n", "--resolution", "640", "--backend", "eager"]
    assert main(command) == 1
    assert "no annotations" in capsys.readouterr().err
    assert main([*command, "--save-results", str(tmp_path / "out")]) == 0
    assert "no ground truth" in capsys.readouterr().out

    lines = [f"{x},{y},{right - x},{bottom - y},1,4,0,0" for x, y, right, bottom in frame.truth.xyxy]
    write(tmp_path / "data" / "annotations" / "a.txt", "\n".join(lines))
    assert main([*command, "--json"]) == 0
    direct = json.loads(capsys.readouterr().out)
    assert direct["coco"]["AP50"] > 80 and direct["subject"].startswith("mfa_yolo_n at 640")
    assert main([*command[:2], "--results", str(tmp_path / "out"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["coco"] == direct["coco"]


def test_identities_near_2_to_the_53_are_scored_and_submitted_as_small_ones(tmp_path):
    data = read_dataset(visdrone_video(tmp_path / "data"))
    tracks = [Results(r.xyxy, np.ones(len(r.xyxy)), r.class_id, 2**53 - 1 - r.track_id) for r in data]
    write_results(tmp_path / "out", data, tracks)
    assert [line.split(",")[1] for line in (tmp_path / "out/uav2.txt").read_text().split()] == ["1", "2", "1", "2"]
    assert (
        score(data, tracks, tracks).figures["tracking"] == evaluate_results(tmp_path / "out", data).figures["tracking"]
    )
    assert score(data, tracks, tracks).figures["tracking"]["HOTA"] == 100
