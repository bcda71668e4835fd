import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rendered_task import write_task

from vrf_perception.datasets import Dataset, Record
from vrf_perception.errors import DataError
from vrf_perception.training.splits import fingerprint, hold_out, read_splits, thinned


def paths(dataset):
    return {record.path for record in dataset}


def test_the_val_split_is_used_and_thinned(task):
    train, val = read_splits(task, None, "auto", most=4)
    assert (len(train), len(paths(val))) == (24, 4)
    assert {path.parent.name for path in paths(val)} == {"val"}


def test_without_a_val_split_or_on_request_a_slice_of_train_is_held_out(task, tmp_path):
    for root, val in ((task, "holdout"), (write_task(tmp_path, val=0), "auto")):
        train, held = read_splits(root, None, val, most=600)
        assert (len(train), len(held)) == (22, 2)
        assert paths(train) | paths(held) == set((root / "images/train").iterdir())


@given(st.integers(2, 3000), st.integers(1, 600))
def test_the_slice_is_a_tenth_in_few_runs(count, most):
    box = np.array([[0.0, 0, 5, 5]])
    records = [Record(str(index), None, 9, 9, box, np.zeros(1, int)) for index in range(count)]
    train, held = hold_out(Dataset("d", "yolo", ("a",), records), most)
    assert len(held) == min(most, max(1, round(count / 10))) == count - len(train)
    assert (np.diff([int(record.name) for record in held]) > 1).sum() < 5


def test_thinning_mostly_empty_images_keeps_an_object_to_score():
    records = [Record(str(index), None, 9, 9, np.ones((int(index == 5), 4))) for index in range(100)]
    assert [record.name for record in thinned(Dataset("d", "yolo", ("a",), records), 3)] == ["5", "50", "99"]


def test_val_is_trained_on_only_when_named(task):
    with pytest.raises(DataError, match="no train split"):
        read_splits(task / "images/val", None, "auto", 600)
    assert [len(part) for part in read_splits(task, "val", "auto", 600)] == [5, 1]


def test_validating_on_the_training_images_is_refused(task):
    with pytest.raises(DataError, match="24 validation images are training images"):
        read_splits(task, None, str(task / "images/train"), 600)


def test_images_without_labels_are_refused(task, tmp_path):
    shutil.copytree(task / "images/train", tmp_path / "photos")
    with pytest.raises(DataError, match="no labelled objects"):
        read_splits(tmp_path / "photos", None, "auto", 600)


def test_the_fingerprint_follows_the_labels_and_not_the_folder(task, tmp_path):
    def of(root):
        return fingerprint(read_splits(root, None, "none", 1)[0])

    moved = shutil.copytree(task, tmp_path / "moved")
    assert of(moved) == of(task)
    (moved / "labels/train/0003.txt").write_text("0 0.5 0.5 0.1 0.1\n")
    assert of(moved) != of(task)
