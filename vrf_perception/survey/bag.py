"""A ROS 2 bag with a camera and the vehicle's poses, read as the node would hear it."""

import functools
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from vrf_perception.bags.reading import Bag
from vrf_perception.errors import ConfigError, DataError
from vrf_perception.geo import Camera, CameraRig, CannotLocate, Vehicle, Viewpoint
from vrf_perception.media.encodings import FrameDecoder
from vrf_perception.messages import telemetry
from vrf_perception.messages.reading import NANOSECONDS, stamp_of
from vrf_perception.settings import ROWS, Settings
from vrf_perception.survey.recording import COURSE, Frame, Pace, Recording, Supplied

LOOK_AHEAD = 1.0  # s of the bag that are read past a frame before it is placed, so that its pose is interpolated
NOT_THE_POSE = ("setpoint", "goal", "target", "initial")  # words in the names of other topics of a pose's type
_FIX, _RANGE, _INFO = (f"sensor_msgs/msg/{name}" for name in ("NavSatFix", "Range", "CameraInfo"))


class FlightBag(Recording):
    """Topics that the settings do not name are found by their types. `on_error` is told of undecodable frames."""

    def __init__(
        self, path: Path, supplied: Supplied, settings: Settings, on_error: Callable[[DataError], None]
    ) -> None:
        super().__init__()
        self._path, self._on_error = path, on_error
        with Bag(path) as bag:
            if (topic := bag.image_topic(_given(settings, "image_topic"))) is None:
                raise DataError(f"{path} has no Image or CompressedImage topic")
            self._topic = topic
            self._planned = dict(self._plan(bag, supplied, settings))
        self.viewpoints = [viewpoint for _, viewpoint in self._planned.values()]
        if not self.viewpoints:
            cause = max(self.skipped, key=self.skipped.__getitem__).replace("camera_mount", "--pitch or --camera-mount")
            raise DataError(f"no frame of {path} can be placed: {cause}")

    def __iter__(self) -> Iterator[Frame]:
        with Bag(self._path) as bag:  # SQLite wants it read on the thread that opened it
            decoder = FrameDecoder()
            for number, (_, _, data) in enumerate(bag.messages(self._topic)):
                if number in self._planned:
                    try:
                        bgr = decoder.decode(bag.decode(data, bag.types[self._topic]))
                    except DataError as error:
                        self.skipped[str(error)] += 1
                        continue
                    stamp, viewpoint = self._planned[number]
                    yield Frame(self._path.resolve().name, number, stamp, bgr, viewpoint)

    def _plan(self, bag: Bag, supplied: Supplied, settings: Settings) -> Iterator[tuple[int, tuple[float, Viewpoint]]]:
        """The stamp and viewpoint of each frame to use, by its number."""
        image = bag.decode(next(bag.messages(self._topic))[2], bag.types[self._topic])
        rig, readers = self._rig(bag, image, supplied, settings)
        pace, number = Pace(supplied.rate), 0
        waiting: deque[tuple[int, float, float]] = deque()

        def placed(until: float) -> Iterator[tuple[int, tuple[float, Viewpoint]]]:
            while waiting and waiting[0][2] <= until:
                frame, stamp, _ = waiting.popleft()
                try:
                    if rig.calibration is None:
                        raise CannotLocate("no CameraInfo has arrived")
                    yield frame, (stamp, rig.viewpoint(stamp, image.header.frame_id))
                except CannotLocate as problem:
                    self.skipped[str(problem).partition(":")[0] if "stale" in str(problem) else str(problem)] += 1

        for topic, time, data in bag.messages(self._topic, *readers):
            arrival = time / NANOSECONDS
            yield from placed(arrival - LOOK_AHEAD)
            if topic == self._topic:
                stamp = stamp_of(data) / NANOSECONDS
                unstamped = not stamp and number > 0  # a first stamp of zero is where a simulation starts
                if pace.takes(stamp := arrival if unstamped else stamp):
                    waiting.append((number, stamp, arrival))
                number += 1
            else:
                readers[topic](bag.decode(data, bag.types[topic]), arrival)
        yield from placed(float("inf"))

    def _rig(
        self, bag: Bag, image: Any, supplied: Supplied, settings: Settings
    ) -> tuple[CameraRig, dict[str, Callable[[Any, float], None]]]:
        """The rig, and for each topic the function that feeds it a message."""
        pose = bag.choose(settings.pose_topic, telemetry.POSE_TYPES, "--pose-topic", NOT_THE_POSE)
        if pose is None and "/tf" not in bag.types:
            raise DataError(f"{bag.path} has no poses: it needs /tf, or one of {', '.join(telemetry.POSE_TYPES)}")
        vehicle = Vehicle(replace(settings, pose_topic=pose, **_mount(supplied, settings)))
        rig, beside = telemetry.camera_rig(vehicle, 0, self._topic)
        info = bag.choose(
            settings.camera_info_topic or (beside if beside in bag.types else None),
            [_INFO],
            "--camera-info-topic",
            ("depth",),
        )
        if rig.calibration is not None:  # from a file
            info = None
        elif info is None:
            if supplied.fov is None:
                raise DataError(f"{bag.path} has no CameraInfo, so it lacks the field of view (give --fov)")
            height, width, _ = FrameDecoder().decode(image).shape
            rig.calibration = Camera.from_fov(supplied.fov, width, height)

        def named(setting: str, types: Any) -> str | None:
            topic = getattr(settings, setting)
            return topic and bag.choose(topic, types, f"--{setting.replace('_', '-')}", ())

        readers: dict[str | None, Callable[[Any, float], None]] = {
            pose: functools.partial(telemetry.read_pose, vehicle),
            info: lambda message, _: setattr(rig, "calibration", message),
            bag.choose(_given(settings, "fix_topic"), [_FIX], "--fix-topic", ("raw",)): functools.partial(
                telemetry.read_fix, vehicle
            ),
            named("range_topic", [_RANGE]): functools.partial(telemetry.read_range, vehicle),
            named("gimbal_topic", telemetry.GIMBAL_TYPES[:1]): functools.partial(telemetry.read_gimbal, rig),
            "/tf": functools.partial(telemetry.read_transforms, vehicle),
            "/tf_static": functools.partial(telemetry.read_transforms, vehicle, static=True),
        }
        return rig, {topic: read for topic, read in readers.items() if topic and topic in bag.types}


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
