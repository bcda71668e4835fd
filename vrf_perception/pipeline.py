"""One camera's frames to detections, tracks, targets and objects. The node, the commands and the library run this."""

import contextlib
import math
import secrets
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from vrf_perception.detections import Detections
from vrf_perception.geo import CameraRig, CannotLocate, Locator, ObjectMap, Targets, Viewpoint
from vrf_perception.media.drawing import SHORT_IDS
from vrf_perception.media.frame import Frame
from vrf_perception.media.rotation import rotate, unrotate
from vrf_perception.settings import Settings
from vrf_perception.shared_detector import ModelInfo, SharedDetector
from vrf_perception.stamps import MissingStamps
from vrf_perception.tracking import WEAKEST_SCORE, Tracker, Tracks
from vrf_perception.verification.tracks import TrackVerifier

# Frames that follow each other closely share their errors, so merging all of them places no object better.
MERGE_SECONDS = 0.31


@dataclass(frozen=True, eq=False)
class Result:
    """What is known about one frame. Boxes are in the pixels of `bgr`, the picture as the camera sent it.

    Attributes:
        stamp: when the frame was taken, in seconds.
        settings: those that were in force when it was detected. Every later step uses the same.
        detections: the objects that reach the model's threshold.
        candidates: those, and the weaker boxes that only the tracker uses.
        stage_ms: the time of each of the detector's own stages.
        times_ms: the time of each step since the frame arrived, which a `Scheduler` fills in.
        tracks: None until the frame is tracked.
        viewpoint, targets: None until the frame is located.
        object_ids: for each target, what `ObjectMap.update` returned. None unless the frame has been merged.
        problem: why the frame could not be located or merged, if that is so.
    """

    frame: Frame
    stamp: float
    settings: Settings = field(repr=False)
    model: ModelInfo
    detections: Detections
    candidates: Detections
    stage_ms: dict[str, float]
    times_ms: dict[str, float] = field(default_factory=dict)
    tracks: Tracks | None = None
    viewpoint: Viewpoint | None = None
    targets: Targets | None = None
    object_ids: np.ndarray | None = None
    problem: str = ""

    @property
    def bgr(self) -> np.ndarray:
        return self.frame.to_bgr()

    @property
    def boxes(self) -> Detections:
        """The tracks, or without tracking the detections."""
        return self.detections if self.tracks is None else self.tracks


class Listener:
    """Is told of each frame's result as it grows, so that no output waits for a later step. This one ignores it all."""

    def detected(self, result: Result) -> None:
        """A `Scheduler` calls this on the network's thread, so it must be quick."""

    def tracked(self, result: Result) -> None:
        """`result.boxes` are final. It is also called without tracking."""

    def located(self, result: Result) -> None:
        """`result.targets` are known."""

    def finished(self, result: Result) -> None:
        """A `Scheduler` has taken the frame through every step."""

    def failed(self, frame: Frame, error: Exception) -> None:
        """A `Scheduler` calls this in place of `finished`, in the same order."""

    def dropped(self) -> None:
        """A `Scheduler` has left out a frame, for a newer one or for a pause."""

    def step(self, name: str) -> contextlib.AbstractContextManager[Any]:
        """Surrounds "tracking" and "geolocation". It may swallow an exception, which then costs only that step."""
        return contextlib.nullcontext()


class Pipeline:
    """Call it with each frame of one camera, in order.

    A frame is detected, and then finished: tracked, located and merged. `stream`, for recordings, and `Scheduler`, for
    live cameras, detect in the next frame while this one is finished.

    Args:
        detector: one that is shared with other cameras. By default, it is built from the settings.
        camera: which entry applies, of the settings that have one per camera.
        id_offset: added to every identity. With `unique_id_offset()`, no other pipeline or run uses the same ones.
        objects: a map that is shared with other cameras. By default, the pipeline has its own.
        photos: frames are seconds apart, so each one's detections are located as they are, without tracking.
        rig: gives the viewpoint of each frame that comes without one. Its vehicle then follows the pipeline's settings.
        merge_seconds: the longest gap between a video's frames that are merged into `objects`. Frames are left out
            as far as that allows. With 0, every frame is merged.

    Attributes:
        settings: `detector.apply` replaces them.
    """

    def __init__(
        self,
        settings: Settings | None = None,
        detector: SharedDetector | None = None,
        camera: int = 0,
        id_offset: int = 0,
        objects: ObjectMap | None = None,
        photos: bool = False,
        rig: CameraRig | None = None,
        merge_seconds: float = MERGE_SECONDS,
    ) -> None:
        self.settings = settings or Settings()
        self.settings.check_together()
        self.detector, self.camera = detector or SharedDetector(self.settings), camera
        self.tracker, self._photos = Tracker(), photos
        self.objects = ObjectMap(id_offset=id_offset) if objects is None else objects
        self.rig, self._missing_stamps = rig, MissingStamps()
        self._locator: Locator | None = None
        self._track_verifier = TrackVerifier(cameras=max(len(self.settings.cameras), 1))
        self._id_offset, self._merge_seconds = id_offset, merge_seconds
        self._merged_at = self._located_at = -math.inf
        self._class_names: tuple[str, ...] = ()

    def __call__(self, bgr: np.ndarray, stamp: float, viewpoint: Viewpoint | None = None) -> Result:
        """Detects and finishes one frame. Raises `CannotLocate` if it should have been placed and cannot be."""
        result = self.finish(self._detect(bgr, stamp), viewpoint)
        if result.problem:
            raise CannotLocate(result.problem)
        return result

    def stream(self, frames: Iterable[tuple[Any, ...]]) -> Iterator[Result]:
        """As calling it with each tuple, but a frame that cannot be placed has a `problem`, and nothing is raised."""
        return (self.finish(result) for result in self.detect_stream(frames))

    def detect_stream(self, frames: Iterable[tuple[Any, ...]]) -> Iterator[Result]:
        """The first step of `stream`. It reads one frame ahead, and detects in that while the last result is in use."""
        with ThreadPoolExecutor(1, "detector") as network:
            running = None
            for frame in frames:
                previous, running = running, network.submit(self._detect, *frame)
                if previous:
                    yield previous.result()
            if running:
                yield running.result()

    def finish(self, result: Result, viewpoint: Viewpoint | None = None, listener: Listener | None = None) -> Result:
        """Tracks if the settings say so. With a viewpoint or a rig, it also locates the tracks and merges them."""
        listener, viewpoint = listener or Listener(), viewpoint or result.viewpoint
        locates = viewpoint is not None or self.rig is not None
        with listener.step("tracking"):
            if not self._photos and (result.settings.tracks_objects or locates):
                result = self.track(result)
            listener.tracked(result)
        if locates and (self._photos or result.tracks is not None):
            with listener.step("geolocation"):
                try:
                    viewpoint = viewpoint or self._viewpoint(result)
                    result = self.locate(result, viewpoint)
                    listener.located(result)
                    result = self.merge(result, viewpoint)
                except CannotLocate as problem:
                    result = replace(result, problem=str(problem))
        return result

    def track(self, result: Result) -> Result:
        settings, tracker = result.settings, self.tracker
        if result.model.class_names != self._class_names:
            self._class_names = result.model.class_names
            self.reset()
        lowest = settings.new_track_score
        tracker.new_track_score = result.model.threshold if lowest is None else lowest
        tracker.lost_track_seconds, tracker.coast_seconds = settings.lost_track_seconds, settings.coast_seconds
        boxes = result.candidates[result.candidates.confidence >= WEAKEST_SCORE]
        image, pyramid = result.bgr if settings.track_with_image else None, result.frame.pyramid()
        tracks = tracker.update(boxes, result.stamp, image, pyramid.size, pyramid)
        verifier = self.detector.verifier
        if verifier and verifier.class_names == result.model.class_names:  # they differ just after a change of model
            tracks = self._track_verifier(verifier, result.bgr, tracks, result.model.threshold)
        return replace(result, tracks=replace(tracks, track_id=tracks.track_id + self._id_offset))

    def locate(self, result: Result, viewpoint: Viewpoint) -> Result:
        """Raises `CannotLocate` if the frame as a whole cannot be placed."""
        boxes, pyramid = result.detections if self._photos else result.tracks, result.frame.pyramid()
        assert boxes is not None, "a frame is tracked before it is located"
        camera, pose, ground, anchor, _, stamp, on_time, drift = viewpoint
        stamp = result.stamp if stamp is None else stamp
        camera.check_size(*pyramid.size)
        self._locator = self._locator or Locator(result.model.class_names, result.settings.min_depression)
        targets = self._locator.locate(boxes, stamp, camera, pose, ground, anchor, on_time, pyramid, drift)
        return replace(result, viewpoint=viewpoint, targets=targets)

    def merge(self, result: Result, viewpoint: Viewpoint) -> Result:
        """Adds the frame's targets to `objects`, if it is time. Raises `CannotLocate` if the map has lost its frame."""
        assert result.targets is not None, "a frame is located before it is merged"
        stamp = result.stamp if viewpoint.stamp is None else viewpoint.stamp
        interval, self._located_at = abs(stamp - self._located_at), stamp
        if not self._photos and abs(stamp - self._merged_at) + interval < self._merge_seconds:
            return result
        self._merged_at = stamp
        ids = self.objects.update(result.targets, result.model.class_names, stamp, viewpoint, self.camera, result.bgr)
        return replace(result, object_ids=ids)

    def reset(self) -> None:
        """Forgets all tracks and their velocities, as after a pause of unknown length."""
        self.tracker.reset()
        self._locator = None

    def _detect(self, bgr: np.ndarray, stamp: float, viewpoint: Viewpoint | None = None) -> Result:
        return replace(detect([self], [bgr], [stamp])[0], viewpoint=viewpoint)

    def _viewpoint(self, result: Result) -> Viewpoint:
        assert self.rig is not None
        self.rig.vehicle.settings, frame = result.settings, result.frame
        return self.rig.viewpoint(frame.stamp, frame.frame_id, frame.arrival, frame.pyramid())

    def _result(self, frame: Frame, upright: Detections, model: ModelInfo, stage_ms: dict[str, float]) -> Result:
        height, width = frame.to_bgr().shape[:2]
        boxes, stamp = unrotate(upright, self.settings.rotation_of(self.camera), width, height), frame.stamp
        if frame.arrival is not None:  # simulated time reads zero until it starts
            stamp = self._missing_stamps.fill(stamp, frame.arrival or frame.received)
        return Result(frame, stamp, self.settings, model, boxes[boxes.confidence >= model.threshold], boxes, stage_ms)


def unique_id_offset() -> int:
    """A random multiple of a million, so that an identity's last six digits count from 1 and can label a picture.

    It is not taken from the clock, which starts at the same time after every boot of a board without a battery.
    Identities have at most 15 digits, which JSON and spreadsheets hold exactly.
    """
    return (1 + secrets.randbelow(999_999_998)) * SHORT_IDS


def detect(pipelines: Sequence[Pipeline], pictures: Sequence[np.ndarray], stamps: Sequence[float]) -> list[Result]:
    """The first step, for one frame of each of several pipelines that share a detector. A GPU runs them as a batch."""
    return detect_frames(pipelines, [Frame.of(*pair) for pair in zip(pictures, stamps, strict=True)])


def detect_frames(pipelines: Sequence[Pipeline], frames: Sequence[Frame]) -> list[Result]:
    """The same for frames that may not be decoded yet."""
    detector, pairs = pipelines[0].detector, list(zip(pipelines, frames, strict=True))
    with detector.lock:  # so that the settings belong to the model
        pictures = [rotate(frame.to_bgr(), pipeline.settings.rotation_of(pipeline.camera)) for pipeline, frame in pairs]
        found, model, stage_ms = detector.detect(pictures)
        return [
            pipeline._result(frame, boxes, model, stage_ms)
            for (pipeline, frame), boxes in zip(pairs, found, strict=True)
        ]
