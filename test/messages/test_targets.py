"""The hand-packed messages, read back by rclpy's own deserializer."""

from dataclasses import replace

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
from rclpy.serialization import deserialize_message
from vision_msgs.msg import Detection3DArray
from visualization_msgs.msg import ImageMarker

from vrf_msgs.msg import MapObjectArray, TargetArray
from vrf_perception import Detections
from vrf_perception.geo import Objects, Targets
from vrf_perception.media.drawing import class_colour
from vrf_perception.messages.writing import (
    serialize_detections_3d,
    serialize_objects,
    serialize_overlay,
    serialize_targets,
)
from vrf_perception.ros.messages import make_header

names = st.text("abcé_", max_size=9)
cases = hypothesis.given(names, st.lists(names, min_size=3, max_size=3), st.lists(st.integers(1, 2**40), max_size=5))


def some_targets(ids):
    random, count = np.random.default_rng(0), len(ids)
    tracks = Detections(random.random((count, 4)), random.random((count, 3)), ids)
    return Targets(tracks, *(random.random((count, *shape)) for shape in ((3,), (3, 3), (3,), (3, 3), (3,))))


def xyz(vector):
    return [vector.x, vector.y, vector.z]


@pytest.mark.parametrize("has_fix", [False, True])
@cases
def test_targets(has_fix, frame_id, labels, ids):
    header, targets = make_header(1_500_000_007, frame_id), some_targets(ids)
    geodetic = targets.sizes * 90 if has_fix else None
    message = deserialize_message(
        serialize_targets(header, replace(targets, geodetic=geodetic, unplaced=4), labels), TargetArray
    )
    assert (message.header, message.unplaced, [target.id for target in message.targets]) == (header, 4, ids)
    for row, target in enumerate(message.targets):
        assert (target.class_id, target.score) == (labels[targets.tracks.class_id[row]], targets.tracks.confidence[row])
        assert xyz(target.position) + xyz(target.velocity) == [*targets.positions[row], *targets.velocities[row]]
        assert np.array_equal(target.position_covariance, targets.position_covariances[row].ravel())
        assert np.array_equal(target.velocity_covariance, targets.velocity_covariances[row].ravel())
        assert target.has_fix == has_fix
        expected = geodetic[row] if has_fix else [np.nan] * 3
        assert np.array_equal([target.latitude, target.longitude, target.altitude], expected, equal_nan=True)


@cases
def test_detections_3d(frame_id, labels, ids):
    header, targets = make_header(7, frame_id), some_targets(ids)
    message = deserialize_message(serialize_detections_3d(header, targets, labels), Detection3DArray)
    assert [(each.header, each.id) for each in message.detections] == [(header, str(identity)) for identity in ids]
    for row, detection in enumerate(message.detections):
        (result,) = detection.results
        assert result.hypothesis.class_id == labels[targets.tracks.class_id[row]]
        assert xyz(result.pose.pose.position) == targets.positions[row].tolist()
        assert np.array_equal(result.pose.covariance.reshape(6, 6)[:3, :3], targets.position_covariances[row])
        assert xyz(detection.bbox.size) == targets.sizes[row].tolist()
        assert detection.bbox.center.position.z == targets.positions[row, 2] + targets.sizes[row, 2] / 2
        assert detection.bbox.center.orientation.w == result.pose.pose.orientation.w == 1


@hypothesis.given(names, st.integers(0, 3))
def test_overlay(frame_id, count):
    header = make_header(7, frame_id)
    found = Detections([[1, 2, 3, 4]] * count, np.tile([0.1, 0.9], (count, 1)))
    message = deserialize_message(serialize_overlay(header, found), ImageMarker)
    assert (message.header, message.type, message.action) == (header, ImageMarker.LINE_LIST, ImageMarker.ADD)
    assert (message.scale, message.outline_color.a, message.filled) == (2, 1, 0)
    outline = [(1, 2), (3, 2), (3, 2), (3, 4), (3, 4), (1, 4), (1, 4), (1, 2)]
    assert [(point.x, point.y) for point in message.points] == outline * count
    colours = [tuple(round(255 * value) for value in (each.b, each.g, each.r)) for each in message.outline_colors]
    assert colours == [class_colour(1)] * 4 * count


@cases
def test_objects(frame_id, labels, ids):
    header, random, count = make_header(7, frame_id), np.random.default_rng(0), len(ids)
    scores, radii, sizes, stamps = random.random((4, count))
    positions, geodetic = random.random((2, count, 3))
    geodetic[::2], numbers = np.nan, np.arange(count)
    paths = {identity: random.random((2 + identity % 3, 7)) for identity in ids[1:3]}
    details = scores, numbers + 1, radii, sizes, stamps, numbers % 3 == 0, positions, geodetic
    objects = Objects(np.array(ids), tuple(labels), numbers % 3, *details, paths, numbers % 3 == 1)
    message = deserialize_message(serialize_objects(header, objects), MapObjectArray)
    assert (message.header, [each.id for each in message.objects]) == (header, ids)
    for row, each in enumerate(message.objects):
        assert (each.class_id, each.has_fix, each.standing) == (labels[row % 3], row % 2 == 1, row % 3 == 1)
        found = each.score, each.sightings, each.radius, each.size, each.last_seen, each.moving, xyz(each.position)
        np.testing.assert_equal([*found, [each.latitude, each.longitude, each.altitude]], [d[row] for d in details])
        assert list(map(xyz, each.path)) == (paths[each.id][:, 1:4].tolist() if each.id in paths else [])
