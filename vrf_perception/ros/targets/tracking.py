"""Publishes `tracks`."""

from vision_msgs.msg import Detection2DArray

from vrf_perception.messages.writing import serialize_detections
from vrf_perception.ros.stage import OK, Frame, Ports, Stage, Status
from vrf_perception.tracking import WEAKEST_SCORE, Tracker


class Tracking(Stage):
    name = "tracking"
    score_floor = WEAKEST_SCORE

    def __init__(self, ports: Ports) -> None:
        self._values = ports.values
        self._publisher = ports.publisher(Detection2DArray, "tracks")
        self._tracker = Tracker()
        self._published = 0
        self._shape: tuple[int, ...] = ()

    def process(self, frame: Frame) -> None:
        values, tracker = self._values, self._tracker
        tracker.new_track_score = frame.threshold if values["new_track_score"] is None else values["new_track_score"]
        tracker.lost_track_seconds, tracker.coast_seconds = values["lost_track_seconds"], values["coast_seconds"]
        if frame.bgr.shape != self._shape:  # the tracks are in the old size's pixels
            self._shape = frame.bgr.shape
            tracker.reset()
        boxes = frame.candidates[frame.candidates.confidence >= WEAKEST_SCORE]
        frame.tracks = tracks = tracker.update(boxes, frame.stamp, frame.bgr if values["track_with_image"] else None)
        self._publisher.publish(
            serialize_detections(frame.header, tracks, frame.labels, values["hypothesis_threshold"])
        )
        self._published = len(tracks)

    def reset(self) -> None:
        self._tracker.reset()

    def status(self) -> Status:
        return Status(OK, f"{self._published} tracks", {"published": self._published, "remembered": len(self._tracker)})
