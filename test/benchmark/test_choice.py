import itertools
import json

import pytest

from vrf_perception.benchmark import choice, measure
from vrf_perception.benchmark.choice import most_accurate, shipped_candidates
from vrf_perception.benchmark.text import choice_as_text
from vrf_perception.cli import main
from vrf_perception.networks.checkpoint import shipped_weights

SMALLEST = ["--model=mfa_yolo_n", "--resolution=640", "--backend=eager", "--device=cpu", "--frames=640x120"]


def test_the_model_card_rates_each_shipped_model_at_three_resolutions():
    candidates = shipped_candidates()
    assert {row[1:] for row in candidates} == set(itertools.product(["vrf_detr", "mfa_yolo_n"], [640, 960, 1280]))
    assert all(shipped_weights(row.model) and 10 < row.ap < 50 for row in candidates)


@pytest.mark.parametrize(("detr", "yolo"), list(itertools.product([0, 640, 960, 1280], repeat=2)))
def test_the_search_gives_the_answer_of_trying_all_in_at_most_four_trials(detr, yolo):
    largest, tried = {"vrf_detr": detr, "mfa_yolo_n": yolo}, []

    def keeps_up(candidate):
        tried.append(candidate)
        return candidate.resolution <= largest[candidate.model]

    found = most_accurate(shipped_candidates(), keeps_up)
    assert len(tried) <= 4
    assert found == max(filter(keeps_up, shipped_candidates()), default=None)


def test_the_node_decides_where_the_detector_alone_is_fast_enough(capsys, monkeypatch):
    monkeypatch.setattr(choice, "_detector_rate", lambda *_: 2000.0)
    assert main(["benchmark", *SMALLEST, "--camera-rate=1000", "--seconds=0.1", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    (trial,) = report["trials"]
    assert report["node_measured"] and report["choice"] is None
    assert trial["node"]["camera_rate"] == 1000 and trial["node"]["p50_ms"] > 0
    assert "None keeps up" in choice_as_text(report)


def test_without_ros_the_detector_alone_decides(capsys, monkeypatch):
    monkeypatch.setattr(measure, "installed", lambda module: False)
    monkeypatch.setattr(choice.rates, "KEEPING_UP", 0)
    monkeypatch.setattr(choice, "DETECTOR_RUNS", 1)
    assert main(["benchmark", *SMALLEST, "--camera-rate=30"]) == 0
    text = capsys.readouterr().out
    assert "model:=mfa_yolo_n resolution:=640" in text and "The node was not measured" in text


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["--weights=thermal"], "only their AP is known"),
        (["--tiles=2"], "only their AP is known"),
        (["--resolution=700"], "chooses among vrf_detr at 640"),
        (["--frames", "720p", "4K"], "is for one camera"),
        (["--camera-rate=0"], "--camera-rate"),
    ],
)
def test_a_choice_that_cannot_be_made_is_refused(options, reason, capsys):
    assert main(["benchmark", "--camera-rate=30", *options]) == 1
    assert reason in capsys.readouterr().err
