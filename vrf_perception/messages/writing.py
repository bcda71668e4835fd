"""The node's large messages as CDR bytes. Building 300 detections as rclpy objects takes 80 times as long.

Offsets and alignment count from the end of the four-byte encapsulation header.
"""

import functools
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from vrf_perception.detections import Detections
from vrf_perception.geo import Objects, Targets
from vrf_perception.media.drawing import class_colour

LITTLE_ENDIAN = b"\x00\x01\x00\x00"

# Lengths in doubles.
_HYPOTHESIS = 1 + 7 + 36  # score, pose, covariance
_QUATERNION_W = 7  # from the score
_BOX = 5  # centre x, y, theta, width, height

_LINE_LIST, _ADD = 2, 0
_LINE_WIDTH = 2.0
_OUTLINE = [0, 1, 2, 1, 2, 1, 2, 3, 2, 3, 0, 3, 0, 3, 0, 1]  # x, y of both ends of a box's four sides, from xyxy
_NO_ROTATION = (0.0, 0.0, 0.0, 1.0)
_UNKNOWN_HEADING = np.pi**2 / 3  # the variance of an angle that could be anything


def pack_string(text: str) -> bytes:
    """A string field, padded so that the next field is aligned to four bytes."""
    data = text.encode() + b"\0"
    return struct.pack("<I", len(data)) + data + bytes(-len(data) % 4)


def pack_header(header: Any) -> bytes:
    """A std_msgs/Header, padded like `pack_string`."""
    return struct.pack("<iI", header.stamp.sec, header.stamp.nanosec) + pack_string(header.frame_id)


def serialize_detections(
    header: Any, found: Detections, labels: Sequence[str], hypothesis_threshold: float = 1.0
) -> bytes:
    """A Detection2DArray whose objects each have their best class, then the others that reach the threshold."""
    stamped = pack_header(header)
    opening = stamped + struct.pack("<I", len(found))
    if not len(found):
        return LITTLE_ENDIAN + opening
    owner, class_id = _hypotheses(found.scores, hypothesis_threshold)
    counts = np.bincount(owner)
    last = counts.cumsum() - 1
    first = last - counts + 1
    label_words, label_lengths = _label_words(tuple(labels))
    id_words, id_lengths = _id_words(found)
    header_words = np.frombuffer(stamped, "<u4")

    # Cut after each run of doubles, the stream is one piece a hypothesis, and each piece starts aligned to eight
    # bytes. An object's first piece opens with the id of the object before, then its own header and count.
    lead = np.zeros(len(owner), np.intp)
    lead[first] = np.append(len(opening) // 4, id_lengths[:-1]) + len(header_words) + 1
    numbers = np.full(len(owner), _HYPOTHESIS)
    numbers[last] += _BOX
    lengths = (lead + label_lengths[class_id] + 1) // 2 + numbers
    ends = lengths.cumsum()
    label_at = 2 * (ends - lengths) + lead
    score_at = ends - numbers

    message = np.zeros(2 + 2 * ends[-1] + id_lengths[-1], "<u4")  # one spare word in front aligns the doubles
    message[1 : 2 + len(opening) // 4] = np.frombuffer(LITTLE_ENDIAN + opening, "<u4")
    words, doubles = message[2:], message[2 : 2 + 2 * ends[-1]].view("<f8")
    count_at = label_at[first] - 1
    words[count_at[:, None] + np.arange(-len(header_words), 0)] = header_words
    words[count_at] = counts
    _scatter(words, label_at, label_words[class_id])
    _scatter(words, 2 * ends[last], id_words)
    doubles[score_at] = found.scores[owner, class_id]
    doubles[score_at + _QUATERNION_W] = 1.0
    left, top, right, bottom = found.xyxy.T.astype(np.float64)
    box_at = ends[last] - _BOX
    doubles[box_at], doubles[box_at + 1] = (left + right) / 2, (top + bottom) / 2
    doubles[box_at + 3], doubles[box_at + 4] = right - left, bottom - top
    return message[1:].tobytes()


def _hypotheses(scores: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """The object and the class of each hypothesis, object by object and best first."""
    likely = scores >= threshold
    likely[np.arange(len(scores)), scores.argmax(1)] = True
    owner, class_id = likely.nonzero()
    return owner, class_id[np.lexsort((-scores[owner, class_id], owner))]


@functools.lru_cache(maxsize=8)
def _label_words(labels: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    return _string_words(np.array([label.encode() for label in labels]))


def _id_words(found: Detections) -> tuple[np.ndarray, np.ndarray]:
    if found.track_id is None:
        return np.ones((len(found), 1), "<u4"), np.full(len(found), 2)
    return _string_words(found.track_id.astype("S"))


def _string_words(texts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Byte strings as zero-padded rows of CDR words, and the number of words that each really takes."""
    sizes = np.char.str_len(texts) + 1
    width = (sizes.max() + 3) // 4
    letters = texts.astype(f"S{4 * width}").view("<u4").reshape(-1, width)
    return np.column_stack([sizes.astype("<u4"), letters]), 1 + (sizes + 3) // 4


def _scatter(words: np.ndarray, starts: np.ndarray, rows: np.ndarray) -> None:
    """Writes each row from its start, but not its zeros, which may be padding that reaches into the next field."""
    row, column = rows.nonzero()
    words[starts[row] + column] = rows[row, column]


class _Stream(bytearray):
    """A message's bytes. Everything that is added ends on a multiple of four."""

    def __init__(self, header: Any) -> None:
        super().__init__(LITTLE_ENDIAN + pack_header(header))

    def add_aligned(self, data: bytes) -> None:
        """Adds eight-byte fields."""
        self.extend(bytes((len(self) - len(LITTLE_ENDIAN)) % 8) + data)

    def add_count(self, count: int) -> None:
        self.extend(struct.pack("<I", count))


def serialize_targets(header: Any, targets: Targets, labels: Sequence[str]) -> bytes:
    """A vrf_msgs/TargetArray."""
    rows = np.column_stack(
        [
            targets.tracks.confidence,
            targets.positions,
            targets.position_covariances.reshape(-1, 9),
            targets.velocities,
            targets.velocity_covariances.reshape(-1, 9),
            np.zeros(len(targets)),
            np.full((len(targets), 3), np.nan) if targets.geodetic is None else targets.geodetic,
        ]
    ).astype("<f8")
    rows.view("<u8")[:, -4] = targets.geodetic is not None  # has_fix, and its padding
    stream = _Stream(header)
    stream.add_count(len(targets))
    pieces = [
        struct.pack("<Q", identity) + label + bytes(len(label) % 8) + row
        for (identity, label), row in zip(_names(targets.tracks, labels), _bytes_of(rows), strict=True)
    ]
    if pieces:
        stream.add_aligned(b"".join(pieces))
    stream.add_count(targets.unplaced)
    return bytes(stream)


def serialize_objects(header: Any, objects: Objects) -> bytes:
    """A vrf_msgs/MapObjectArray."""
    numbers = [objects.scores, objects.sightings, objects.stamps, objects.positions, objects.radii, objects.sizes]
    rows = np.column_stack([*numbers, objects.geodetic]).astype("<f8")
    rows.view("<u8")[:, 1] = objects.sightings
    labels, flags = (
        map(pack_string, objects.classes),
        zip(np.isfinite(rows[:, -3]).tolist(), objects.moving.tolist(), objects.standing.tolist(), strict=True),
    )
    stream = _Stream(header)
    stream.add_count(len(objects))
    for identity, label, row, flag in zip(objects.ids.tolist(), labels, rows, flags, strict=True):
        path = objects.paths.get(identity)
        stream.add_aligned(struct.pack("<Q", identity) + label)
        stream.add_aligned(row.tobytes() + struct.pack("<???xI", *flag, 0 if path is None else len(path)))
        if path is not None:
            stream.add_aligned(path[:, 1:4].astype("<f8").tobytes())
    return bytes(stream)


def serialize_detections_3d(header: Any, targets: Targets, labels: Sequence[str]) -> bytes:
    """A vision_msgs/Detection3DArray. The hypothesis's pose is the target's position, and the box stands on it."""
    covariances = np.zeros((len(targets), 6, 6))
    covariances[:, :3, :3], covariances[:, 5, 5] = targets.position_covariances, _UNKNOWN_HEADING
    upright = np.tile(_NO_ROTATION, (len(targets), 1))
    hypotheses = [targets.tracks.confidence, targets.positions, upright, covariances.reshape(-1, 36)]
    boxes = [targets.positions + targets.sizes * (0, 0, 0.5), upright, targets.sizes]
    rows = np.column_stack(hypotheses + boxes).astype("<f8")
    opening = pack_header(header) + struct.pack("<I", 1)
    stream = _Stream(header)
    stream.add_count(len(targets))
    for (identity, label), row in zip(_names(targets.tracks, labels), rows, strict=True):
        stream.extend(opening + label)
        stream.add_aligned(row.tobytes() + pack_string(str(identity)))
    return bytes(stream)


def serialize_overlay(header: Any, found: Detections) -> bytes:
    """A visualization_msgs/ImageMarker with every box in one LINE_LIST, coloured by class."""
    points = np.zeros((8 * len(found), 3), "<f8")
    points[:, :2] = found.xyxy[:, _OUTLINE].reshape(-1, 2)
    palette = np.array([(*class_colour(index)[::-1], 255) for index in range(found.scores.shape[1])]) / 255
    stream = _Stream(header)
    stream.extend(pack_string("boxes") + struct.pack("<3i", 0, _LINE_LIST, _ADD))
    stream.add_aligned(bytes(3 * 8))  # position
    stream.extend(struct.pack("<5f", _LINE_WIDTH, *palette[0]) + bytes(4 + 4 * 4 + 8))  # no fill, no lifetime
    stream.add_count(len(points))
    if len(points):
        stream.add_aligned(points.tobytes())
    stream.add_count(4 * len(found))
    stream.extend(palette[found.class_id].repeat(4, 0).astype("<f4").tobytes())
    return bytes(stream)


def _bytes_of(rows: np.ndarray) -> list[bytes]:
    return np.ascontiguousarray(rows).view(f"V{rows.shape[1] * rows.itemsize}").ravel().tolist()


def _names(tracks: Detections, labels: Sequence[str]) -> list[tuple[int, bytes]]:
    assert tracks.track_id is not None
    packed = [pack_string(label) for label in labels]
    return list(zip(tracks.track_id.tolist(), (packed[index] for index in tracks.class_id.tolist()), strict=True))
