"""Whole surveys of coloured squares, from each kind of source."""

import csv
import json
import tracemalloc
from xml.etree import ElementTree

import numpy as np
import pytest
from blob_node import BlobDetector
from geotagged import (
    FOCAL,
    FOV,
    GREEN,
    HEIGHT,
    RED,
    THINGS,
    WIDTH,
    degrees,
    detector_of,
    metres,
    picture,
    write_flight,
    write_photo,
)

from vrf_perception import Settings
from vrf_perception.bags.writing import new_bag, stamp_at
from vrf_perception.cli import main
from vrf_perception.errors import ConfigError, DataError, InferenceError
from vrf_perception.media.video import VideoWriter
from vrf_perception.messages.typestore import header
from vrf_perception.survey import Supplied, mosaic, survey

TRUTH = np.array([thing[:2] for thing in THINGS])
FILES = ["map.html", "objects.csv", "objects.geojson", "objects.kml", "sightings.csv"]


@pytest.fixture(autouse=True)
def small_background(monkeypatch):
    monkeypatch.setattr(mosaic, "SIDE", 200)


def run(source, make_detector=BlobDetector, settings=None, **supplied):
    survey(source, source.parent / "out", settings, Supplied(**supplied), make_detector=make_detector)
    return written(source.parent / "out")


def written(folder):
    """The objects' places in metres from west to east, and their properties."""
    features = json.loads((folder / "objects.geojson").read_text())["features"]
    features.sort(key=lambda feature: feature["geometry"]["coordinates"])
    places = [metres(*feature["geometry"]["coordinates"][::-1]) for feature in features]
    return np.array(places), [feature["properties"] for feature in features]


def table(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_photos_of_two_passes_give_each_thing_once_in_every_file(tmp_path):
    places, objects = run(write_flight(tmp_path / "photos"))
    out = tmp_path / "out"
    assert sorted(path.name for path in out.iterdir()) == FILES and len(list(tmp_path.iterdir())) == 2
    assert places == pytest.approx(np.add(TRUTH, (2, 0)), abs=2)
    assert [(each["class"], each["sightings"]) for each in objects] == [("red", 4)] * 3 + [("green", 4)]
    assert (np.linalg.norm(places - TRUTH, axis=1) < [each["radius_m"] for each in objects]).all()
    sightings, ids = table(out / "sightings.csv"), sorted(each["id"] for each in objects)
    assert ",".join(sightings[0]) == "file,frame,stamp,id,class,score,x1,y1,x2,y2,latitude,longitude"
    assert sorted(int(row["id"]) for row in sightings) == sorted(4 * ids)
    assert (sightings[-1]["file"], sightings[-1]["frame"], sightings[-1]["stamp"]) == ("DJI_3.JPG", "3", "21.0")
    rows = table(out / "objects.csv")
    assert sorted(metres(float(row["latitude"]), float(row["longitude"])).tolist() for row in rows) == places.tolist()
    points = ElementTree.parse(out / "objects.kml").findall(".//{*}Point/{*}coordinates")
    assert sorted(metres(*map(float, point.text.split(",")[::-1])).tolist() for point in points) == places.tolist()


@pytest.mark.parametrize(
    "tags",
    [
        {},
        {"GimbalRollDegree": 180, "GimbalYawDegree": 220, "GimbalPitchDegree": -120},  # the same attitude
        {"exif": {0x0112: 6}},
        {
            "exif": {41989: 50},  # the calibration wins, and is in the pixels of the photo before it was shrunk
            "DewarpData": f"2020-01-01;{10 * FOCAL},{10 * FOCAL},0,0,0,0,0,0,0",
            "CalibratedOpticalCenterX": 5 * WIDTH,
            "CalibratedOpticalCenterY": 5 * HEIGHT,
        },
    ],
)
def test_one_oblique_photo(tmp_path, tags):
    places, _ = run(write_photo(tmp_path / "photos/a.jpg", -12, 4, heading=40, pitch=60, **tags).parent)
    assert places == pytest.approx(TRUTH, abs=0.3)


def test_a_car_of_another_colour_in_the_same_place_is_another_object(tmp_path):
    for second, colour in (0, RED), (7, RED), (600, GREEN):
        bgr = picture(0, 20, things=[(-3, 20, RED), (3, 20, colour)])
        write_photo(tmp_path / f"photos/{second}.jpg", 0, 20, second=second, bgr=bgr)
    _, objects = run(tmp_path / "photos", detector_of("", "van", "car"))
    assert [(each["class"], each["sightings"], each["standing"]) for each in objects] == [
        ("car", 3, True),
        ("van", 1, False),
    ]


def test_the_error_names_each_option_that_is_missing_and_the_options_supply_them(tmp_path):
    bare = dict.fromkeys(("RelativeAltitude", "GimbalYawDegree", "GimbalPitchDegree"))
    folder = write_photo(tmp_path / "photos/a.jpg", -12, 4, heading=40, pitch=60, exif={41989: None}, **bare).parent
    options = {"fov": FOV, "pitch": 60, "heading": 40, "height": 40}
    for name in options:
        with pytest.raises(DataError, match=rf"a.jpg lack [^,]*\(give --{name}\)\n"):
            run(folder, **options | {name: None})
    assert [path.name for path in tmp_path.iterdir()] == ["photos"]
    assert run(folder, **options)[0] == pytest.approx(TRUTH, abs=0.3)


def test_unusable_photos_are_named_after_the_rest_are_written(tmp_path):
    folder = write_flight(tmp_path / "photos")
    (folder / "empty.jpg").touch()
    (folder / "DJI_3.JPG").write_bytes((folder / "DJI_3.JPG").read_bytes()[:1500])
    with pytest.raises(DataError, match=r"(?s)empty.jpg.*DJI_3.JPG"):
        run(folder)
    assert [each["sightings"] for each in written(tmp_path / "out")[1]] == [3] * 4


def test_a_failure_leaves_no_folder_and_an_existing_one_is_kept(tmp_path):
    class Failing(BlobDetector):
        def batch(self, frames):
            raise InferenceError("out of memory")

    with pytest.raises(InferenceError):
        run(write_flight(tmp_path / "photos"), Failing)
    assert [path.name for path in tmp_path.iterdir()] == ["photos"]
    with pytest.raises(ConfigError, match="exists already"):
        survey(tmp_path / "photos", tmp_path / "photos")


def test_names_stay_text_in_a_spreadsheet_and_in_kml(tmp_path):
    write_photo(tmp_path / "<b>&/=1+1.jpg", 0, 20)
    run(tmp_path / "<b>&", detector_of("", '@SUM(1),"é"', "]]></name><x>\x07"))
    assert {row["file"] for row in table(tmp_path / "out/sightings.csv")} == {"'=1+1.jpg"}
    assert table(tmp_path / "out/objects.csv")[-1]["class"] == '\'@SUM(1),"é"'
    names = [name.text for name in ElementTree.parse(tmp_path / "out/objects.kml").findall(".//{*}name")]
    assert names[0] == "<b>&" and names[1].startswith("]]></name><x>") and len(names) == 5


@pytest.mark.parametrize(("height", "tiles"), [(4, 1), (6, 2), (40, 3)])
def test_tiles_follow_the_ground_resolution_up_to_the_pictures_own(tmp_path, height, tiles):
    chosen = []
    folder = write_photo(tmp_path / "photos/a.jpg", 0, 20, RelativeAltitude=height).parent
    run(folder, lambda **options: chosen.append(options["tiles"]) or BlobDetector(**options), Settings(resolution=128))
    assert chosen == [tiles]


def test_memory_does_not_hold_the_photos(tmp_path):
    peaks = []
    for count in (3, 30):
        for index in range(count):
            write_photo(tmp_path / f"{count}/{index}.jpg", 0, 20, second=index)
        tracemalloc.start()
        survey(tmp_path / str(count), tmp_path / f"out{count}", make_detector=BlobDetector)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 2 * 3 * WIDTH * HEIGHT


@pytest.mark.parametrize(
    ("tags", "supplied"),
    [
        ({"RelativeAltitude": 55, "AbsoluteAltitude": 540, "RtkFlag": 50}, {}),
        ({"RelativeAltitude": 55, "AbsoluteAltitude": 90}, {"takeoff": degrees(-80, 0)}),
        ({"RelativeAltitude": 55, "AbsoluteAltitude": 585, "RtkFlag": 50}, {"takeoff": degrees(-80, 0)}),
        ({"RelativeAltitude": None, "AbsoluteAltitude": 540}, {}),
        ({"RelativeAltitude": None, "AbsoluteAltitude": 90}, {"height": 40}),
    ],
)
def test_a_terrain_is_tied_to_take_off_which_is_15_m_below_the_ground_in_view(tmp_path, tags, supplied):
    folder = write_photo(tmp_path / "photos/a.jpg", -12, 4, heading=40, pitch=60, **tags).parent
    places, objects = run(folder, settings=write_terrain(tmp_path), **supplied)
    assert places == pytest.approx(TRUTH, abs=0.4) and objects[0]["altitude_m"] == pytest.approx(500, abs=0.1)


def test_a_terrain_file_among_the_photos_is_not_taken_for_one(tmp_path):
    folder = write_photo(tmp_path / "photos/a.jpg", -12, 4, 40, 60, RelativeAltitude=55, AbsoluteAltitude=90).parent
    places, _ = run(folder, settings=write_terrain(folder))
    assert len(places) == len(TRUTH)


def test_without_the_take_off_point_a_barometers_altitude_is_doubted(tmp_path):
    folder = write_photo(tmp_path / "photos/a.jpg", -12, 4, 40, 60, RelativeAltitude=55, AbsoluteAltitude=90).parent
    with pytest.raises(ConfigError, match="does not cover the flight"):
        run(folder, settings=write_terrain(tmp_path, east=9000))
    places, objects = run(folder, settings=write_terrain(tmp_path))
    assert (np.linalg.norm(places - TRUTH, axis=1) < [each["radius_m"] for each in objects]).all()


def write_terrain(folder, east=0):
    """400 m square in cells of 2 m: at 500 m, but at 485 m from 50 m west of the origin."""
    rasterio = pytest.importorskip("rasterio")
    (north, west), (south, right) = degrees(east - 200, 200), degrees(east + 200, -200)
    grid = rasterio.Affine((right - west) / 200, 0, west, 0, (south - north) / 200, north)
    with rasterio.open(folder / "dem.tif", "w", "GTiff", 200, 200, 1, "EPSG:4326", grid, "float32") as file:
        file.write(np.tile(np.where(np.arange(200) < 75, 485, 500), (1, 200, 1)).astype(np.float32))
    return Settings(terrain=str(folder / "dem.tif"))


def write_video(folder, line, seconds=4):
    """North at 5 m/s, with a subtitle each second."""
    with VideoWriter(folder / "DJI_1.MP4", 10) as video:
        for index in range(10 * seconds + 1):
            video.write(picture(0, 12 + index / 2))
    cues = (f"{n}\n00:00:0{n},000 --> 00:00:0{n + 1},000\n{line.format(*degrees(0, 12 + 5 * n))}\n\n" for n in range(5))
    (folder / "DJI_1.srt").write_text("".join(cues))
    return folder / "DJI_1.MP4"


def test_a_video_is_placed_between_its_subtitles_and_not_beyond_them(tmp_path, caplog):
    video = write_video(tmp_path, "GPS ({1:.7f}, {0:.7f}, 15), H 40.0m, G.PRY (-90.0°, 0.0°, 0.0°)", seconds=7)
    with pytest.raises(DataError, match=r"DJI_1.srt lacks the field of view \(give --fov\)$"):
        run(video)
    places, objects = run(video, fov=FOV)
    assert places == pytest.approx(TRUTH, abs=0.5) and not any(each["moving"] for each in objects)
    assert {int(row["frame"]) for row in table(tmp_path / "out/sightings.csv")} == set(range(0, 42, 2))
    assert "because the subtitles have no position at that time: 15" in caplog.text


def test_a_video_without_angles_or_a_height(tmp_path):
    video = write_video(tmp_path, "[focal_len : 240] [latitude : {0:.7f}] [longtitude : {1:.7f}] [altitude: 213.9]")
    with pytest.raises(DataError, match=r"--pitch.*--heading.*--height"):
        run(video)
    assert run(video, pitch=90, heading="course", height=40)[0] == pytest.approx(TRUTH, abs=0.5)


def write_bag(path, fix=True, info=True):
    """North at 5 m/s, and back after the estimator has moved its origin by 30 m. Poses arrive after their frames."""
    with new_bag(path, raw=True) as bag:
        for step in range(40):
            seconds, north = step / 5, 32 - abs(step - 20)
            stamped = {"header": header(stamp_at(seconds), "camera")}
            image = {"width": WIDTH, "height": HEIGHT, "encoding": "bgr8", "step": 3 * WIDTH, "data": picture(0, north)}
            bag.write("/cam/image_raw", "sensor_msgs/msg/Image", stamped | image, seconds)
            matrix = {"width": WIDTH, "height": HEIGHT, "k": [FOCAL, 0, 199.5, 0, FOCAL, 149.5, 0, 0, 1]}
            if info:
                bag.write("/cam/camera_info", "sensor_msgs/msg/CameraInfo", stamped | matrix, seconds)
            position = {"x": 30.0 * (step > 28), "y": north, "z": 40.0}
            pose = {"pose": {"position": position, "orientation": {"z": 0.5**0.5, "w": 0.5**0.5}}}
            stamped = {"header": header(stamp_at(seconds), "map")}
            bag.write("/mavros/local_position/pose", "geometry_msgs/msg/PoseStamped", stamped | pose, seconds + 0.1)
            place = dict(zip(("latitude", "longitude"), degrees(0, north), strict=True))
            if fix:
                bag.write("/gps", "sensor_msgs/msg/NavSatFix", stamped | place, seconds + 0.1)
    return path


def test_a_bag_with_a_fix(tmp_path):
    with pytest.raises(DataError, match=r"mount is unknown.*--pitch"):
        run(bag := write_bag(tmp_path / "bag"))
    assert run(bag, pitch=90)[0] == pytest.approx(TRUTH, abs=0.5)


def test_a_bag_without_a_fix_or_a_calibration_gives_metres(tmp_path):
    bag, out = write_bag(tmp_path / "bag", fix=False, info=False), tmp_path / "out"
    with pytest.raises(DataError, match="--fov"):
        run(bag, pitch=90)
    survey(bag, out, supplied=Supplied(FOV, 90, 0), make_detector=BlobDetector)
    places = sorted((float(row["x"]), float(row["y"])) for row in table(out / "objects.csv"))
    assert np.array(places) == pytest.approx(np.add(TRUTH, (30, 0)), abs=0.5)


def test_the_command(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("vrf_perception.inference.Detector", BlobDetector)
    folder, video = write_flight(tmp_path / "photos"), write_video(tmp_path, "[iso : 100]", seconds=0)
    for arguments, message in [
        ([folder, "--pitch", "-90"], "90 is straight down: give 90"),
        ([folder, "--heading", "north"], "--heading must be a number"),
        ([folder, "--fov", "course"], "--fov must be a number"),
        ([video], "DJI_1.srt lacks a position"),
        ([video.with_suffix(".srt")], "name the video"),
        ([tmp_path / "nothing"], "does not exist"),
    ]:
        assert main(["survey", *map(str, arguments), "-o", str(tmp_path / "out")]) == 1
        assert message in capsys.readouterr().err
    assert main(["survey", str(folder), "-o", str(tmp_path / "out"), "--classes", "red"]) == 0
    assert capsys.readouterr().out.startswith("3 objects (red 3): open ")
