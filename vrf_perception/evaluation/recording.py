"""Scores a bag in which a node's detections were recorded. It needs no ROS."""

import posixpath

from vrf_perception.bags.reading import Bag
from vrf_perception.errors import DataError
from vrf_perception.evaluation.classes import Criteria
from vrf_perception.evaluation.deliveries import Deliveries, Truth
from vrf_perception.evaluation.scoring import Evaluation
from vrf_perception.messages.reading import NANOSECONDS, parse_boxes, stamp_of
from vrf_perception.messages.typestore import DETECTIONS, LABEL_INFO

NOT_DETECTIONS = ("ground_truth", "tracks")


def evaluate_recording(
    bag: Bag, truth: Truth | None, criteria: Criteria, topic: str | None = None, image_topic: str | None = None
) -> Evaluation:
    """Latency runs from when the recorder got a frame until it got the answer, if it recorded both."""
    topic = bag.choose(topic, (DETECTIONS,), "--recorded", NOT_DETECTIONS)
    if topic is None:
        raise DataError(f"{bag.path} holds no recorded detections; its topics are {', '.join(bag.types) or 'none'}")
    tracks_topic, labels_topic = (posixpath.join(posixpath.dirname(topic), name) for name in ("tracks", "label_info"))
    class_names = _class_names(bag, labels_topic, topic, tracks_topic) or (truth[0].class_names if truth else ())
    deliveries = Deliveries(bag.name, truth, class_names or ("object",), criteria)
    image_topic = bag.image_topic(image_topic)
    numbers: dict[str, int] = {}
    for name, time, data in bag.messages(topic, tracks_topic, image_topic or topic):
        stamp = stamp_of(data)
        if name == image_topic:
            deliveries.sent[stamp] = time / NANOSECONDS
            continue
        found = parse_boxes(data).detections(class_names or ("object",), numbers)
        if name == topic:
            if stamp in deliveries.received:
                raise DataError(f"{bag.path}: stamps repeat on {topic}, so answers cannot be paired with frames")
            deliveries.add_answer(stamp, time / NANOSECONDS, found)
        if name == tracks_topic and (found.track_id is not None or not len(found)):
            deliveries.add_tracks(stamp, found)
    if (stamps := truth[1] if truth else deliveries.sent) and deliveries.received.keys().isdisjoint(stamps):
        raise DataError(f"no message on {topic} has the stamp of a frame: a detector must copy each frame's header")
    return deliveries.evaluate("recorded", f"{topic} in {bag.path}")


def _class_names(bag: Bag, labels_topic: str, *topics: str) -> tuple[str, ...]:
    """From label_info if that was recorded, and otherwise the names that occur."""
    for _, _, data in bag.messages(labels_topic):
        return tuple(entry.class_name for entry in bag.decode(data, LABEL_INFO).class_map)
    return tuple(sorted({name for _, _, data in bag.messages(*topics) for name in parse_boxes(data).hypotheses}))
