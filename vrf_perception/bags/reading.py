"""Reads MCAP and sqlite3 bags, one message at a time."""

from __future__ import annotations

import contextlib
import functools
import logging
import posixpath
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rosbags.serde import SerdeError

from vrf_perception.bags.storage import Message, Storage, storage_files
from vrf_perception.errors import ConfigError, DataError
from vrf_perception.media.encodings import FrameDecoder
from vrf_perception.media.video import BgrConverter
from vrf_perception.messages.reading import NANOSECONDS, restamped, stamp_of
from vrf_perception.messages.telemetry import TRANSPORTS
from vrf_perception.messages.typestore import COMPRESSED_IMAGE, IMAGE, typestores_for
from vrf_perception.messages.video import VIDEO_TYPES, VideoPackets, frame_id_of, is_video

NOT_A_CAMERA = ("debug_image", "depth")

log = logging.getLogger("vrf_perception")


class Picture(NamedTuple):
    label: Any  # that was given with its message
    frame_id: str
    to_bgr: Callable[[], np.ndarray]  # may raise `DataError`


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
            self._definitions = {kind: text for file in self._files for kind, text in file.definitions.items()}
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
        problem = (
            f"stores no definition of {msgtype}: source a workspace with the {msgtype.partition('/')[0]} that it was "
            "recorded with"
        )
        for store in typestores_for(msgtype, self._definitions.get(msgtype, "")):
            with contextlib.suppress(SerdeError):
                return store.deserialize_cdr(data, msgtype)
            problem = f"holds a message that is not a valid {msgtype}"
        raise DataError(f"{self.path} {problem}")

    def choose(self, asked: str | None, msgtypes: Collection[str], option: str, unless: Collection[str]) -> str | None:
        """The topic asked for, or else the only one of these types whose name has none of the words `unless`."""
        typed = [topic for topic, msgtype in self.types.items() if msgtype in msgtypes]
        if asked:
            if (topic := asked if asked in typed else f"/{asked}") not in typed:
                raise ConfigError(f"{self.path} has no {asked} of the right type; it has {', '.join(typed) or 'none'}")
            return topic
        likely = [topic for topic in typed if not any(word in topic.lower() for word in unless)]
        likely = [topic for topic in likely if set(likely).isdisjoint(_better_transports(topic))]
        if len(likely) > 1:
            raise ConfigError(
                f"{self.path} has several topics that could be meant: give {option} {' or '.join(likely)}"
            )
        return likely[0] if likely else None

    def image_topic(self, asked: str | None = None) -> str | None:
        return self.choose(asked, (IMAGE, COMPRESSED_IMAGE, *VIDEO_TYPES), "--image-topic", NOT_A_CAMERA)

    def is_video(self, topic: str) -> bool:
        return is_video(self.decode(next(self._valid_messages(topic))[1], self.types[topic]))

    def decoded(self, topic: str, labelled: Iterable[tuple[Any, bytes]]) -> Iterator[Picture]:
        """The pictures in the topic's messages, each of which comes with a label. They are converted on use.

        As in the node, H.264 and H.265 give no picture before the first key frame, or from a loss until the next.
        """
        images, packets, converter = FrameDecoder(), VideoPackets(), BgrConverter()
        for label, data in labelled:
            try:
                message = self.decode(data, self.types[topic])
            except DataError:
                continue
            frame_id = frame_id_of(message)
            if not is_video(message):
                yield Picture(label, frame_id, functools.partial(images.decode, message))
            elif coded := packets.coded(message, stamp_of(data), label):
                for frame in coded.decoder.decode(coded.packet, coded.time):
                    if (own := packets.label_of(frame)) is not None:
                        yield Picture(own, frame_id, converter.deferred(frame, 0.0).to_bgr)

    def decoded_frames(self, topic: str) -> Iterator[Picture]:
        """Labelled with the seconds and the stamp that `frames` gives."""
        return self.decoded(topic, (((seconds, stamp), data) for seconds, stamp, data in self.frames(topic)))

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
        found = {}
        if topic := self.image_topic(asked):
            for (_, stamp), _, to_bgr in self.decoded_frames(topic):
                if stamp in stamps:
                    with contextlib.suppress(DataError):
                        found[stamp] = to_bgr()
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


def _better_transports(topic: str) -> list[str]:
    """The topics that the node would rather take the same camera's frames from."""
    image, transport = posixpath.split(topic)
    if transport not in TRANSPORTS:
        return []
    return [image, *(f"{image}/{better}" for better in TRANSPORTS[: TRANSPORTS.index(transport)])]
