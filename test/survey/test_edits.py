"""Photos that were turned, cropped or resized after the camera had tagged them."""

import cv2
import numpy as np
import pytest
from blob_node import BlobDetector
from geotagged import HEIGHT, WIDTH, picture, write_photo

from vrf_perception import Settings
from vrf_perception.errors import DataError
from vrf_perception.survey import Supplied, edits, mosaic, survey
from vrf_perception.survey.photos import Photos

PLACES = [(0, 12, 0), (0, 24, 0), (10, 24, 180), (10, 12, 180)]  # east, north and heading
SIZE = {40962: WIDTH, 40963: HEIGHT}
VIEWER = {0x0131: "Microsoft Windows Photo Viewer 10.0"}


def write(folder, edit=np.copy, edited=(2,), places=PLACES, pitch=90, keep_thumbnail=False, **tags):
    for index, (east, north, heading) in enumerate(places):
        bgr = picture(east, north, 40, heading, pitch, textured=True)
        thumbnail = cv2.resize(bgr + 20, (160, 120), interpolation=cv2.INTER_AREA) if keep_thumbnail else None
        bgr, own = (edit(bgr), tags) if index in edited else (bgr, {})
        write_photo(folder / f"{index}.jpg", east, north, heading, pitch, 7 * index, bgr, thumbnail=thumbnail, **own)
    return folder


def read(folder):
    """The degrees by which each photo is turned, the errors, and the notes."""
    errors = []
    try:
        photos = Photos(folder, Supplied(), Settings(), errors.append)
    except DataError:
        return {}, str(errors), []
    return {frame.file: frame.rotation for frame in photos}, str(errors) if errors else "", photos.notes


@pytest.mark.parametrize("quarters", [1, 2, 3])
def test_a_turned_photo_gives_the_clean_files_objects_and_boxes_in_its_own_pixels(tmp_path, monkeypatch, quarters):
    monkeypatch.setattr(mosaic, "SIDE", 200)
    clean = survey(write(tmp_path / "a"), tmp_path / "clean", make_detector=BlobDetector)
    folder = write(tmp_path / "b", lambda bgr: np.rot90(bgr, quarters))
    turned = survey(folder, tmp_path / "turned", make_detector=BlobDetector)
    assert turned.sightings.tolist() == clean.sightings.tolist() == [4] * 4
    assert np.sort(turned.positions, 0) == pytest.approx(np.sort(clean.positions, 0), abs=0.05)
    assert "are turned back: 2.jpg" in (tmp_path / "turned/map.html").read_text()
    rows = [line.split(",") for line in (tmp_path / "turned/sightings.csv").read_text().splitlines()]
    boxes, stored = np.array([row[6:10] for row in rows if row[0] == "2.jpg"], float), cv2.imread(f"{folder}/2.jpg")
    assert [stored[int(y), int(x)].max() > 150 for x, y in (boxes[:, :2] + boxes[:, 2:]) / 2] == [True] * 4


@pytest.mark.parametrize(("edited", "pitch"), [((2, 3), 90), ((0, 1, 2, 3), 90), ((1,), 65)])
def test_a_whole_pass_or_flight_or_an_oblique_photo_is_turned_back(tmp_path, edited, pitch):
    turns, errors, _ = read(write(tmp_path, lambda bgr: np.rot90(bgr, 2), edited, pitch=pitch))
    assert (turns, errors) == ({f"{index}.jpg": 180 * (index in edited) for index in range(4)}, "")


@pytest.mark.parametrize("quarters", [1, 2])
def test_a_lone_photo_is_turned_back_by_its_thumbnail(tmp_path, quarters):
    folder = write(tmp_path, lambda bgr: np.rot90(bgr, quarters), [0], PLACES[:1], keep_thumbnail=True, exif=SIZE)
    assert read(folder)[0] == {"0.jpg": 90 * quarters}


@pytest.mark.parametrize(
    ("quarters", "exif", "count"), [(1, {}, 1), (1, SIZE, 1), (2, VIEWER, 1), (2, {}, 2)], ids=str
)  # the last are two photos from one place, of which either may be the turned one
def test_a_turn_that_nothing_decides_is_named(tmp_path, quarters, exif, count):
    places = [(0, 12, 0), (0, 12, 40)][:count]
    turns, errors, _ = read(write(tmp_path, lambda bgr: np.rot90(bgr, quarters), [0], places, exif=exif))
    assert not turns and "0.jpg seems to have been turned" in errors


@pytest.mark.parametrize(
    ("rows", "columns", "options", "sign"),
    [
        (300, 300, {"exif": SIZE}, "shape"),
        (300, 330, {}, "shape"),
        (240, 320, {}, "shows the ground larger"),
        (240, 320, {"keep_thumbnail": True}, "thumbnail shows more"),
        (291, 388, {"HasCrop": "True"}, "tags say so"),
    ],
)
def test_a_cropped_photo_is_named_and_the_rest_are_used(tmp_path, rows, columns, options, sign):
    turns, errors, _ = read(write(tmp_path, lambda bgr: bgr[:rows, :columns], **options))
    assert turns == {"0.jpg": 0, "1.jpg": 0, "3.jpg": 0} and "2.jpg was cropped" in errors and sign in errors


@pytest.mark.parametrize(
    "options",
    [
        {"edit": lambda bgr: cv2.resize(bgr, (267, 200)), "exif": SIZE, "keep_thumbnail": True},
        {"exif": VIEWER},
        {"error": (-4, 6)},
        {"GimbalYawDegree": 205},
    ],
)
def test_a_photo_that_was_resized_or_turned_back_or_has_a_poor_pose_is_used_as_it_is(tmp_path, options):
    assert read(write(tmp_path, **options)) == ({f"{index}.jpg": 0 for index in range(4)}, "", [])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_tag_is_undone_and_a_lone_photo_is_said_to_be_unconfirmed(tmp_path, orientation):
    write_photo(tmp_path / "a.jpg", 0, 12, exif={0x0112: orientation})
    (frame,) = photos = Photos(tmp_path, Supplied(), Settings(), pytest.fail)
    assert cv2.absdiff(frame.bgr, picture(0, 12)).max() < 10
    assert photos.notes == ["photos whose tags no overlapping photo confirms: a.jpg"]


def test_the_pairs_compared_grow_with_the_photos_and_not_with_their_square(tmp_path, monkeypatch):
    pairs = []
    monkeypatch.setattr(edits, "overlap", lambda *pair: pairs.append(pair))
    for index in range(30):
        write_photo(tmp_path / f"{index}.jpg", index % 6, index // 6, second=index, bgr=np.zeros((30, 40, 3), np.uint8))
    assert len(read(tmp_path)[0]) == 30 and 30 <= len(pairs) <= 30 * edits.MOST_TRIED


@pytest.mark.parametrize(("flight", "turned"), [("brighton", {"DJI_0027.JPG": 180}), ("tuniu", {})])
def test_real_photos(shared, flight, turned):
    turns, errors, _ = read(folder := shared / "data/geotagged" / flight / "photos")
    assert (turns, errors) == ({path.name: 0 for path in folder.iterdir()} | turned, "")
