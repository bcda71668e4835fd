"""The drone's path, its camera, and the ground truth of each frame."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import cv2
import numpy as np

from vrf_perception.detections import Detections, box_area
from vrf_perception.settings import whole_within, within
from vrf_perception.simulation.render import car_vertices, project, render
from vrf_perception.simulation.traffic import Traffic

FIELD_OF_VIEW = np.radians(70)  # along the long side
GROUND_SPEED = 6.0  # m/s
MAX_SLOPE = 0.12  # along each axis; steeper ground would rise to the lowest flight
_CIRCUIT_CENTRE, _CIRCUIT_RADIUS = np.array([15.0, 45.0]), 45.0
_LEVEL_CAMERA = np.array([[0.0, 0.0, 1.0], [-1.0, 0.0, 0.0], [0.0, -1.0, 0.0]])  # optical axes in the body's


@dataclass(frozen=True, eq=False)
class FlightFrame:
    """One moment of a flight. The world is east, north, up.

    Attributes:
        stamp: seconds since the flight began.
        truth: the cars at least half in view, with `track_id`; scores are 1 for the class and 0 otherwise.
        ignored: [M, 4] xyxy of the cars less than half in view, which count neither as found nor as missed.
        positions: [N, 3] the ground under each car of `truth`, in metres.
        velocities: [N, 3] in metres a second.
        world_from_body: [4, 4] the pose of the body, whose axes are forward, left, up.
        world_from_camera: [4, 4] the pose of the optical frame, whose axes are right, down, forward.
    """

    stamp: float
    truth: Detections
    ignored: np.ndarray
    positions: np.ndarray
    velocities: np.ndarray
    world_from_body: np.ndarray
    world_from_camera: np.ndarray
    _render: Callable[[], np.ndarray] = field(repr=False)

    @functools.cached_property
    def bgr(self) -> np.ndarray:
        """The picture, drawn on first use."""
        return self._render()


class Flight:
    """A sequence of `FlightFrame`s from a drone that circles a town, swaying, with a camera fixed to its body.

    Args:
        altitude: metres above the ground at the world's origin. The drone holds its z over a slope.
        tilt: degrees forward from straight down.
        seed: chooses the cars.
        out_and_back: after half of the frames, retrace the way.
        ground_height: the ground's z at the world's origin: -20 for a take-off from 20 m above the street.
        slope: the ground's rise for each metre east and north.

    Attributes:
        camera_matrix: [3, 3] the intrinsics, as CameraInfo's `k`. There is no distortion.
        body_from_camera: [4, 4] the mount.
    """

    class_names = ("car",)

    def __init__(
        self,
        frames: int = 150,
        fps: float = 10.0,
        width: int = 1280,
        height: int = 720,
        altitude: float = 60.0,
        tilt: float = 0.0,
        seed: int = 0,
        out_and_back: bool = False,
        ground_height: float = 0.0,
        slope: tuple[float, float] = (0.0, 0.0),
    ) -> None:
        self._frames = whole_within("frames", frames, (1, 1_000_000))
        self.fps = within("fps", fps, (0.1, 240))
        self.width = whole_within("width", width, (16, 8192))
        self.height = whole_within("height", height, (16, 8192))
        self.altitude = within("altitude", altitude, (20, 120))
        self.tilt = within("tilt", tilt, (0, 50))
        focal = max(self.width, self.height) / 2 / np.tan(FIELD_OF_VIEW / 2)
        self.camera_matrix = np.array([[focal, 0, (self.width - 1) / 2], [0, focal, (self.height - 1) / 2], [0, 0, 1]])
        self.body_from_camera = _pose(_turn(1, np.radians(90 - self.tilt)) @ _LEVEL_CAMERA, np.array([0.1, 0, -0.1]))
        self._traffic = Traffic(seed)
        self._turn_back = (self._frames - 1) / self.fps / 2 if out_and_back else np.inf
        self._world_from_town = np.eye(4)  # the town is level, and a shear puts it on the slope
        self._world_from_town[2, :2] = [within("slope", rise, (-MAX_SLOPE, MAX_SLOPE)) for rise in slope]
        self._world_from_town[2, 3] = self.ground_height = within("ground_height", ground_height, (-1000, 1000))

    def __len__(self) -> int:
        return self._frames

    def __iter__(self) -> Iterator[FlightFrame]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> FlightFrame:
        stamp = range(len(self))[index] / self.fps
        world_from_body = self.body_pose(stamp)
        world_from_camera = world_from_body @ self.body_from_camera
        projection = self.camera_matrix @ np.linalg.inv(world_from_camera)[:3] @ self._world_from_town
        size = np.array([self.width, self.height])

        cars = self._traffic.at(stamp)
        cars = cars[(np.abs(project(projection, cars.positions) - size / 2) < size / 2 + size.max() / 6).all(1)]
        pixels = project(projection, car_vertices(cars)) + 0.5  # boxes count from the corner of the first pixel
        whole = np.concatenate([pixels.min(1), pixels.max(1)], 1)
        boxes = whole.clip(0, np.tile(size, 2))
        share = box_area(boxes) / box_area(whole)
        counted, shear = share >= 0.5, self._world_from_town[:3, :3]
        return FlightFrame(
            stamp=stamp,
            truth=Detections(boxes[counted], np.ones((counted.sum(), 1)), cars.ids[counted]),
            ignored=boxes[(share > 0) & ~counted].astype(np.float32),
            positions=cars.positions[counted] @ shear.T + (0, 0, self.ground_height),
            velocities=cars.velocities[counted] @ shear.T,
            world_from_body=world_from_body,
            world_from_camera=world_from_camera,
            _render=functools.partial(render, projection, self.width, self.height, cars[share > 0]),
        )

    def body_pose(self, time: float) -> np.ndarray:
        """`world_from_body` [4, 4] at any time, so that poses can be sampled between frames."""
        time = min(time, 2 * self._turn_back - time)
        heading = GROUND_SPEED * time / _CIRCUIT_RADIUS
        east, north = _CIRCUIT_CENTRE + _CIRCUIT_RADIUS * np.array([np.sin(heading), -np.cos(heading)])
        roll, pitch, yaw = np.radians([2.0, 1.5, 4.0]) * np.sin(np.array([1.3, 0.9, 0.6]) * time)
        attitude = _turn(2, heading + yaw) @ _turn(1, pitch) @ _turn(0, roll)
        up = self.ground_height + self.altitude + 0.5 * np.sin(0.5 * time)
        return _pose(attitude, np.array([east, north, up]))


def sample_frame(width: int = 1280, height: int = 720) -> np.ndarray:
    """A BGR picture with many cars that the shipped models find."""
    return Flight(width=width, height=height, tilt=25)[0].bgr


def _turn(axis: int, angle: float) -> np.ndarray:
    return cv2.Rodrigues(np.eye(3)[axis] * angle)[0]


def _pose(rotation: np.ndarray, position: np.ndarray) -> np.ndarray:
    return np.vstack([np.column_stack([rotation, position]), [0, 0, 0, 1]])
