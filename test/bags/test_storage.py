"""Bags as rosbag2 leaves them."""

import shutil
import sqlite3

import numpy as np
import pytest
import yaml
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer

from vrf_perception.bags.reading import Bag
from vrf_perception.errors import DataError
from vrf_perception.messages import typestore as messages

FRAMES = 40
PLUGINS = pytest.mark.parametrize("plugin", [StoragePlugin.MCAP, StoragePlugin.SQLITE3], ids=["mcap", "db3"])


def frame(second):
    pixels = np.random.default_rng(second).integers(0, 256, 200 * 200, np.uint8)
    fields = {"header": messages.header(second * 10**9, "camera"), "encoding": "mono8", "data": pixels}
    image = messages.build(messages.IMAGE, fields | {"width": 200, "height": 200, "step": 200})
    return bytes(messages.typestore().serialize_cdr(image, messages.IMAGE))


def record(path, plugin, mode=None, payloads=None):
    """Returns the storage file."""
    writer = Writer(path, version=8, storage_plugin=plugin)
    if mode:
        writer.set_compression(mode, CompressionFormat.ZSTD)
    with writer:
        connection = writer.add_connection("/image", messages.IMAGE, typestore=messages.typestore())
        for second, data in enumerate(payloads or map(frame, range(1, FRAMES + 1)), 1):
            writer.write(connection, second * 10**9, data)
    return next(file for file in path.iterdir() if file.suffix != ".yaml")


def frames_of(path):
    with Bag(path) as bag:
        return [data for _, _, data in bag.frames("/image")]


@PLUGINS
@pytest.mark.parametrize("mode", [CompressionMode.MESSAGE, CompressionMode.FILE])
def test_a_compressed_bag_is_read_by_its_folder_or_its_file(tmp_path, plugin, mode):
    file = record(tmp_path / "bag", plugin, mode)
    assert frames_of(file) == frames_of(file.parent) == [frame(second) for second in range(1, FRAMES + 1)]


@PLUGINS
def test_a_reindexed_bag_is_read_although_its_metadata_disagrees_with_its_file(tmp_path, plugin):
    record(tmp_path / "bag", plugin, CompressionMode.MESSAGE)
    metadata = yaml.safe_load((tmp_path / "bag/metadata.yaml").read_text())
    described = metadata["rosbag2_bagfile_information"]
    described |= {"compression_mode": "", "compression_format": "", "topics_with_message_count": []}
    (tmp_path / "bag/metadata.yaml").write_text(yaml.safe_dump(metadata))
    assert len(frames_of(tmp_path / "bag")) == FRAMES


@pytest.mark.parametrize(
    ("plugin", "mode", "tail"),
    [
        (StoragePlugin.MCAP, None, b""),
        (StoragePlugin.MCAP, CompressionMode.MESSAGE, bytes(100)),
        (StoragePlugin.MCAP, CompressionMode.STORAGE, b""),
        (StoragePlugin.MCAP, CompressionMode.FILE, b""),
        (StoragePlugin.SQLITE3, None, b""),
    ],
)
@pytest.mark.parametrize("kept", [0.4, 0.9])
def test_a_bag_cut_off_by_a_battery_pull_is_read_as_far_as_it_is_whole(tmp_path, caplog, plugin, mode, tail, kept):
    file = record(tmp_path / "bag", plugin, mode)
    (tmp_path / "bag/metadata.yaml").unlink()
    file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)] + tail)
    found = frames_of(tmp_path / "bag")
    assert kept * FRAMES - 5 <= len(found) <= kept * FRAMES
    assert found == [frame(second) for second in range(1, len(found) + 1)]
    assert caplog.text.count("is cut off or damaged") == 1


def test_the_files_of_a_split_recording_follow_each_other_without_metadata(tmp_path):
    (tmp_path / "bag").mkdir()
    for number in (9, 10):
        file = record(tmp_path / str(number), StoragePlugin.MCAP, payloads=[frame(number)])
        file.rename(tmp_path / f"bag/flight_{number}.mcap")
    (tmp_path / "bag/flight_11.mcap").touch()
    assert frames_of(tmp_path / "bag") == [frame(9), frame(10)]


def test_messages_left_in_sqlites_write_ahead_log_are_read_and_no_file_is_changed(tmp_path):
    database = sqlite3.connect(record(tmp_path / "live", StoragePlugin.SQLITE3, payloads=[frame(1)]))
    database.execute("PRAGMA journal_mode = WAL")
    database.execute("INSERT INTO messages (topic_id, timestamp, data) VALUES (1, ?, ?)", (2 * 10**9, frame(2)))
    database.commit()
    left = shutil.copytree(tmp_path / "live", tmp_path / "left")
    database.close()
    before = {file: file.read_bytes() for file in left.iterdir()}
    assert frames_of(left) == [frame(1), frame(2)]
    assert {file: file.read_bytes() for file in left.iterdir()} == before


def test_a_frame_that_dds_would_drop_is_never_sent(tmp_path, caplog):
    assert frames_of(record(tmp_path / "a", StoragePlugin.MCAP, payloads=[frame(1)[:99], frame(2)])) == [frame(2)]
    assert "not a valid sensor_msgs/msg/Image" in caplog.text
    with pytest.raises(DataError, match="no whole message on /image"):
        frames_of(record(tmp_path / "b", StoragePlugin.MCAP, payloads=[b"nonsense" * 9]))


@pytest.mark.parametrize("name", ["a.mcap", "a.db3", "a.db3.zstd", "a.bag"])
def test_a_file_that_is_no_bag_is_refused(tmp_path, name):
    (tmp_path / name).write_text("not a bag" * 99)
    with pytest.raises(DataError, match="ROS 2 bag"):
        Bag(tmp_path / name)
