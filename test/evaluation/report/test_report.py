import base64
import dataclasses
import re

import cv2
import numpy as np
import pytest
from sample_data import BUS, CAR, dataset, record, results, write

from vrf_perception.datasets.records import REGION
from vrf_perception.errors import ConfigError
from vrf_perception.evaluation.mistakes import Mistakes
from vrf_perception.evaluation.report.page import COLOURS, write_page
from vrf_perception.evaluation.report.tables import as_text
from vrf_perception.evaluation.scoring import score

FOUND, MISNAMED, MISSED = (100, 100, 40, 40), (300, 100, 20, 20), (500, 100, 6, 6)
TRUTH = record([(*FOUND, CAR), (*MISNAMED, CAR), (*MISSED, CAR)], [(700, 700, 200, 200, REGION)])
ROWS = results(
    (*FOUND, CAR, 0.9),
    (750, 750, 20, 20, CAR, 0.85),  # in the region
    (*MISNAMED, BUS, 0.8),
    (100, 500, 50, 50, CAR, 0.7),
    (*MISNAMED, CAR, 0.6),  # the same box's second class
    (*MISSED, CAR, 0.1),
)


def test_each_box_is_found_misnamed_false_or_missed():
    mistakes = Mistakes(dataset(record([(*FOUND, CAR)]), TRUTH), [results((*FOUND, CAR, 0.9)), ROWS], threshold=0.5)
    cells = {
        (int(row), int(column)): mistakes.confusion[row, column] for row, column in np.argwhere(mistakes.confusion)
    }
    assert cells == {(CAR, CAR): 2, (CAR, BUS): 1, (CAR, 10): 1, (10, CAR): 1}
    assert mistakes.by_size().tolist() == [[1, 0, 1, 2, 0, 0], [0, 0, 1, 2, 0, 0], [0, 0, 0, 2, 0, 0]]
    assert mistakes.worst_frames() == [1]
    lefts = {outcome: xyxy[:, 0].tolist() for outcome, xyxy in mistakes.boxes(1).items()}
    assert lefts == {"found": [100], "wrong class": [300], "false": [100], "missed": [500]}


def test_the_best_f1_threshold():
    rows = results((*FOUND, CAR, 0.9), (*MISNAMED, CAR, 0.6), (100, 500, 50, 50, CAR, 0.2))
    assert Mistakes(dataset(TRUTH), [rows]).threshold == 0.6


def test_the_table_names_every_protocol():
    text = as_text(score(dataset(TRUTH), [ROWS], subject="mine\x1b[2J"))
    assert all(name in text for name in ("COCO", "VisDrone DET", "Ultralytics 8.0", "mine?[2J"))
    assert re.search(r"^car +3 +\d+\.\d", text, re.MULTILINE)


def test_the_page_stands_alone_shows_the_mistakes_and_keeps_names_as_text(tmp_path):
    hostile = "<script>$x^$ {{7*7}}"
    picture = write(tmp_path / "a.png", np.zeros((1360, 1360, 3), np.uint8))
    frame = dataclasses.replace(TRUTH, name=hostile, path=picture)
    evaluation = score(
        dataset(frame, class_names=[f"{hostile}{index}" for index in range(10)]), [ROWS], subject=hostile
    )
    evaluation.flight_threshold = 0.5
    write(tmp_path / "report.html", "")
    write_page(tmp_path / "report.html", evaluation)
    page = (tmp_path / "report.html").read_text()

    assert "<script" not in page and "&lt;script&gt;$x^$ {{7*7}}" in page
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert [source.partition(";")[0] for source in sources] == ["data:image/svg+xml"] * 3 + ["data:image/jpeg"]
    bgr = cv2.imdecode(np.frombuffer(base64.b64decode(sources[-1].partition(",")[2]), np.uint8), cv2.IMREAD_COLOR)
    for outcome, (x, y) in {"found": (120, 100), "false": (120, 500), "missed": (503, 100)}.items():
        nearest = min(COLOURS, key=lambda name: np.abs(bgr[y, x, ::-1] - np.array(COLOURS[name])).sum())
        assert nearest == outcome

    write_page(tmp_path / "report.html", evaluation)  # its own earlier report, but nothing else
    with pytest.raises(ConfigError, match="not an earlier report"):
        write_page(picture, evaluation)
