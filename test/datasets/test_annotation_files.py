"""Annotation files as people really save them."""

import re

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
from sample_data import YOLO_TEXT, visdrone_det, visdrone_video, write

from vrf_perception.datasets import read_dataset
from vrf_perception.datasets.files import read_table
from vrf_perception.errors import DataError

HABITS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "trailing commas": lambda text: text.replace("\n", ",\n"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n  \n\n"),
    "padding": lambda text: text.replace(",", " , ").replace(" ", "  "),
    "no last newline": str.rstrip,
}


def yolo(root):
    write(root / "images" / "a.jpg"), write(root / "labels" / "a.txt", YOLO_TEXT)
    write(root / "classes.txt", "car\nbus\n")
    return root


def content(root):
    data = read_dataset(root)
    fields = ("name", "xyxy", "class_id", "ignored", "ignored_class", "track_id")
    return data.class_names, [[np.array(getattr(r, field)).tolist() for field in fields] for r in data]


@pytest.mark.parametrize("layout", [visdrone_det, visdrone_video, yolo])
@pytest.mark.parametrize("habit", HABITS)
def test_a_habit_of_saving_changes_nothing(tmp_path, layout, habit):
    clean = content(layout(tmp_path))
    for file in tmp_path.rglob("*.txt"):
        write(file, HABITS[habit](file.read_text()))
    assert content(tmp_path) == clean


@pytest.mark.parametrize("layout", [visdrone_det, visdrone_video, yolo])
def test_upper_case_extensions_and_hidden_files_change_nothing(tmp_path, layout):
    clean = content(layout(tmp_path))
    for file in list(tmp_path.rglob("*.*")):
        file.rename(file.with_suffix(file.suffix.upper()))
        file.with_name(f"._{file.name}").write_bytes(b"\0\5\x16\xff")
    assert content(tmp_path) == clean


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("1,2,3", "expected the numbers left,top"),
        ("1,2,,4,1,4,0,0", "expected the numbers"),
        ("1,5,2,5,3,4,1,4,0,0", "expected the numbers"),
        ("1,2,nan,4,1,4,0,0", "a value is not a finite number"),
        ("1,2,-3,4,1,4,0,0", "the width or height is negative"),
        ("1,2,3,4,1,12,0,0", "the category must be a whole number from 0 to 11"),
        ("1,2,3,4,0.8,4,-1,-1", "the score of a ground-truth box must be"),
    ],
)
def test_a_bad_visdrone_line_is_reported_with_its_file_and_number(tmp_path, line, problem):
    file = write(visdrone_det(tmp_path) / "annotations" / "b.txt", f"1,2,3,0,1,4,0,0\n\n{line}\n")
    with pytest.raises(DataError, match=re.escape(f"{file}:3: {problem}")):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("0 0,5 0,5 0,1 0,1", "expected the numbers class"),
        ("0 0.5 0.5 0.1", "expected the numbers class"),
        ("0 100 50 20 20", "coordinates must be fractions"),
        ("2 0.5 0.5 0.1 0.1", "the class must be a whole number from 0 to 1"),
    ],
)
def test_a_bad_yolo_line_is_reported_with_its_file_and_number(tmp_path, line, problem):
    file = write(yolo(tmp_path) / "labels" / "a.txt", f"{YOLO_TEXT}{line}")
    with pytest.raises(DataError, match=re.escape(f"{file}:3: {problem}")):
        read_dataset(tmp_path)


def test_another_encoding_is_named(tmp_path):
    (visdrone_det(tmp_path) / "annotations" / "a.txt").write_text("1,2,3,4,1,4,0,0", encoding="utf-16")
    with pytest.raises(DataError, match=r"a\.txt is not UTF-8"):
        read_dataset(tmp_path)


@hypothesis.given(st.text("0123456789,.-e \n\r\tinf", max_size=40))
def test_any_text_gives_finite_rows_or_a_line_number(tmp_path_factory, text):
    file = write(tmp_path_factory.getbasetemp() / "any.txt", text)
    try:
        table = read_table(file, "a,b,c", optional=1)
    except DataError as error:
        assert re.search(r"any\.txt:\d+: ", str(error))
    else:
        assert table.values.shape == (len(table.lines), 2) and np.isfinite(table.values).all()
