"""A ROS 2 bag with a camera and the vehicle's poses, read as the node would hear it."""

import contextlib
import logging
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from vrf_perception.bags.reading import Bag, Picture
from vrf_perception.errors import ConfigError, DataError
from vrf_perception.geo import Camera, CameraRig, CannotLocate, Vehicle, Viewpoint
from vrf_perception.geo.delay import LEAST_STEP
from vrf_perception.messages import telemetry
from vrf_perception.messages.autopilots import AUTOPILOTS, ArduPilot, Autopilot, Px4
from vrf_perception.messages.reading import NANOSECONDS, stamp_of
from vrf_perception.settings import ROWS, Settings
from vrf_perception.survey.recording import COURSE, Frame, Pace, Recording, Supplied

LOOK_AHEAD = 1.0  # s of the bag that are read past a frame before it is placed, so that its pose is interpolated
DELAY_RATE = 0.9 / LEAST_STEP  # frames a second; the measurement of a camera's delay would skip more
DELAY_ESTIMATES = 15  # after which the camera's delay counts as measured; each takes two seconds of changing motion
NOT_THE_POSE = ("setpoint", "goal", "target", "initial", "fmu/in/")  # words in the names of other topics of its type
NOT_THE_FIX = ("raw", "fmu/in/")
ARDUPILOT_POSE, MAVROS_POSE, MAVROS_ATTITUDE = "/ap/pose/filtered", "/local_position/pose", "/imu/data"
_NO_PICTURE = "their messages are damaged, or are video that follows a loss or precedes the first key frame"

log = logging.getLogger("vrf_perception")


class _Heard(NamedTuple):
    """A frame, with the rig as it is once the poses around the frame have been read."""

    number: int
    stamp: float  # its own or, if it has none, its arrival
    arrival: float
    rig: CameraRig


class FlightBag(Recording):
    """Topics that the settings do not name are found by their types."""

    def __init__(self, path: Path, supplied: Supplied, settings: Settings) -> None:
        super().__init__()
        self._path = path
        with Bag(path) as bag:
            if (topic := bag.image_topic(_given(settings, "image_topic"))) is None:
                raise DataError(f"{path} has no topic of images or video")
            self._topic = topic
            if (first := next(self._pictures(bag), None)) is None:
                raise DataError(f"{path} has no whole picture on {topic}; video needs a key frame")
            self._first = first
            self._plan(bag, supplied, settings)
            if (offset := self._measured_offset(bag, supplied, settings)) is not None:
                log.info("the pictures' motion shows a stamp_offset of %.2f s, which is used", offset)
                self._plan(bag, supplied, replace(settings, stamp_offset=(offset,)))

    def __iter__(self) -> Iterator[Frame]:
        unseen = dict(self._planned)
        with Bag(self._path) as bag:  # SQLite wants it read on the thread that opened it
            for number, _, to_bgr in self._pictures(bag):
                if number in unseen:
                    stamp, viewpoint = unseen.pop(number)
                    try:
                        bgr = to_bgr()
                    except DataError as error:
                        self.skipped[str(error)] += 1
                        continue
                    yield Frame(self._path.resolve().name, number, stamp, bgr, viewpoint)
        self.skipped.update([_NO_PICTURE] * len(unseen))

    def _pictures(self, bag: Bag) -> Iterator[Picture]:
        """Labelled with the number of their message."""
        return bag.decoded(self._topic, enumerate(data for _, _, data in bag.messages(self._topic)))

    def _plan(self, bag: Bag, supplied: Supplied, settings: Settings) -> None:
        """Finds the stamp and viewpoint of each frame to use, by its number, from the telemetry alone."""
        self._planned: dict[int, tuple[float, Viewpoint]] = {}
        self.skipped.clear()
        for frame in self._heard(bag, supplied, settings):
            try:
                self._planned[frame.number] = frame.stamp, self._viewpoint(frame)
            except CannotLocate as problem:
                self.skipped[str(problem).partition(":")[0] if "stale" in str(problem) else str(problem)] += 1
        self.viewpoints = [viewpoint for _, viewpoint in self._planned.values()]
        if not self.viewpoints:
            cause = max(self.skipped, key=self.skipped.__getitem__).replace("camera_mount", "--pitch or --camera-mount")
            raise DataError(f"no frame of {self._path} can be placed: {cause}")

    def _measured_offset(self, bag: Bag, supplied: Supplied, settings: Settings) -> float | None:
        """The `stamp_offset` that the node would arrive at, or None if it would leave the stamps as they are."""
        stds, offset = set(), None
        with Bag(self._path) as second_reader:  # an MCAP file without an index has one position to read from
            pictures = self._pictures(second_reader)
            picture = next(pictures, None)
            for frame in self._heard(bag, replace(supplied, rate=DELAY_RATE), settings):
                while picture and picture.label < frame.number:
                    picture = next(pictures, None)
                if picture and picture.label == frame.number:
                    with contextlib.suppress(CannotLocate, DataError):
                        self._viewpoint(frame, picture.to_bgr())
                offset = frame.rig.stamp_offset if frame.rig.delay.changes else None
                stds.add(frame.rig.delay.std)  # which changes with each new estimate
                if len(stds) > DELAY_ESTIMATES:
                    break
        return offset

    def _viewpoint(self, frame: _Heard, bgr: Any = None) -> Viewpoint:
        arrival = frame.arrival if frame.stamp else None  # else a simulation's first stamp would pass for a missing one
        return frame.rig.viewpoint(frame.stamp, self._first.frame_id, arrival, bgr)

    def _heard(self, bag: Bag, supplied: Supplied, settings: Settings) -> Iterator[_Heard]:
        """Feeds a new rig from the bag, and gives frames at the supplied rate."""
        rig, readers = self._rig(bag, supplied, settings)
        pace, number = Pace(supplied.rate), 0
        waiting: deque[_Heard] = deque()
        _, time, data = next(bag.messages(self._topic))
        rig.latency = (time - (stamp_of(data) or time)) / NANOSECONDS  # tells an autopilot which clock frames follow
        for topic, time, data in bag.messages(self._topic, *readers):
            arrival = time / NANOSECONDS
            while waiting and waiting[0].arrival <= arrival - LOOK_AHEAD:
                yield waiting.popleft()
            if topic == self._topic:
                stamp = stamp_of(data) / NANOSECONDS
                unstamped = not stamp and number > 0  # a first stamp of zero is where a simulation starts
                if number >= self._first.label and pace.takes(stamp := arrival if unstamped else stamp):
                    waiting.append(_Heard(number, stamp, arrival, rig))
                number += 1
            else:
                readers[topic](bag.decode(data, bag.types[topic]), arrival)
        yield from waiting

    def _rig(
        self, bag: Bag, supplied: Supplied, settings: Settings
    ) -> tuple[CameraRig, dict[str, Callable[[Any, float], None]]]:
        """The rig, and for each topic the function that feeds it a message."""

        def named(setting: str, types: Sequence[str]) -> str | None:
            topic = getattr(settings, setting)
            return topic and bag.choose(topic, types, f"--{setting.replace('_', '-')}", ())

        pose, autopilot = _poses(bag, settings)
        attitude = named("attitude_topic", telemetry.ATTITUDE_TYPES)
        if not attitude and pose and pose.endswith(MAVROS_POSE):
            beside_pose = pose.removesuffix(MAVROS_POSE) + MAVROS_ATTITUDE
            attitude = beside_pose if bag.types.get(beside_pose) in telemetry.ATTITUDE_TYPES else None
        topics: dict[str, Any] = {
            "pose_topic": pose,
            "attitude_topic": attitude,
            "fix_topic": bag.choose(_given(settings, "fix_topic"), autopilot.fix_types, "--fix-topic", NOT_THE_FIX),
            "range_topic": named("range_topic", telemetry.RANGE_TYPES),
            "gimbal_topic": named("gimbal_topic", autopilot.gimbal_types),
        }
        vehicle = Vehicle(replace(settings, **topics, **_mount(supplied, settings)))
        rig, beside = telemetry.camera_rig(vehicle, 0, self._topic)
        info = bag.choose(
            settings.camera_info_topic or (beside if beside in bag.types else None),
            telemetry.INFO_TYPES,
            "--camera-info-topic",
            ("depth",),
        )
        if rig.calibration is None and info is None:
            if supplied.fov is None:
                raise DataError(f"{bag.path} has no CameraInfo, so it lacks the field of view (give --fov)")
            rig.calibration = float(supplied.fov)
        if isinstance(rig.calibration, float):
            height, width, _ = self._first.to_bgr().shape
            rig.calibration = Camera.from_fov(rig.calibration, width, height)
        readers: dict[str, Callable[[Any, float], None]] = {}
        for feed in autopilot.vehicle_feeds(vehicle) + autopilot.camera_feeds(rig, info):
            name = re.compile(rf"{re.escape(feed.topic)}(_v\d+)?")  # from 1.16, PX4's topics may end in a version
            readers |= {topic: feed.read for topic in bag.types if name.fullmatch(topic)}
        return rig, readers


def _poses(bag: Bag, settings: Settings) -> tuple[str | None, Autopilot]:
    """The topic of the poses, or None for TF, and whose they are. PX4's own are taken if there are no standard ones."""
    types = (*Autopilot.pose_types, *Px4.pose_types)
    first = types if settings.pose_topic else AUTOPILOTS[settings.autopilot].pose_types
    topic = bag.choose(settings.pose_topic, first, "--pose-topic", NOT_THE_POSE)
    topic = topic or bag.choose(None, types, "--pose-topic", NOT_THE_POSE)
    if topic is None:
        if "/tf" not in bag.types:
            raise DataError(f"{bag.path} has no poses: it needs /tf, or one of {', '.join(types)}")
        return None, Autopilot()
    if bag.types[topic] in Px4.pose_types:
        if not hasattr(bag.decode(next(bag.messages(topic))[2], bag.types[topic]), "position"):
            raise DataError(f"{bag.path} has the messages of a PX4 before 1.14, which are not read")
        return topic, Px4()
    is_ardupilot = settings.autopilot == "ardupilot" or topic.endswith(ARDUPILOT_POSE)
    return topic, ArduPilot() if is_ardupilot else Autopilot()


def _given(settings: Settings, name: str) -> str | None:
    return None if getattr(settings, name) == ROWS[name].default else getattr(settings, name)


def _mount(supplied: Supplied, settings: Settings) -> dict[str, Any]:
    """A pitch alone is that of a camera that faces the vehicle's nose. With a heading, a gimbal holds both."""
    if supplied.heading == COURSE or (supplied.heading is not None and supplied.pitch is None):
        raise ConfigError("a bag's poses hold the heading: --heading is only for a gimbal, in degrees, with --pitch")
    if supplied.pitch is None or settings.camera_mount:
        return {}
    if supplied.heading is None:
        return {"camera_mount": (0, 0, 0, 0, supplied.pitch, 0)}
    yaw = (90 - float(supplied.heading)) % 360
    return {"camera_mount": (0, 0, 0, 0, supplied.pitch, yaw), "mount_reference": ("world",)}
