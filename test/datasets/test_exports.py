"""Exports of CVAT, Label Studio and Roboflow, laid out as the tools write them."""

import json

import numpy as np
import pytest
from sample_data import XYXY, YOLO_TEXT, coco_json, write

from vrf_perception.datasets import find_splits, read_dataset
from vrf_perception.errors import DataError

NAMES = "names: [car, bus]\n"


def assert_scene(path):
    data = read_dataset(path)
    assert data.class_names == ("car", "bus") and data.records[0].class_id.tolist() == [0, 1]
    np.testing.assert_allclose(data.records[0].xyxy, XYXY)


def columns(extra):
    return YOLO_TEXT.replace("\n", f" {extra}\n")


@pytest.mark.parametrize(
    ("folder", "labels", "config", "listed"),
    [
        ("images/train", YOLO_TEXT, "path: .\ntrain: train.txt", "data/images/train/a.jpg"),
        ("images/Validation", columns(17), "path: .\nValidation: train.txt", "data/images/Validation/a.jpg"),
        ("images/default", columns(0.87), "path: .\ndefault: train.txt", "data/images/default/a.jpg"),
        ("images/train", columns("0.1 0.1 2 0.9 0.9 1"), "kpt_shape: [2, 3]\ntrain: images/train", ""),
        ("images/train", YOLO_TEXT, "train: train.txt", r"C:\Users\me\set\images\train\a.jpg"),
        ("train/images", YOLO_TEXT, "train: ../train/images\nval: ../valid/images\ntest: ../test/images", ""),
        ("valid/images", YOLO_TEXT, "val: /content/datasets/boats-3/valid/images", ""),
        ("valid/images", YOLO_TEXT, "nc: 2", ""),
        ("images", YOLO_TEXT, "nc: 2", ""),
        ("images/train", YOLO_TEXT, "train: [images/train/a.jpg]", ""),
    ],
)
def test_a_yolo_export_is_read_by_its_folder_or_its_data_yaml(tmp_path, folder, labels, config, listed):
    write(tmp_path / folder / "a.jpg")
    write(tmp_path / folder.replace("images", "labels") / "a.txt", labels)
    write(tmp_path / "train.txt", listed)
    assert_scene(write(tmp_path / "data.yaml", NAMES + config))
    assert_scene(tmp_path)


def test_cvats_darknet_export(tmp_path):
    write(tmp_path / "obj_train_data/a.jpg"), write(tmp_path / "obj_train_data/a.txt", YOLO_TEXT)
    write(tmp_path / "obj.names", "car\nbus\n"), write(tmp_path / "train.txt", "data/obj_train_data/a.jpg")
    assert_scene(tmp_path)


def test_an_absent_split_is_not_mistaken_for_another_folder(tmp_path, caplog):
    write(tmp_path / "images/a.jpg"), write(tmp_path / "labels/a.txt", YOLO_TEXT)
    assert set(find_splits(write(tmp_path / "data.yaml", NAMES + "train: images\nval: valid/images"))) == {"train"}
    assert "absent: val" in caplog.text


@pytest.mark.parametrize(
    "file_name",
    [
        "images/a b.jpg",
        "images\\4/a b.jpg",
        r"..\..\label-studio\label-studio\media\upload\4\a b.jpg",
        "/data/local-files/?d=flight/a%20b.jpg",
        "s3://bucket/flight/a%20b.jpg?signature=x/y",
    ],
)
def test_label_studios_coco_export_lists_its_own_storage(tmp_path, file_name):
    write(tmp_path / "images/a b.jpg"), write(tmp_path / "result.json", coco_json(file_name))
    assert_scene(tmp_path)
    (tmp_path / "images/a b.jpg").rename(tmp_path / "images/other.jpg")
    with pytest.raises(DataError, match="which is not beside it"):
        read_dataset(tmp_path)


def test_roboflows_parent_category_is_no_class_but_a_class_without_objects_is(tmp_path):
    categories = [{"id": 0, "name": "project", "supercategory": "none"}]
    categories += [{"id": n, "name": name, "supercategory": "project"} for n, name in ((3, "car"), (6, "bus"))]
    write(tmp_path / "a.jpg")
    assert_scene(write(tmp_path / "set.json", coco_json(categories=categories)))
    categories.append({"id": 9, "name": "person", "supercategory": "person"})
    write(tmp_path / "set.json", coco_json(categories=categories))
    assert read_dataset(tmp_path).class_names == ("car", "bus", "person")


def test_a_box_that_cvat_turned_gives_the_box_around_it(tmp_path):
    content = json.loads(coco_json())
    content["annotations"][0]["attributes"] = {"occluded": False, "rotation": 90.0}
    write(tmp_path / "images/default/a.jpg")
    write(tmp_path / "annotations/instances_default.json", json.dumps(content))
    np.testing.assert_allclose(read_dataset(tmp_path).records[0].xyxy, [[5, 25, 45, 55], XYXY[1]])


def test_each_of_cvats_subsets_has_its_own_images_and_its_xml_is_named(tmp_path, caplog):
    for subset in ("east", "west"):
        image = write(tmp_path / "coco/images" / subset / "a.jpg")
        file = write(tmp_path / f"coco/annotations/instances_{subset}.json", coco_json())
        assert read_dataset(file).records[0].path == image
    write(tmp_path / "xml/images/a.jpg"), write(tmp_path / "xml/annotations.xml", "<annotations/>")
    assert not read_dataset(tmp_path / "xml").labelled and "annotations.xml is not read" in caplog.text
