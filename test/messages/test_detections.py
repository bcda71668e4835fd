import json
from pathlib import Path

import numpy as np
import pytest
from ament_index_python import get_package_share_directory
from hypothesis import given
from hypothesis import strategies as st
from rclpy.serialization import deserialize_message
from vision_msgs.msg import Detection2D, Detection2DArray, ObjectHypothesis, ObjectHypothesisWithPose

from vrf_perception import Detections
from vrf_perception.messages.writing import serialize_detections
from vrf_perception.ros.messages import make_header

UPSTREAM_HASHES = {  # of vision_msgs 4.1; each covers the types that it contains
    "Detection2DArray": "214274120007f4a683866481336b70310268cfa107aebe9d594a6acf75bda968",
    "Detection3DArray": "793f5eab9595ac1c0da07873cc859db42eae51f0ee76056db8562515d830e018",
    "LabelInfo": "3d37df4015cdf660cc851c51897f2acd957e1ca6205ba0a99aebffb9406b0783",
    "VisionInfo": "95d3116a17484ad91c9a2686e1d54890bbfc3ff6c6a2de137738c4950d45d284",
}
names = st.text("abcé_ ", max_size=13)


def as_message(header, found, labels, threshold):
    """The slow and obvious way."""
    message = Detection2DArray(header=header)
    for row, (left, top, right, bottom) in enumerate(found.xyxy.tolist()):
        one = Detection2D(header=header, id="" if found.track_id is None else str(found.track_id[row]))
        one.bbox.center.position.x, one.bbox.center.position.y = (left + right) / 2, (top + bottom) / 2
        one.bbox.size_x, one.bbox.size_y = right - left, bottom - top
        for rank, column in enumerate(np.argsort(-found.scores[row], kind="stable")):
            if rank == 0 or found.scores[row, column] >= threshold:
                hypothesis = ObjectHypothesis(class_id=labels[column], score=float(found.scores[row, column]))
                one.results.append(ObjectHypothesisWithPose(hypothesis=hypothesis))
        message.detections.append(one)
    return message


@given(names, st.lists(names, min_size=1, max_size=5, unique=True), st.integers(0, 7), st.floats(0, 1), st.booleans())
def test_the_bytes_are_what_rclpy_reads_and_writes_at_every_alignment(frame_id, labels, count, threshold, tracked):
    random = np.random.default_rng(count)
    ids = 10 ** random.integers(0, 13, count) if tracked else None
    found = Detections(np.sort(random.uniform(0, 4000, (count, 4))), random.random((count, len(labels))), ids)
    header = make_header(1_700_000_000_123_456_789, frame_id)
    expected = as_message(header, found, labels, threshold)
    assert deserialize_message(serialize_detections(header, found, labels, threshold), Detection2DArray) == expected


@pytest.mark.parametrize("name", UPSTREAM_HASHES)
def test_vision_msgs_is_the_same_on_the_wire_as_upstream(name):
    description = Path(get_package_share_directory("vision_msgs"), "msg", f"{name}.json")
    if not description.is_file():
        pytest.skip("Humble has no type hashes")
    hashes = {entry["type_name"]: entry["hash_string"] for entry in json.loads(description.read_text())["type_hashes"]}
    assert hashes[f"vision_msgs/msg/{name}"] == f"RIHS01_{UPSTREAM_HASHES[name]}"
