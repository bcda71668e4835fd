import json

import numpy as np
import PIL.Image
import pytest
from sample_data import BUS, CAR, XYXY, YOLO_TEXT, coco_json, visdrone_det, visdrone_video, write

from vrf_perception.datasets import find_splits, read_dataset
from vrf_perception.datasets.records import OTHER, REGION
from vrf_perception.errors import DataError


def assert_scene(data):
    first = data.records[0]
    np.testing.assert_allclose(first.xyxy, XYXY)
    assert [data.class_names[index] for index in first.class_id] == ["car", "bus"]
    assert (first.width, first.height) == (200, 100)
    assert first.path.is_file()


def uavdt(root):
    for name, split in (("M0101", "train"), ("M0203", "test")):
        truth = root / "UAV-benchmark-MOTD_v1.0" / "GT"
        write(truth / f"{name}_gt_whole.txt", "1,5,10,20,30,40,1,1,1\n1,6,100,50,50,25,1,1,3\n")
        write(truth / f"{name}_gt_ignore.txt", "2,9,0,0,50,10,1,-1,-1\n" if split == "test" else "")
        write(root / "M_attr" / split / f"{name} _attr.txt", "1,0,0")
        for frame in (1, 2):
            write(root / "UAV-benchmark-M" / name / f"img{frame:06d}.jpg")
    return root


def test_visdrone_det_keeps_regions_and_others_apart_from_objects(tmp_path):
    data = read_dataset(visdrone_det(tmp_path))
    assert_scene(data)
    assert data.records[0].ignored.tolist() == [[0, 0, 50, 10], [160, 10, 180, 30]]
    assert data.records[0].ignored_class.tolist() == [REGION, OTHER]
    assert data.records[1].xyxy.shape == (0, 4)
    assert not data.is_video


def test_a_score_of_zero_makes_a_crowd(tmp_path):
    write(visdrone_det(tmp_path) / "annotations" / "b.txt", "1,2,3,4,0,4,0,0")
    crowd = read_dataset(tmp_path).records[1]
    assert (len(crowd.xyxy), crowd.ignored_class.tolist()) == (0, [CAR])


def test_visdrone_sequences_have_identities_and_frames_without_objects(tmp_path):
    data = read_dataset(visdrone_video(tmp_path))
    assert_scene(data)
    assert [(r.sequence, r.frame, r.track_id.tolist()) for r in data][1:4] == [
        ("uav1", 2, [0, 2]),
        ("uav1", 3, []),
        ("uav2", 1, [0, 2]),
    ]
    assert data.has_identities
    assert [r.name for r in read_dataset(tmp_path / "sequences" / "uav2")] == [f"uav2/000000{n}" for n in (1, 2, 3)]


def test_uavdt_is_split_by_its_attribute_files(tmp_path):
    assert set(find_splits(uavdt(tmp_path))) == {"train", "test"}
    data = read_dataset(tmp_path)
    assert_scene(data)
    assert [(r.sequence, r.ignored.tolist()) for r in data] == [("M0203", []), ("M0203", [[0, 0, 50, 10]])]
    assert read_dataset(tmp_path / "UAV-benchmark-M" / "M0101").records[0].track_id.tolist() == [5, 6]


@pytest.mark.parametrize(
    ("annotations", "image"),
    [
        ("annotations/instances_val2017.json", "val2017/a.jpg"),
        ("annotations/instances_val.json", "images/val/a.jpg"),
        ("valid/_annotations.coco.json", "valid/a.jpg"),
        ("annotations/instances_default.json", "images/a.jpg"),
        ("labels.JSON", "data/a.jpg"),
    ],
)
def test_coco_layouts(tmp_path, annotations, image):
    write(tmp_path / "set" / image)
    file = write(tmp_path / "set" / annotations, coco_json())
    for path in (tmp_path / "set", file):
        data = read_dataset(path)
        assert_scene(data)
        assert data.records[0].path == tmp_path / "set" / image
        assert (data.records[0].area.tolist(), data.records[0].ignored_class.tolist()) == ([900, 1250], [0])


def test_coco_categories_of_one_name_are_one_class_and_a_note_is_no_annotation(tmp_path):
    categories = [{"id": 0, "name": "car"}, {"id": 3, "name": "car "}, {"id": 6, "name": "bus"}]
    write(tmp_path / "images" / "a.jpg"), write(tmp_path / "annotations" / "README.txt", "Hello, world")
    write(tmp_path / "annotations" / "set.json", coco_json(categories=categories))
    assert read_dataset(tmp_path).class_names == ("car", "bus")
    assert_scene(read_dataset(tmp_path))


def test_coco_never_takes_another_splits_image_of_the_same_name(tmp_path):
    write(tmp_path / "train" / "a.jpg")
    with pytest.raises(DataError, match=r"lists a\.jpg"):
        read_dataset(write(tmp_path / "annotations" / "val.json", coco_json()))


@pytest.mark.parametrize(
    ("image", "label", "extra"),
    [
        (
            "images/val/a.jpg",
            "labels/val/a.txt",
            {"data.yaml": "path: /gone\nval: images/val\nnames: {0: car, 1: bus}"},
        ),
        ("valid/images/a.jpg", "valid/labels/a.txt", {"data.yaml": "val: ../valid/images\nnames: [car, bus]"}),
        ("images/x/a.jpg", "labels/x/a.txt", {"d.yml": "val: v.txt\nnames: [car, bus]", "v.txt": "./images/x/a.jpg"}),
        ("images/a.jpg", "labels/a.txt", {"classes.txt": "car\nbus\n", "notes.json": '{"categories": []}'}),
        ("images/a.jpg", "annotations/a.txt", {"classes.txt": "car\nbus\n"}),
        ("a.PNG", "a.TXT", {"classes.txt": "car\r\nbus"}),
    ],
)
def test_yolo_layouts(tmp_path, image, label, extra):
    write(tmp_path / image)
    for name, text in {label: YOLO_TEXT, **extra}.items():
        write(tmp_path / name, text)
    assert_scene(read_dataset(tmp_path))


def test_yolo_polygons_give_their_boxes_and_an_image_without_a_file_is_background(tmp_path):
    write(tmp_path / "images" / "a.jpg"), write(tmp_path / "images" / "b.jpg")
    write(tmp_path / "labels" / "a.txt", "2 0.1 0.2 0.5 0.2 0.3 0.6")
    data = read_dataset(tmp_path)
    assert [r.xyxy.tolist() for r in data] == [[[20, 20, 100, 60]], []]
    assert data.class_names == ("0", "1", "2")


def test_the_splits_of_a_download_are_found_and_val_is_the_default(tmp_path):
    for name in ("train", "val/VisDrone2019-DET-val", "test-dev"):
        visdrone_det(tmp_path / f"VisDrone2019-DET-{name}")
    write(tmp_path / "VisDrone2019-DET-test-challenge" / "images" / "a.jpg")
    write(tmp_path / "preview.png")
    assert set(find_splits(tmp_path)) == {"train", "val", "test-dev", "test-challenge"}
    assert read_dataset(tmp_path).name == "VisDrone2019-DET-val"
    assert not read_dataset(tmp_path, "test-challenge").labelled
    with pytest.raises(DataError, match="no split 'dev': choose the split from test-challenge, test-dev, train, val"):
        read_dataset(tmp_path, "dev")


def test_two_val_splits_are_not_guessed_between(tmp_path):
    visdrone_det(tmp_path / "VisDrone2019-DET-val"), visdrone_video(tmp_path / "VisDrone2019-MOT-val")
    with pytest.raises(DataError, match="several data sets"):
        read_dataset(tmp_path)
    assert read_dataset(tmp_path, "VisDrone2019-MOT-val/val").is_video


def test_original_annotations_win_over_converted_ones(tmp_path):
    write(visdrone_det(tmp_path) / "labels" / "a.txt", YOLO_TEXT)
    assert read_dataset(tmp_path).records[0].class_id.tolist() == [CAR, BUS]


def test_a_photo_turned_by_exif_has_its_upright_size(tmp_path):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    PIL.Image.new("RGB", (200, 100)).save(tmp_path / "a.jpg", exif=exif)
    (photo,) = read_dataset(tmp_path)
    assert (photo.width, photo.height) == (100, 200)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"images": [{"id": 7, "file_name": "a.jpg", "width": 400, "height": 200}]}, "annotates it at 400x200"),
        ({"annotations": [{"image_id": 8, "category_id": 3, "bbox": [1, 1, 1, 1]}]}, "annotation 1 needs"),
        ({"annotations": [{"image_id": 7, "category_id": 3, "bbox": [1, 1, -1, 1]}]}, "annotation 1 needs"),
        ({"images": [{"id": 7}]}, "'file_name' is missing"),
        ({"categories": [{"id": float("inf"), "name": "car"}]}, "is not COCO ground truth"),
        ({"categories": [{"id": 3, "name": None}]}, "a category has no name"),
    ],
)
def test_bad_coco_is_explained(tmp_path, changes, message):
    write(tmp_path / "a.jpg")
    with pytest.raises(DataError, match=message):
        read_dataset(write(tmp_path / "set.json", coco_json(**changes)))


def test_what_is_not_a_data_set_is_explained(tmp_path):
    with pytest.raises(DataError, match="is not a data set"):
        read_dataset(tmp_path)
    with pytest.raises(DataError, match="is not COCO ground truth"):
        read_dataset(write(tmp_path / "results.json", json.dumps([{"image_id": 1}])))
    (visdrone_det(tmp_path) / "annotations" / "b.txt").unlink()
    with pytest.raises(DataError, match=r"has no annotations/b\.txt"):
        read_dataset(tmp_path)


def test_real_visdrone_val(shared):
    data = read_dataset(shared / "data" / "visdrone-val")
    assert (len(data), sum(len(r.xyxy) for r in data)) == (548, 38_759)
