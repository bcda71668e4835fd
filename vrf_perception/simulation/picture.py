"""A frame of the demo's video: the camera's view with its tracks, beside a map of targets and true positions."""

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from vrf_perception.detections import Detections
from vrf_perception.media.drawing import FONT, Colour, class_colour, draw_detections
from vrf_perception.simulation import Flight, FlightFrame, town

MAP_WIDTH = 640
TRAIL_FRAMES = 15
MOVING = 2.0  # m/s above which a target gets an arrow and a trail
_WHITE, _GREY, _AMBER, _NIGHT = (255, 255, 255), (190, 185, 180), (60, 190, 255), (38, 28, 22)
_SUBPIXEL_BITS = 4


class FlightPicture:
    """North is up on the map, which follows the camera's footprint."""

    def __init__(self, flight: Flight) -> None:
        self._flight = flight
        self._size = np.array([MAP_WIDTH, flight.height])
        footprint = self._footprint(flight[0])
        self._scale = 0.95 * self._size.min() / (2 * np.linalg.norm(footprint - footprint.mean(0), axis=1).max())
        grey = cv2.cvtColor(cv2.pyrDown(town.ground_texture()), cv2.COLOR_BGR2GRAY)
        self._streets = (grey[..., None] * 0.3 + _NIGHT).astype(np.uint8)
        self._trails: dict[int, deque[np.ndarray]] = {}

    def draw(
        self, frame: FlightFrame, tracks: Detections, targets: Sequence[Any], names: Sequence[str], caption: str = ""
    ) -> np.ndarray:
        view = draw_detections(frame.bgr, tracks, names)
        if caption:
            view[-40:] = _NIGHT
            cv2.putText(view, caption, (14, len(view) - 15), FONT, 0.5, _GREY, 1, cv2.LINE_AA)
        return np.hstack([view, self._map(frame, targets, names)])

    def _footprint(self, frame: FlightFrame) -> np.ndarray:
        """[4, 2] the ground at the picture's corners."""
        corners = np.array([[0, 0, 1], [1, 0, 1], [1, 1, 1], [0, 1, 1]]) * (self._flight.width, self._flight.height, 1)
        rays = corners @ (frame.world_from_camera[:3, :3] @ np.linalg.inv(self._flight.camera_matrix)).T
        eye = frame.world_from_camera[:3, 3]
        return (eye - rays * (eye[2] - self._flight.ground_height) / rays[:, 2:])[:, :2]

    def _map(self, frame: FlightFrame, targets: Sequence[Any], names: Sequence[str]) -> np.ndarray:
        footprint, zoom = self._footprint(frame), np.array([self._scale, -self._scale])
        origin = self._size / 2 - footprint.mean(0) * zoom
        from_texture = np.column_stack([np.diag(zoom) * 2 / town.PIXELS_PER_METRE, origin])
        canvas = cv2.warpAffine(self._streets, from_texture, tuple(self._size.tolist()), borderMode=cv2.BORDER_WRAP)

        def place(metres: np.ndarray) -> np.ndarray:
            return origin + metres * zoom

        _line(canvas, place(footprint[[0, 1, 2, 3, 0]]), _GREY)
        trails = defaultdict(lambda: deque(maxlen=TRAIL_FRAMES), self._trails)
        for target in targets:
            position = np.array([target.position.x, target.position.y])
            velocity = np.array([target.velocity.x, target.velocity.y])
            colour = class_colour(names.index(target.class_id))
            trails[target.id].append(position)
            if np.hypot(*velocity) > MOVING:
                _line(canvas, place(np.array(trails[target.id])), (colour[0] // 2, colour[1] // 2, colour[2] // 2), 2)
                _arrow(canvas, place(position), velocity * zoom, colour)
            _circle(canvas, place(position), 5, colour, 1)
        self._trails = {target.id: trails[target.id] for target in targets}
        for position in frame.positions:
            _circle(canvas, place(position[:2]), 1.5, _WHITE, cv2.FILLED)
        body = frame.world_from_body
        _drone(canvas, place(body[:2, 3]), body[:2, 0] * (1, -1))
        self._legend(canvas, class_colour(names.index("car") if "car" in names else 0))
        return canvas

    def _legend(self, canvas: np.ndarray, colour: Colour) -> None:
        canvas[-40:] = _NIGHT
        middle = len(canvas) - 20.0
        _circle(canvas, np.array([20, middle]), 5, colour, 1)
        _circle(canvas, np.array([115, middle]), 1.5, _WHITE, cv2.FILLED)
        _arrow(canvas, np.array([250, middle]), np.array([24, 0]), colour)
        _drone(canvas, np.array([380, middle]), np.array([0, -1]))
        _line(canvas, np.array([[500, middle], [570, middle]]), _GREY, 2)
        bar = f"{70 / self._scale:.0f} m"
        for left, text in ((33, "target"), (125, "true position"), (282, "velocity"), (397, "drone"), (580, bar)):
            cv2.putText(canvas, text, (left, int(middle) + 5), FONT, 0.5, _GREY, 1, cv2.LINE_AA)


def _fixed(pixels: Any) -> np.ndarray:
    return np.rint(np.multiply(pixels, 2**_SUBPIXEL_BITS)).astype(np.int32)


def _line(canvas: np.ndarray, points: np.ndarray, colour: Colour, thickness: int = 1) -> None:
    cv2.polylines(canvas, [_fixed(points)], False, colour, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)


def _circle(canvas: np.ndarray, centre: np.ndarray, radius: float, colour: Colour, thickness: int) -> None:
    cv2.circle(canvas, _fixed(centre).tolist(), int(_fixed(radius)), colour, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)


def _arrow(canvas: np.ndarray, start: np.ndarray, step: np.ndarray, colour: Colour) -> None:
    tail, tip = _fixed([start, start + step]).tolist()
    cv2.arrowedLine(canvas, tail, tip, colour, 1, cv2.LINE_AA, _SUBPIXEL_BITS, tipLength=0.25)


def _drone(canvas: np.ndarray, centre: np.ndarray, forward: np.ndarray) -> None:
    outline = np.array([[11, 0], [-8, 8], [-4, 0], [-8, -8]]) @ np.array([forward, forward[::-1] * (-1, 1)])
    cv2.fillPoly(canvas, [_fixed(centre + outline)], _AMBER, cv2.LINE_AA, _SUBPIXEL_BITS)
