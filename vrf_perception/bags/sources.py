"""The inputs of `vrf bag`: a data set, a video, or the rendered flight."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from scipy.spatial.transform import Rotation
from tqdm import tqdm

from vrf_perception.bags.writing import CAMERA_FRAME, BagWriter, new_bag, stamp_at
from vrf_perception.datasets import read_dataset
from vrf_perception.datasets.records import REGION, Dataset, Record
from vrf_perception.errors import DataError
from vrf_perception.media.sources import FrameSource, deferred_errors
from vrf_perception.media.video import DEFAULT_FPS
from vrf_perception.messages.typestore import header
from vrf_perception.settings import within
from vrf_perception.simulation import Flight

FLIGHT = "demo"
FPS_RANGE = (0.01, 1000)
SEQUENCE_GAP = 10.0  # seconds: longer than a tracker remembers, so that no track crosses into the next sequence
POSES_A_FRAME = 5  # an autopilot publishes poses faster than a camera does frames
TF = "tf2_msgs/msg/TFMessage"

Item = TypeVar("Item")


def write_bag(source: str, out: Path, split: str | None = None, fps: float | None = None, raw: bool = False) -> None:
    """`source` is a data set, a folder of images, a video, or "demo" for the rendered flight.

    Of a damaged video, the frames that decode are written before the `DataError` is raised.
    """
    path = Path(source)
    fps = None if fps is None else within("fps", fps, FPS_RANGE)
    with deferred_errors() as on_error, new_bag(out, raw) as bag:
        if source == FLIGHT:
            write_flight(bag, Flight() if fps is None else Flight(fps=fps))
        elif path.is_file() and path.suffix.lower() not in (".json", ".yaml", ".yml"):
            write_video(bag, FrameSource(path, on_error), fps)
        else:
            write_dataset(bag, read_dataset(path, split), fps or DEFAULT_FPS)


def write_dataset(bag: BagWriter, dataset: Dataset, fps: float) -> None:
    seconds, previous = 0.0, None
    for record in _progress(dataset, len(dataset)):
        if previous is not None:
            same = record.sequence == previous.sequence
            seconds += max(record.frame - previous.frame, 1) / fps if same else SEQUENCE_GAP
        bag.write_frame(dataset, record, seconds)
        previous = record


def write_video(bag: BagWriter, video: FrameSource, fps: float | None) -> None:
    dataset, frame = Dataset(video.path.stem, "video", (), ()), None
    for frame in _progress(video, video.count):
        record = _record(dataset, frame.index, frame.bgr)
        bag.write_frame(dataset, record, frame.index / fps if fps else frame.stamp, frame.bgr)
    if frame is None:
        raise DataError("no bag was written")


def write_flight(bag: BagWriter, flight: Flight) -> None:
    """With the calibration, the mount, and the body's pose from before the first frame until after the last."""
    dataset = Dataset("demo flight", "flight", flight.class_names, ())
    step = 1 / (flight.fps * POSES_A_FRAME)
    mount = _transform(flight.body_from_camera, -step, "base_link", CAMERA_FRAME)
    bag.write("/tf_static", TF, {"transforms": [mount]}, -step)
    _write_pose(bag, flight, -step)
    for index, frame in enumerate(_progress(flight, len(flight))):
        _write_pose(bag, flight, frame.stamp)
        truth = {"xyxy": frame.truth.xyxy, "class_id": frame.truth.class_id, "track_id": frame.truth.track_id}
        ignored = {"ignored": frame.ignored, "ignored_class": np.full(len(frame.ignored), REGION)}
        record = _record(dataset, index, frame.bgr, **truth, **ignored)
        bag.write_frame(dataset, record, frame.stamp, frame.bgr, flight.camera_matrix)
        for later in range(1, POSES_A_FRAME):
            _write_pose(bag, flight, frame.stamp + later * step)


def _record(dataset: Dataset, index: int, bgr: np.ndarray, **truth: Any) -> Record:
    name, size = f"{dataset.name}/{index + 1:07d}", (bgr.shape[1], bgr.shape[0])
    return Record(name, None, *size, sequence=dataset.name, frame=index + 1, **truth)


def _write_pose(bag: BagWriter, flight: Flight, seconds: float) -> None:
    body = _transform(flight.body_pose(seconds), seconds, "map", "base_link")
    pose = {"position": body["transform"]["translation"], "orientation": body["transform"]["rotation"]}
    bag.write("/pose", "geometry_msgs/msg/PoseStamped", {"header": body["header"], "pose": pose}, seconds)
    bag.write("/tf", TF, {"transforms": [body]}, seconds)


def _transform(matrix: np.ndarray, seconds: float, parent: str, child: str) -> dict[str, Any]:
    transform = {
        "translation": dict(zip("xyz", matrix[:3, 3], strict=True)),
        "rotation": dict(zip("xyzw", Rotation.from_matrix(matrix[:3, :3]).as_quat(), strict=True)),
    }
    return {"header": header(stamp_at(seconds), parent), "child_frame_id": child, "transform": transform}


def _progress(items: Iterable[Item], total: int | None) -> Iterable[Item]:
    return tqdm(items, "writing", total, leave=False, unit="frame", disable=None)
