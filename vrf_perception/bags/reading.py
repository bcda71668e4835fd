"""Reads MCAP and sqlite3 bags, one message at a time."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.rosbag2 import Reader, ReaderError
from rosbags.serde import SerdeError

from vrf_perception.errors import ConfigError, DataError
from vrf_perception.media.encodings import decode_compressed, decode_raw
from vrf_perception.messages.reading import NANOSECONDS, restamped, stamp_of
from vrf_perception.messages.typestore import COMPRESSED_IMAGE, IMAGE, typestore

NOT_A_CAMERA = ("debug_image", "depth")


class Bag:
    """A rosbag2 folder, or one .mcap or .db3 file. Use it in a `with` block.

    Attributes:
        types: the message type of each topic that has messages.
    """

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise DataError(f"{path} does not exist")
        if path.is_dir() and not (path / "metadata.yaml").exists():
            raise DataError(f"{path} has no metadata.yaml: name its .mcap or .db3 file, or make a bag with `vrf bag`")
        self.path, self.name = path, path.resolve().stem
        with self._reading():
            self._reader = Reader(path.parent if path.name == "metadata.yaml" else path)
            self._reader.open()
        self.types = {each.topic: each.msgtype for each in self._reader.connections if each.msgcount}

    def __enter__(self) -> Bag:
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.close()

    def count(self, topic: str) -> int:
        return sum(each.msgcount for each in self._reader.connections if each.topic == topic)

    def messages(self, *topics: str) -> Iterator[tuple[str, int, bytes]]:
        """Topic, time of recording in nanoseconds, and serialized message."""
        if connections := [each for each in self._reader.connections if each.topic in topics]:
            with self._reading():
                for connection, time, data in self._reader.messages(connections):
                    yield connection.topic, time, bytes(data)

    def decode(self, data: bytes, msgtype: str) -> Any:
        with self._reading():
            return typestore().deserialize_cdr(data, msgtype)

    def choose(self, asked: str | None, msgtypes: Collection[str], option: str, unless: Collection[str]) -> str | None:
        """The topic asked for, or else the only one of these types whose name has none of the words `unless`."""
        typed = [topic for topic, msgtype in self.types.items() if msgtype in msgtypes]
        if asked:
            if (topic := asked if asked in typed else f"/{asked}") not in typed:
                raise ConfigError(f"{self.path} has no {asked} of the right type; it has {', '.join(typed) or 'none'}")
            return topic
        likely = [topic for topic in typed if not any(word in topic.lower() for word in unless)]
        likely = [topic for topic in likely if not (topic.endswith("/compressed") and topic[:-11] in likely)]
        if len(likely) > 1:
            raise ConfigError(
                f"{self.path} has several topics that could be meant: give {option} {' or '.join(likely)}"
            )
        return likely[0] if likely else None

    def image_topic(self, asked: str | None = None) -> str | None:
        return self.choose(asked, (IMAGE, COMPRESSED_IMAGE), "--image-topic", NOT_A_CAMERA)

    def frames(self, topic: str) -> Iterator[tuple[float, int, bytes]]:
        """Seconds since the first frame, stamp and message. Answers are paired with frames by their stamps, so a
        stamp that is zero or was used before is replaced by the time of recording."""
        used, start = {0}, None
        for _, time, data in self.messages(topic):
            start = time if start is None else start
            if (stamp := stamp_of(data)) in used:
                stamp = time
                while stamp in used:
                    stamp += 1
                data = restamped(data, stamp)
            used.add(stamp)
            yield (time - start) / NANOSECONDS, stamp, data

    def pictures(self, asked: str | None, stamps: Collection[int]) -> dict[int, np.ndarray]:
        """The frames with these stamps, in BGR, as far as the bag has them and they can be decoded."""
        found = {}
        if topic := self.image_topic(asked):
            for _, stamp, data in self.frames(topic):
                if stamp in stamps:
                    with contextlib.suppress(DataError):
                        found[stamp] = self._picture(topic, data)
        return found

    def _picture(self, topic: str, data: bytes) -> np.ndarray:
        image = self.decode(data, self.types[topic])
        if self.types[topic] == COMPRESSED_IMAGE:
            return decode_compressed(image.data, image.format)
        return decode_raw(image.data, image.encoding, image.width, image.height, image.step, image.is_bigendian)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (ReaderError, SerdeError) as error:
            hint = "; a recording that was cut off needs `mcap recover` or `ros2 bag reindex`"
            raise DataError(f"{self.path} is not a readable ROS 2 bag ({str(error).rstrip('.')}){hint}") from None
