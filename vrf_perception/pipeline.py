"""One camera's frames to detections, tracks, targets and objects. The node, the commands and the library run this."""

import secrets
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from vrf_perception.detections import Detections
from vrf_perception.geo import Locator, ObjectMap, Targets, Viewpoint
from vrf_perception.media.drawing import SHORT_IDS
from vrf_perception.media.rotation import rotate, unrotate
from vrf_perception.media.sources import with_results
from vrf_perception.settings import Settings
from vrf_perception.shared_detector import ModelInfo, SharedDetector
from vrf_perception.tracking import WEAKEST_SCORE, Tracker, Tracks


@dataclass(frozen=True, eq=False)
class Result:
    """What is known about one frame. Boxes are in the pixels of `bgr`, the picture as the camera sent it.

    Attributes:
        stamp: when the frame was taken, in seconds.
        detections: the objects that reach the model's threshold.
        candidates: those, and the weaker boxes that only the tracker uses.
        stage_ms: the time of each of the detector's own stages.
        tracks: None until the frame is tracked.
        targets: None until the frame is located.
        object_ids: for each target, what `ObjectMap.update` returned. None until the frame is merged.
    """

    bgr: np.ndarray = field(repr=False)
    stamp: float
    model: ModelInfo
    detections: Detections
    candidates: Detections
    stage_ms: dict[str, float]
    tracks: Tracks | None = None
    targets: Targets | None = None
    object_ids: np.ndarray | None = None

    @property
    def boxes(self) -> Detections:
        """The tracks, or without tracking the detections."""
        return self.detections if self.tracks is None else self.tracks


class Pipeline:
    """Call it with each frame of one camera, in order.

    A caller that wants each result as soon as it exists runs the steps itself: `detect`, `track`, `locate`, `merge`.

    Args:
        detector: one that is shared with other cameras. By default, it is built from the settings.
        camera: which entry applies, of the settings that have one per camera.
        id_offset: added to every identity. With `unique_id_offset()`, no other pipeline or run uses the same ones.
        objects: a map that is shared with other cameras. By default, the pipeline has its own.
        photos: frames are seconds apart, so each one's detections are located as they are, without tracking.

    Attributes:
        settings: may be replaced between frames, after `detector.apply` has accepted the new ones.
    """

    def __init__(
        self,
        settings: Settings | None = None,
        detector: SharedDetector | None = None,
        camera: int = 0,
        id_offset: int = 0,
        objects: ObjectMap | None = None,
        photos: bool = False,
    ) -> None:
        self.settings = settings or Settings()
        self.settings.check_together()
        self.detector, self.camera = detector or SharedDetector(self.settings), camera
        self.tracker, self._photos = Tracker(), photos
        self.objects = ObjectMap(id_offset=id_offset) if objects is None else objects
        self._locator: Locator | None = None
        self._id_offset = id_offset
        self._class_names: tuple[str, ...] = ()

    def __call__(self, bgr: np.ndarray, stamp: float, viewpoint: Viewpoint | None = None) -> Result:
        """Detects; tracks if the settings say so; and, given a `viewpoint`, locates the tracks and merges them."""
        (result,) = detect([self], [bgr], [stamp])
        if not self._photos and (self.settings.tracks_objects or viewpoint is not None):
            result = self.track(result)
        return result if viewpoint is None else self.merge(self.locate(result, viewpoint), viewpoint)

    def stream(self, frames: Iterable[tuple[np.ndarray, float]]) -> Iterator[Result]:
        """As calling it with each picture and stamp, but it reads one frame ahead, which keeps a GPU busy."""
        return (self.track(result) if self.settings.tracks_objects else result for result in self.detect_stream(frames))

    def detect_stream(self, frames: Iterable[tuple[np.ndarray, float]]) -> Iterator[Result]:
        """The first step of `stream`."""
        rotation = self.settings.rotation_of(self.camera)
        answers = with_results(frames, lambda frames: self.detector.stream(rotate(bgr, rotation) for bgr, _ in frames))
        return (_result(bgr, stamp, rotation, *answer) for (bgr, stamp), answer in answers)

    def track(self, result: Result) -> Result:
        settings, tracker = self.settings, self.tracker
        if result.model.class_names != self._class_names:
            self._class_names = result.model.class_names
            self.reset()
        lowest = settings.new_track_score
        tracker.new_track_score = result.model.threshold if lowest is None else lowest
        tracker.lost_track_seconds, tracker.coast_seconds = settings.lost_track_seconds, settings.coast_seconds
        boxes = result.candidates[result.candidates.confidence >= WEAKEST_SCORE]
        image = result.bgr if settings.track_with_image else None
        tracks = tracker.update(boxes, result.stamp, image, size=(result.bgr.shape[1], result.bgr.shape[0]))
        return replace(result, tracks=replace(tracks, track_id=tracks.track_id + self._id_offset))

    def locate(self, result: Result, viewpoint: Viewpoint) -> Result:
        """Raises `CannotLocate` if the frame as a whole cannot be placed."""
        boxes = result.detections if self._photos else result.tracks
        assert boxes is not None, "a frame is tracked before it is located"
        camera, pose, ground, anchor, _, stamp, on_time, drift = viewpoint
        stamp = result.stamp if stamp is None else stamp
        camera.check_size(*result.bgr.shape[1::-1])
        self._locator = self._locator or Locator(result.model.class_names, self.settings.min_depression)
        targets = self._locator.locate(boxes, stamp, camera, pose, ground, anchor, on_time, result.bgr, drift)
        return replace(result, targets=targets)

    def merge(self, result: Result, viewpoint: Viewpoint) -> Result:
        """Adds the frame's targets to `objects`. Raises `CannotLocate` if the map has lost its world frame."""
        assert result.targets is not None, "a frame is located before it is merged"
        stamp = result.stamp if viewpoint.stamp is None else viewpoint.stamp
        ids = self.objects.update(result.targets, result.model.class_names, stamp, viewpoint, self.camera, result.bgr)
        return replace(result, object_ids=ids)

    def reset(self) -> None:
        """Forgets all tracks and their velocities, as after a pause of unknown length."""
        self.tracker.reset()
        self._locator = None


def unique_id_offset() -> int:
    """A random multiple of a million, so that an identity's last six digits count from 1 and can label a picture.

    It is not taken from the clock, which starts at the same time after every boot of a board without a battery.
    Identities have at most 15 digits, which JSON and spreadsheets hold exactly.
    """
    return (1 + secrets.randbelow(999_999_998)) * SHORT_IDS


def detect(pipelines: Sequence[Pipeline], pictures: Sequence[np.ndarray], stamps: Sequence[float]) -> list[Result]:
    """The first step, for one frame of each of several pipelines that share a detector. A GPU runs them as a batch."""
    rotations = [pipeline.settings.rotation_of(pipeline.camera) for pipeline in pipelines]
    found, model, stage_ms = pipelines[0].detector.detect(list(map(rotate, pictures, rotations)))
    return [_result(*frame, model, stage_ms) for frame in zip(pictures, stamps, rotations, found, strict=True)]


def _result(
    bgr: np.ndarray, stamp: float, rotation: int, upright: Detections, model: ModelInfo, stage_ms: dict[str, float]
) -> Result:
    boxes = unrotate(upright, rotation, bgr.shape[1], bgr.shape[0])
    return Result(bgr, stamp, model, boxes[boxes.confidence >= model.threshold], boxes, stage_ms)
