"""One camera's publishers. Optional outputs are computed only while someone subscribes.

Each frame's `label` is its header.
"""

from typing import Any

from rclpy.qos import QoSProfile
from sensor_msgs.msg import Image
from std_msgs.msg import Header
from vision_msgs.msg import Detection2DArray, Detection3DArray, LabelInfo, VisionClass, VisionInfo
from visualization_msgs.msg import ImageMarker, MarkerArray

from vrf_msgs.msg import FrameTiming, TargetArray
from vrf_perception.detections import Detections
from vrf_perception.media.drawing import draw_detections
from vrf_perception.media.frame import Frame
from vrf_perception.messages import writing
from vrf_perception.pipeline import Result
from vrf_perception.ros.messages import LATCHED_QOS, image_message, make_header
from vrf_perception.ros.outputs.markers import target_markers
from vrf_perception.ros.topics import Topics
from vrf_perception.settings import Settings
from vrf_perception.shared_detector import ModelInfo


class Publishers:
    def __init__(self, topics: Topics, settings: Settings) -> None:
        self._detections = topics.publisher(Detection2DArray, "detections")
        self._timing = topics.publisher(FrameTiming, "timing")
        if settings.tracks_objects:
            self._tracks = topics.publisher(Detection2DArray, "tracks")
        if settings.geolocation:
            self._targets = topics.publisher(TargetArray, "targets")
            self._detections_3d = topics.publisher(Detection3DArray, "detections_3d")
            self._markers = topics.publisher(MarkerArray, "markers")
        self._live_tracks = topics.publisher(Detection2DArray, "live_tracks")
        self._overlay = topics.publisher(ImageMarker, "overlay")
        self._debug_image = topics.publisher(Image, "debug_image", QoSProfile(depth=1))
        # Created last: a client that has discovered these two has discovered all the others.
        self._vision_info = topics.publisher(VisionInfo, "vision_info", LATCHED_QOS)
        self._label_info = topics.publisher(LabelInfo, "label_info", LATCHED_QOS)

    def model(self, now_ns: int, model: ModelInfo, version: int) -> None:
        header = make_header(now_ns, "")
        classes = [VisionClass(class_id=index, class_name=name) for index, name in enumerate(model.class_names)]
        self._label_info.publish(LabelInfo(header=header, class_map=classes, threshold=float(model.threshold)))
        source = {"method": model.description, "database_location": model.weights, "database_version": version}
        self._vision_info.publish(VisionInfo(header=header, **source))

    def detections(self, result: Result) -> None:
        self._detections.publish(_serialize(result.frame.label, result.detections, result))

    def tracks(self, result: Result) -> None:
        assert result.tracks is not None
        self._tracks.publish(_serialize(result.frame.label, result.tracks, result))

    def targets(self, result: Result) -> None:
        assert result.targets is not None and result.viewpoint is not None
        header = Header(stamp=result.frame.label.stamp, frame_id=result.viewpoint.world_frame)
        targets, labels = result.targets, _labels(result)
        self._targets.publish(writing.serialize_targets(header, targets, labels))
        if self._detections_3d.get_subscription_count():
            self._detections_3d.publish(writing.serialize_detections_3d(header, targets, labels))
        if self._markers.get_subscription_count():
            self._markers.publish(target_markers(header, targets, result.model.class_names))

    def live_is_wanted(self) -> bool:
        return bool(self._live_tracks.get_subscription_count() or self._overlay.get_subscription_count())

    def live(self, frame: Frame, boxes: Detections, result: Result) -> None:
        if self._live_tracks.get_subscription_count():
            self._live_tracks.publish(_serialize(frame.label, boxes, result))
        if self._overlay.get_subscription_count():
            self._overlay.publish(writing.serialize_overlay(frame.label, boxes))

    def debug_image(self, result: Result) -> None:
        if self._debug_image.get_subscription_count():
            drawn = draw_detections(result.bgr, result.boxes, result.model.class_names)
            self._debug_image.publish(image_message(drawn, result.frame.label))

    def timing(self, **fields: Any) -> None:
        if self._timing.get_subscription_count():
            self._timing.publish(FrameTiming(**fields))


def _serialize(header: Header, boxes: Detections, result: Result) -> bytes:
    return writing.serialize_detections(header, boxes, _labels(result), result.settings.hypothesis_threshold)


def _labels(result: Result) -> tuple[str, ...]:
    """What `class_id` holds for each class."""
    names = result.model.class_names
    return names if result.settings.class_id_format == "name" else tuple(map(str, range(len(names))))
