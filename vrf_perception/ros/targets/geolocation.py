"""Publishes `targets`, `detections_3d` and `markers`."""

import weakref

from std_msgs.msg import Header
from vision_msgs.msg import Detection3DArray
from visualization_msgs.msg import MarkerArray

from vrf_msgs.msg import TargetArray
from vrf_perception.geo import CannotLocate, Locator, Targets
from vrf_perception.geo.geodesy import to_geodetic
from vrf_perception.messages.targets import serialize_detections_3d, serialize_targets
from vrf_perception.ros.health import FirstReports
from vrf_perception.ros.stage import ERROR, OK, WARN, Frame, Ports, Stage, Status
from vrf_perception.ros.targets.markers import target_markers
from vrf_perception.ros.targets.rig import Rig
from vrf_perception.ros.targets.vehicle import Vehicle

_vehicles: weakref.WeakValueDictionary[int, Vehicle] = weakref.WeakValueDictionary()  # one a node


class Geolocation(Stage):
    """A frame that cannot be placed gets no message at all, since an empty one would read as nothing being there."""

    name = "geolocation"

    def __init__(self, ports: Ports) -> None:
        self._vehicle = _vehicles[id(ports.node)] = _vehicles[id(ports.node)] if ports.index else Vehicle(ports)
        self._rig = Rig(ports, self._vehicle)
        self._values, self._logger = ports.values, ports.node.get_logger()
        self._targets = ports.publisher(TargetArray, "targets")
        self._detections = ports.publisher(Detection3DArray, "detections_3d")
        self._markers = ports.publisher(MarkerArray, "markers")
        self._locator: Locator | None = None
        self._reports = FirstReports()
        self._status = Status(WARN, "no frame yet")
        self._refused = self._refused_before = 0
        self._problem = ""

    def process(self, frame: Frame) -> None:
        if frame.tracks is None:
            return
        self._locator = self._locator or Locator(frame.class_names, self._values["min_depression"])
        try:
            camera, pose, ground = self._rig.camera(frame), self._rig.pose(frame), self._vehicle.ground(frame.stamp)
            targets = self._locator.locate(frame.tracks, frame.stamp, camera, pose, ground)
        except CannotLocate as problem:
            self._refuse(str(problem))
            return
        unplaced = len(frame.tracks) - len(targets)
        has_fix = self._publish(frame, targets, unplaced)
        values = {"targets": len(targets), "unplaced": unplaced, "ground_height": ground.height, "fix": has_fix}
        if unplaced:
            cause = "too near the horizon, or outside the calibrated view"
            self._status = Status(WARN, f"no position for {unplaced} of {len(frame.tracks)} objects: {cause}", values)
        else:
            self._status = Status(OK, f"{len(targets)} targets", values)

    def reset(self) -> None:
        self._locator = None

    def status(self) -> Status:
        """The latest frame's state, or a warning if frames since the previous call were refused."""
        self._rig.follow()
        status, refused = self._status, self._refused - self._refused_before
        self._refused_before += refused
        values = status.values | {"frames_without_position": self._refused}
        if refused and status.level != ERROR:
            return Status(WARN, f"no position for {refused} recent frames: {self._problem}", values)
        return Status(status.level, status.message, values)

    def _refuse(self, problem: str) -> None:
        self._problem, self._status = problem, Status(ERROR, f"no position: {problem}")
        self._refused += 1
        if self._reports.is_new(problem):
            self._logger.warning(self._status.message)

    def _publish(self, frame: Frame, targets: Targets, unplaced: int) -> bool:
        """Returns whether there was a fix."""
        header = Header(stamp=frame.header.stamp, frame_id=self._vehicle.world_frame)
        anchor = self._vehicle.anchor(frame.stamp)
        geodetic = None if anchor is None else to_geodetic(targets.positions, *anchor)
        self._targets.publish(serialize_targets(header, targets, frame.labels, geodetic, unplaced))
        if self._detections.get_subscription_count():
            self._detections.publish(serialize_detections_3d(header, targets, frame.labels))
        if self._markers.get_subscription_count():
            self._markers.publish(target_markers(header, targets, frame.class_names))
        return anchor is not None
