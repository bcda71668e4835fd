"""A short flight out and back that can be repeated for ever: pictures, with poses and a calibration that fit them."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from vrf_perception.detections import Detections
from vrf_perception.simulation.flight import FIELD_OF_VIEW
from vrf_perception.simulation.sweep import Sweep

ALTITUDE = 60.0  # metres, at the first picture
SWEEP_STEPS = 240  # moments in the one second of a sweep, from which a loop's pictures are picked


@dataclass(frozen=True, eq=False)
class Loop:
    """A camera that looks straight down on level ground, with the top of its picture towards the body's front.

    Attributes:
        picture: draws one of the distinct BGR pictures, by its number.
        frame_from_ground: for each picture, the [2, 3] similarity that maps one fixed picture of the ground onto it.
    """

    width: int
    height: int
    picture: Callable[[int], np.ndarray]
    frame_from_ground: Sequence[np.ndarray]

    @classmethod
    def over_photo(cls, photo: np.ndarray, width: int, height: int, pictures: int) -> "Loop":
        """Pans, turns and zooms over the photo, and slows down before each turning point."""
        sweep = Sweep(photo, Detections.empty(1), frames=SWEEP_STEPS + 1, fps=SWEEP_STEPS, width=width, height=height)
        progress = (1 - np.cos(np.linspace(0, np.pi, pictures))) / 2
        steps = [round(share * SWEEP_STEPS) for share in progress]
        maps = [sweep[step].frame_from_photo for step in steps]
        return cls(width, height, lambda number: sweep[steps[number]].bgr, maps)

    @classmethod
    def through_video(cls, frames: Sequence[np.ndarray], width: int, height: int) -> "Loop":
        """Plays the frames forwards and backwards. The poses explain their shifts, but not their turns or zoom."""

        def picture(number: int) -> np.ndarray:
            return cv2.resize(frames[number], (width, height))

        greys = (cv2.cvtColor(picture(number), cv2.COLOR_BGR2GRAY).astype(np.float32) for number in range(len(frames)))
        shifts = [cv2.phaseCorrelate(before, after)[0] for before, after in itertools.pairwise(greys)]
        offsets = np.cumsum([(0.0, 0.0), *shifts], axis=0)
        return cls(width, height, picture, [np.column_stack([np.eye(2), offset]) for offset in offsets])

    @property
    def order(self) -> list[int]:
        """The pictures' numbers for one round. The first follows the last without a jump."""
        out = list(range(len(self.frame_from_ground)))
        return out + out[-2:0:-1]

    @property
    def camera_matrix(self) -> np.ndarray:
        """[3, 3] as CameraInfo's `k`. There is no distortion."""
        focal = max(self.width, self.height) / 2 / np.tan(FIELD_OF_VIEW / 2)
        return np.array([[focal, 0, (self.width - 1) / 2], [0, focal, (self.height - 1) / 2], [0, 0, 1]])

    def world_from_body(self, number: int) -> np.ndarray:
        """[4, 4] the pose for a picture. The world is east, north, up, and the top of the ground's picture is north."""
        ground_from_frame = cv2.invertAffineTransform(self.frame_from_ground[number])
        north_up = np.diag([1, -1]) @ ground_from_frame
        first_zoom = np.linalg.norm(self.frame_from_ground[0][:, 0])
        metres_from_frame = north_up * first_zoom * ALTITUDE / self.camera_matrix[0, 0]
        right, down = metres_from_frame[:, :2].T
        metres_a_pixel = np.linalg.norm(right)

        pose = np.eye(4)
        pose[:2, 0] = -down / metres_a_pixel  # forward
        pose[:2, 1] = -right / metres_a_pixel  # left
        pose[:2, 3] = metres_from_frame @ (self.width / 2, self.height / 2, 1)
        pose[2, 3] = metres_a_pixel * self.camera_matrix[0, 0]
        return pose
