"""One camera's publishers. Optional outputs are computed only while someone subscribes."""

from typing import Any

from rclpy.qos import QoSProfile
from sensor_msgs.msg import Image
from std_msgs.msg import Header
from vision_msgs.msg import Detection2DArray, Detection3DArray, LabelInfo, VisionClass, VisionInfo
from visualization_msgs.msg import ImageMarker, MarkerArray

from vrf_msgs.msg import FrameTiming, TargetArray
from vrf_perception.detections import Detections
from vrf_perception.media.drawing import draw_detections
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

    def detections(self, header: Header, result: Result, settings: Settings) -> None:
        labels, threshold = _labels(result.model, settings), settings.hypothesis_threshold
        self._detections.publish(writing.serialize_detections(header, result.detections, labels, threshold))

    def tracks(self, header: Header, result: Result, settings: Settings) -> None:
        assert result.tracks is not None
        labels, threshold = _labels(result.model, settings), settings.hypothesis_threshold
        self._tracks.publish(writing.serialize_detections(header, result.tracks, labels, threshold))

    def targets(self, header: Header, result: Result, settings: Settings) -> None:
        """`header` names the world frame."""
        assert result.targets is not None
        targets, labels = result.targets, _labels(result.model, settings)
        self._targets.publish(writing.serialize_targets(header, targets, labels))
        if self._detections_3d.get_subscription_count():
            self._detections_3d.publish(writing.serialize_detections_3d(header, targets, labels))
        if self._markers.get_subscription_count():
            self._markers.publish(target_markers(header, targets, result.model.class_names))

    def live_is_wanted(self) -> bool:
        return bool(self._live_tracks.get_subscription_count() or self._overlay.get_subscription_count())

    def live(self, header: Header, boxes: Detections, model: ModelInfo, settings: Settings) -> None:
        if self._live_tracks.get_subscription_count():
            labels, threshold = _labels(model, settings), settings.hypothesis_threshold
            self._live_tracks.publish(writing.serialize_detections(header, boxes, labels, threshold))
        if self._overlay.get_subscription_count():
            self._overlay.publish(writing.serialize_overlay(header, boxes))

    def debug_image(self, header: Header, result: Result) -> None:
        if self._debug_image.get_subscription_count():
            drawn = draw_detections(result.bgr, result.boxes, result.model.class_names)
            self._debug_image.publish(image_message(drawn, header))

    def timing(self, **fields: Any) -> None:
        if self._timing.get_subscription_count():
            self._timing.publish(FrameTiming(**fields))


def _labels(model: ModelInfo, settings: Settings) -> tuple[str, ...]:
    """What `class_id` holds for each class."""
    names = model.class_names
    return names if settings.class_id_format == "name" else tuple(map(str, range(len(names))))
