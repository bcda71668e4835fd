"""Targets and the overlay as CDR bytes. Message objects would cost more than the detector on a crowded frame."""

import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from vrf_perception.detections import Detections
from vrf_perception.media.drawing import class_colour
from vrf_perception.messages.writing import LITTLE_ENDIAN, pack_header, pack_string

if TYPE_CHECKING:
    from vrf_perception.geo import Targets

_LINE_LIST, _ADD = 2, 0
_LINE_WIDTH = 2.0
_OUTLINE = [0, 1, 2, 1, 2, 1, 2, 3, 2, 3, 0, 3, 0, 3, 0, 1]  # x, y of both ends of a box's four sides, from xyxy
_NO_ROTATION = (0.0, 0.0, 0.0, 1.0)
_UNKNOWN_HEADING = np.pi**2 / 3  # the variance of an angle that could be anything


class _Stream(bytearray):
    """A message's bytes. Everything that is added ends on a multiple of four."""

    def __init__(self, header: Any) -> None:
        super().__init__(LITTLE_ENDIAN + pack_header(header))

    def add_aligned(self, data: bytes) -> None:
        """Adds eight-byte fields."""
        self.extend(bytes((len(self) - len(LITTLE_ENDIAN)) % 8) + data)

    def add_count(self, count: int) -> None:
        self.extend(struct.pack("<I", count))


def serialize_targets(
    header: Any, targets: "Targets", labels: Sequence[str], geodetic: np.ndarray | None, unplaced: int
) -> bytes:
    """A vrf_msgs/TargetArray."""
    rows = np.column_stack(
        [
            targets.tracks.confidence,
            targets.positions,
            targets.position_covariances.reshape(-1, 9),
            targets.velocities,
            targets.velocity_covariances.reshape(-1, 9),
            np.zeros(len(targets)),
            np.full((len(targets), 3), np.nan) if geodetic is None else geodetic,
        ]
    ).astype("<f8")
    rows.view("<u8")[:, -4] = geodetic is not None  # has_fix, and its padding
    stream = _Stream(header)
    stream.add_count(len(targets))
    for (identity, label), row in zip(_names(targets.tracks, labels), rows, strict=True):
        stream.add_aligned(struct.pack("<Q", identity) + label)
        stream.add_aligned(row.tobytes())
    stream.add_count(unplaced)
    return bytes(stream)


def serialize_detections_3d(header: Any, targets: "Targets", labels: Sequence[str]) -> bytes:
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


def _names(tracks: Detections, labels: Sequence[str]) -> list[tuple[int, bytes]]:
    assert tracks.track_id is not None
    packed = [pack_string(label) for label in labels]
    return list(zip(tracks.track_id.tolist(), (packed[index] for index in tracks.class_id.tolist()), strict=True))
