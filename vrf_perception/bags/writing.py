"""Writes data sets, videos and the rendered flight as rosbag2 folders in MCAP, one frame at a time."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final

import cv2
import numpy as np
from rosbags.interfaces import Connection, Qos, QosDurability, QosHistory, QosLiveliness, QosReliability, QosTime
from rosbags.rosbag2 import StoragePlugin, Writer

from vrf_perception.bags import truth
from vrf_perception.datasets.records import Dataset, Record
from vrf_perception.files import new_folder
from vrf_perception.media.contrast import AutoContrast
from vrf_perception.media.images import JPEG_QUALITY, image_header, read_image
from vrf_perception.messages import typestore as messages
from vrf_perception.messages.reading import NANOSECONDS

START = 1_700_000_000 * NANOSECONDS  # the data has no clock of its own
CAMERA_FRAME = "camera_optical"
ROSBAG2_VERSION: Final = 8  # the last whose QoS profiles Humble can read


class BagWriter:
    """Takes messages in time order. `seconds` count from the start of the bag."""

    def __init__(self, writer: Writer, raw: bool) -> None:
        self._writer, self._raw = writer, raw
        self._contrast = AutoContrast()
        self._connections: dict[str, Connection] = {}

    def write(self, topic: str, msgtype: str, fields: dict[str, Any], seconds: float) -> None:
        store = messages.typestore()
        if topic not in self._connections:
            qos = [_qos(latched=topic == "/tf_static")]
            self._connections[topic] = self._writer.add_connection(
                topic, msgtype, typestore=store, offered_qos_profiles=qos
            )
        data = store.serialize_cdr(messages.build(msgtype, fields), msgtype)
        self._writer.write(self._connections[topic], stamp_at(seconds), data)

    def write_frame(
        self,
        dataset: Dataset,
        record: Record,
        seconds: float,
        bgr: np.ndarray | None = None,
        camera_matrix: np.ndarray | None = None,
    ) -> None:
        """The picture, from `bgr` or else the record's file, with its CameraInfo and its ground truth."""
        header = messages.header(stamp_at(seconds), CAMERA_FRAME)
        info = {"header": header, "width": record.width, "height": record.height}  # all zeros means uncalibrated
        if camera_matrix is not None:
            info |= {"distortion_model": "plumb_bob", "d": np.zeros(5), "k": camera_matrix, "r": np.eye(3)}
            info["p"] = camera_matrix @ np.eye(3, 4)
        self.write("/camera_info", "sensor_msgs/msg/CameraInfo", info, seconds)
        if self._raw:
            bgr = read_image(str(record.path), self._contrast) if bgr is None else bgr
            image = {"height": bgr.shape[0], "width": bgr.shape[1], "step": 3 * bgr.shape[1], "encoding": "bgr8"}
            self.write("/image_raw", messages.IMAGE, image | {"header": header, "data": bgr}, seconds)
        else:
            codec, data = _compressed(Path(str(record.path)), self._contrast) if bgr is None else _encoded(bgr, "jpeg")
            image = {"header": header, "format": codec, "data": data}
            self.write("/image_raw/compressed", messages.COMPRESSED_IMAGE, image, seconds)
        for topic, msgtype, fields in truth.truth_messages(dataset, record, header, stamp_at(seconds)):
            self.write(topic, msgtype, fields, seconds)


@contextlib.contextmanager
def new_bag(path: Path, raw: bool = False) -> Iterator[BagWriter]:
    """The bag appears at `path` only if the block succeeds. `raw` stores bgr8 in place of JPEG."""
    with new_folder(path) as draft, Writer(draft, version=ROSBAG2_VERSION, storage_plugin=StoragePlugin.MCAP) as writer:
        writer.set_custom_data("vrf_perception_bag_version", str(truth.VERSION))
        yield BagWriter(writer, raw)


def stamp_at(seconds: float) -> int:
    return START + round(seconds * NANOSECONDS)


def _compressed(path: Path, contrast: AutoContrast) -> tuple[str, np.ndarray]:
    """The file's own bytes where ROS shows them as the annotator saw them; otherwise its pixels, without loss."""
    _, codec, orientation = image_header(path)
    if codec in ("JPEG", "MPO", "PNG") and orientation in (0, 1):  # many drone cameras save MPO, which is a JPEG
        return "png" if codec == "PNG" else "jpeg", np.fromfile(path, np.uint8)
    return _encoded(read_image(path, contrast), "png")


def _encoded(bgr: np.ndarray, codec: str) -> tuple[str, np.ndarray]:
    return codec, cv2.imencode(f".{codec}", bgr, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY] if codec == "jpeg" else [])[1]


def _qos(latched: bool) -> Qos:
    """Reliable, since best-effort frames of this size are lost under Fast DDS's defaults."""
    durability = QosDurability.TRANSIENT_LOCAL if latched else QosDurability.VOLATILE
    unset = QosTime(0, 0)
    reliable = QosHistory.KEEP_LAST, 10, QosReliability.RELIABLE, durability
    return Qos(*reliable, unset, unset, QosLiveliness.AUTOMATIC, unset, avoid_ros_namespace_conventions=False)
