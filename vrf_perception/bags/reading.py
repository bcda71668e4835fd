"""Reads MCAP and sqlite3 bags, one message at a time."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.serde import SerdeError

from vrf_perception.bags.storage import Message, Storage, storage_files
from vrf_perception.errors import ConfigError, DataError
from vrf_perception.media.encodings import FrameDecoder
from vrf_perception.messages.reading import NANOSECONDS, restamped, stamp_of
from vrf_perception.messages.typestore import COMPRESSED_IMAGE, IMAGE, typestore

NOT_A_CAMERA = ("debug_image", "depth")

log = logging.getLogger("vrf_perception")


class Bag:
    """A rosbag2 folder, or one .mcap or .db3 file, compressed or not. Use it in a `with` block.

    Attributes:
        types: the message type of each topic that has messages.
    """

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise DataError(f"{path} does not exist")
        self.path, self.name = path, path.resolve().stem
        self._malformed: set[tuple[str, int]] = set()
        with contextlib.ExitStack() as stack:
            self._files = [stack.enter_context(Storage(file)) for file in storage_files(path)]
            for file in self._files:
                file.open()
            self.types = {
                topic: kind for file in self._files for topic, kind in file.types.items() if file.counts[topic]
            }
            if not self.types:
                raise DataError(f"{path} is not a readable ROS 2 bag: it holds no whole message")
            self._close = stack.pop_all().close

    def __enter__(self) -> Bag:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def count(self, topic: str) -> int:
        return sum(file.counts[topic] for file in self._files)

    def messages(self, *topics: str) -> Iterator[Message]:
        for file in self._files:
            yield from file.messages(topics)

    def decode(self, data: bytes, msgtype: str) -> Any:
        try:
            return typestore().deserialize_cdr(data, msgtype)
        except SerdeError:
            raise DataError(f"{self.path} holds a message that is not a valid {msgtype}") from None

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
        for time, data in self._valid_messages(topic):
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
        found, decoder = {}, FrameDecoder()
        if topic := self.image_topic(asked):
            for _, stamp, data in self.frames(topic):
                if stamp in stamps:
                    with contextlib.suppress(DataError):
                        found[stamp] = decoder.decode(self.decode(data, self.types[topic]))
        return found

    def _valid_messages(self, topic: str) -> Iterator[tuple[int, bytes]]:
        """Leaves out what cannot be deserialized. DDS would drop it unanswered, and a replay would wait for it."""
        found = False
        for _, time, data in self.messages(topic):
            try:
                self.decode(data, self.types[topic])
            except DataError as error:
                if (topic, time) not in self._malformed:
                    log.warning("%s: skipping the one on %s at %.3f s", error, topic, time / NANOSECONDS)
                self._malformed.add((topic, time))
                continue
            found = True
            yield time, data
        if not found:
            raise DataError(f"{self.path} has no whole message on {topic}")
