import json
import os
import sys

import hypothesis
import hypothesis.strategies as st
import numpy as np
import PIL.Image
import pytest
import yaml
from rosbags.rosbag2 import Writer
from sample_data import CLASSES, coco_json, visdrone_det, visdrone_video, write
from scipy.spatial.transform import Rotation
from videos import write_video

from vrf_perception.bags import truth
from vrf_perception.bags.reading import Bag
from vrf_perception.bags.sources import write_bag, write_flight
from vrf_perception.bags.truth import read_truth
from vrf_perception.bags.writing import new_bag
from vrf_perception.cli import main
from vrf_perception.datasets import read_dataset
from vrf_perception.errors import ConfigError, DataError
from vrf_perception.media.images import read_image
from vrf_perception.messages import typestore as messages
from vrf_perception.messages.reading import parse_boxes, stamp_of
from vrf_perception.simulation import Flight


def coco(root):
    write(root / "a.jpg"), write(root / "set.json", coco_json())
    return root


def serialized(msgtype, fields, little_endian=True):
    return bytes(
        messages.typestore().serialize_cdr(messages.build(msgtype, fields), msgtype, little_endian=little_endian)
    )


def decoded(bag, topic):
    return [bag.decode(data, bag.types[topic]) for _, _, data in bag.messages(topic)]


def sqlite_bag(path, rows):
    """As a user's recorder would write it, from rows of topic, type, time and bytes."""
    with Writer(path, version=9) as writer:
        types = {topic: msgtype for topic, msgtype, _, _ in rows}
        made = {
            topic: writer.add_connection(topic, kind, typestore=messages.typestore()) for topic, kind in types.items()
        }
        for topic, _, time, data in rows:
            writer.write(made[topic], time, data)
    return path


@pytest.mark.parametrize("layout", [visdrone_det, visdrone_video, coco])
def test_a_bag_holds_the_original_bytes_and_all_of_the_truth(tmp_path, layout):
    data = read_dataset(layout(tmp_path / "data"))
    assert main(["bag", str(tmp_path / "data"), str(tmp_path / "out")]) == 0
    with Bag(tmp_path / "out" / "out.mcap") as bag:
        back, stamps = read_truth(bag)
        assert [image.data.tobytes() for image in decoded(bag, bag.image_topic())] == [
            r.path.read_bytes() for r in data
        ]
        assert [stamp for _, stamp, _ in bag.frames(bag.image_topic())] == stamps
        assert {(info.width, info.height, info.k[0]) for info in decoded(bag, "/camera_info")} == {(200, 100, 0)}
    assert (back.class_names, back.format, back.has_identities) == (data.class_names, data.format, data.has_identities)
    for original, copy in zip(data, back, strict=True):
        for field in ("name", "sequence", "frame", "width", "xyxy", "class_id", "ignored", "ignored_class", "area"):
            np.testing.assert_array_equal(getattr(copy, field), getattr(original, field), field)
        assert not data.has_identities or copy.track_id.tolist() == original.track_id.tolist()


def test_the_metadata_is_what_humble_and_later_read_and_sequences_are_kept_apart(tmp_path):
    write_bag(str(visdrone_video(tmp_path / "data")), tmp_path / "out", fps=10, raw=True)
    metadata = yaml.safe_load((tmp_path / "out" / "metadata.yaml").read_text())["rosbag2_bagfile_information"]
    assert (metadata["storage_identifier"], metadata["relative_file_paths"]) == ("mcap", ["out.mcap"])
    profiles = [topic["topic_metadata"]["offered_qos_profiles"] for topic in metadata["topics_with_message_count"]]
    assert {yaml.safe_load(text)[0]["reliability"] for text in profiles} == {1}
    with Bag(tmp_path / "out") as bag:
        seconds, stamps, _ = zip(*bag.frames("/image_raw"), strict=True)
        picture = bag.pictures(None, stamps[:1])[stamps[0]]
    assert seconds == pytest.approx([0, 0.1, 0.2, 10.2, 10.3, 10.4])
    np.testing.assert_array_equal(picture, read_image(tmp_path / "data" / "sequences" / "uav1" / "0000001.jpg"))


@pytest.mark.parametrize(("name", "orientation"), [("a.jpg", 6), ("a.bmp", 1), ("a.png", 1)])
def test_frames_show_what_the_annotator_saw(tmp_path, name, orientation):
    exif, file = PIL.Image.Exif(), tmp_path / name
    exif[0x0112] = orientation
    PIL.Image.fromarray(np.random.default_rng(0).integers(0, 255, (20, 30, 3), np.uint8)).save(file, exif=exif)
    write_bag(str(tmp_path), tmp_path / "out")
    with Bag(tmp_path / "out") as bag:
        data, stamps = read_truth(bag)
        np.testing.assert_array_equal(bag.pictures(None, stamps)[stamps[0]], read_image(file))
    assert not data.labelled


def test_a_videos_frames_keep_their_times_and_a_loss_keeps_the_bag_and_fails(tmp_path, capsys):
    times = [0, 0.1, 0.2, 0.7, 1.2, 3]
    clip = write_video(tmp_path / "clip.mp4", times)
    assert main(["bag", str(clip), str(tmp_path / "out")]) == 0
    with Bag(tmp_path / "out") as bag:
        assert [seconds for seconds, _, _ in bag.frames(bag.image_topic())] == pytest.approx(times)
    clip.write_bytes(clip.read_bytes()[:-20])
    assert main(["bag", str(clip), str(tmp_path / "cut")]) == 1 and "5 frames were read" in capsys.readouterr().err
    with Bag(tmp_path / "cut") as bag:
        assert bag.count(bag.image_topic()) == 5


def test_the_flights_bag_projects_its_cars_into_their_boxes(tmp_path):
    flight = Flight(frames=2, width=320, height=192, tilt=30)
    with new_bag(tmp_path / "out") as writer:
        write_flight(writer, flight)
    with Bag(tmp_path / "out") as bag:
        (data, stamps), info = read_truth(bag), decoded(bag, "/camera_info")[1]
        body = next(m for m in decoded(bag, "/tf") if m.transforms[0].header.stamp == info.header.stamp)
        chain = [body.transforms[0].transform, decoded(bag, "/tf_static")[0].transforms[0].transform]
        pose_stamps = [stamp_of(message) for _, _, message in bag.messages("/pose")]
    points = flight[1].positions
    for step in chain:
        turn, shift = step.rotation, step.translation
        points = Rotation.from_quat([turn.x, turn.y, turn.z, turn.w]).inv().apply(points - [shift.x, shift.y, shift.z])
    pixels, boxes = (points / points[:, 2:] @ info.k.reshape(3, 3).T)[:, :2], data.records[1].xyxy
    assert len(boxes) > 5 and ((boxes[:, :2] - 2 < pixels) & (pixels < boxes[:, 2:] + 2)).all()
    assert pose_stamps[0] < stamps[0] and pose_stamps[-1] > stamps[-1]


def test_nothing_is_overwritten_and_a_failure_leaves_nothing(tmp_path):
    data = visdrone_video(tmp_path / "data")
    with pytest.raises(ConfigError, match="never overwritten"):
        write_bag(str(data), data)
    write(data / "sequences" / "uav2" / "0000002.jpg", "not a picture")
    with pytest.raises(DataError, match=r"0000002\.jpg"):
        write_bag(str(data), tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def test_a_bag_from_a_later_release_is_explained(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(truth, "VERSION", 2)
        write_bag(str(visdrone_det(tmp_path / "data")), tmp_path / "out")
    with Bag(tmp_path / "out") as bag, pytest.raises(DataError, match="version 2"):
        read_truth(bag)


@pytest.mark.parametrize("command", ["replay", "evaluate"])
def test_a_missing_scorer_is_named_before_the_input_is_even_opened(capsys, monkeypatch, command):
    monkeypatch.setitem(sys.modules, "hotcoco", None)
    monkeypatch.delitem(sys.modules, "vrf_perception.evaluation.protocols.coco", raising=False)
    monkeypatch.delattr("vrf_perception.evaluation.protocols.coco", raising=False)
    assert main([command, "absent"]) == 1 and "hotcoco is missing" in capsys.readouterr().err


def test_a_folder_for_the_lines_is_refused_before_the_replay(tmp_path, capsys):
    assert main(["replay", "absent", "--save-lines", str(tmp_path)]) == 1
    assert f"{tmp_path} exists already" in capsys.readouterr().err


def test_a_users_bag_gets_unique_stamps_and_its_camera_is_not_guessed(tmp_path):
    unstamped = serialized(messages.IMAGE, {})
    topics = ["/left/image_raw"] * 3 + ["/left/depth/image", "/debug_image"]
    with Bag(sqlite_bag(tmp_path / "one", [(topic, messages.IMAGE, 50, unstamped) for topic in topics])) as bag:
        assert [(stamp, stamp_of(data)) for _, stamp, data in bag.frames(bag.image_topic())] == [
            (50, 50),
            (51, 51),
            (52, 52),
        ]
        assert read_truth(bag) is None
    with Bag(sqlite_bag(tmp_path / "two", [(topic, messages.IMAGE, 1, unstamped) for topic in ("/a", "/b")])) as bag:
        assert bag.image_topic("b") == "/b"
        with pytest.raises(ConfigError, match="--image-topic /a or /b"):
            bag.image_topic()


def detection(left, name="car", score=0.9, track=""):
    box = {"center": {"position": {"x": left + 15, "y": 40}}, "size_x": 30, "size_y": 40}
    return {"bbox": box, "id": track, "results": [{"hypothesis": {"class_id": name, "score": score}}]}


@pytest.mark.parametrize("together", [True, False])
def test_recorded_detections_are_scored_without_a_node(tmp_path, capsys, together):
    write_bag(str(visdrone_video(tmp_path / "data", ["uav1"])), tmp_path / "truth", fps=10)
    with Bag(tmp_path / "truth") as bag:
        rows = [(topic, bag.types[topic], time, data) for topic, time, data in bag.messages(*bag.types)]
        stamps = read_truth(bag)[1]
    rows = rows if together else []
    labels = {"class_map": [{"class_id": index, "class_name": name} for index, name in enumerate(CLASSES)]}
    rows.append(("/cam/label_info", messages.LABEL_INFO, stamps[0], serialized(messages.LABEL_INFO, labels)))
    for stamp in stamps[:2]:
        for topic, track in (("/cam/detections", ""), ("/cam/tracks", "x"), ("/cam/live_tracks", "x")):
            found = detection(10, "3", track=track)
            array = serialized(messages.DETECTIONS, {"header": messages.header(stamp, ""), "detections": [found]})
            rows.append((topic, messages.DETECTIONS, stamp + 25_000_000, array))
    command = [
        "replay",
        str(sqlite_bag(tmp_path / "run", rows)),
        "--recorded",
        "--json",
        "--html",
        str(tmp_path / "r.html"),
    ]
    assert main(command if together else [*command, "--truth", str(tmp_path / "truth")]) == 0
    figures = json.loads(capsys.readouterr().out)
    assert (figures["coco"]["AP"], figures["tracking"]["MOTA"], figures["replay"]["dropped"]) == (50, 50, 1)
    assert figures["replay"].get("latency_ms", {}).get("p50") == (pytest.approx(25, abs=0.01) if together else None)
    assert figures.get("live_tracks", {}).get("in_time") == (2 if together else None)
    assert "data:image/jpeg" in (tmp_path / "r.html").read_text()


def test_a_simulators_ground_truth_needs_no_details(tmp_path, capsys):
    def row(topic, stamp, *found):
        fields = {"header": messages.header(stamp, ""), "detections": found}
        return topic, messages.DETECTIONS, stamp, serialized(messages.DETECTIONS, fields)

    truth_row = row("/ground_truth", 5, detection(10, score=0), detection(100, "bus", score=0))
    assert (
        main(["replay", str(sqlite_bag(tmp_path / "a", [truth_row, row("/out", 5, detection(10))])), "--recorded"]) == 0
    )
    assert "COCO, 500 a frame   50.0" in capsys.readouterr().out
    assert main(["replay", str(sqlite_bag(tmp_path / "b", [truth_row, row("/out", 6)])), "--recorded"]) == 1
    assert "must copy each frame's header" in capsys.readouterr().err


TEXT = st.text("abé0", max_size=9)
HYPOTHESES = st.dictionaries(TEXT, st.floats(0, 1), max_size=3)


@hypothesis.given(TEXT, st.lists(st.tuples(st.integers(-99, 4000), TEXT, HYPOTHESES), max_size=4), st.booleans())
def test_the_quick_reader_agrees_with_the_serializer_at_every_alignment(frame_id, objects, little_endian):
    header = messages.header(1_234_567_890_123, frame_id)
    found = [
        detection(left, track=track)
        | {"header": header, "results": [{"hypothesis": {"class_id": k, "score": v}} for k, v in scores.items()]}
        for left, track, scores in objects
    ]
    data = serialized(messages.DETECTIONS, {"header": header, "detections": found}, little_endian)
    boxes = parse_boxes(data)
    assert stamp_of(data) == 1_234_567_890_123
    assert boxes.xyxy.tolist() == [[left, 20, left + 30, 60] for left, _, _ in objects]
    assert boxes.ids == [track for _, track, _ in objects]
    read = {
        (row, name): score for name, columns in boxes.hypotheses.items() for row, score in zip(*columns, strict=True)
    }
    assert read == {(row, name): score for row, (_, _, scores) in enumerate(objects) for name, score in scores.items()}
    with pytest.raises(DataError, match="cut short"):
        parse_boxes(data[: len(data) // 2])


def test_a_name_in_latin_1_is_printed_as_it_is_on_disk(tmp_path, capsysbinary):
    assert main(["bag", str(visdrone_det(tmp_path / "data")), str(tmp_path / os.fsdecode(b"\xe9t\xe9"))]) == 0
    assert capsysbinary.readouterr().out.endswith(b"/\xe9t\xe9\n")
