"""Compares what the node published with the flight's ground truth."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from vrf_perception.detections import Detections, box_iou
from vrf_perception.simulation import FlightFrame

ELLIPSE_95 = 5.991  # chi-squared with two degrees of freedom
KNOWN_VELOCITY = 3.0  # m/s of reported error


class FlightScore:
    """Running totals. The lists have one entry for each target that is a real car, in each frame."""

    def __init__(self) -> None:
        self.cars = self.found = self.false_boxes = self.id_switches = 0
        self.errors: list[float] = []  # metres
        self.inside_ellipse: list[bool] = []
        self.parked_speeds: list[float] = []
        self.moving_errors: list[float] = []  # of the velocity, where the node says that it knows it
        self._track_of: dict[int, int] = {}

    def add(self, frame: FlightFrame, detections: Detections, tracks: Detections, targets: Sequence[Any]) -> None:
        cars, boxes = _pairs(frame, detections)
        self.cars += len(frame.truth)
        self.found += len(cars)
        strays = np.delete(detections.xyxy, boxes, 0)
        self.false_boxes += int((box_iou(strays, frame.ignored).max(1, initial=0) < 0.1).sum())
        if tracks.track_id is None or frame.truth.track_id is None:
            return
        placed = {target.id: target for target in targets}
        for car, row in zip(*_pairs(frame, tracks), strict=True):
            track = int(tracks.track_id[row])
            self.id_switches += self._track_of.get(frame.truth.track_id[car], track) != track
            self._track_of[frame.truth.track_id[car]] = track
            if track in placed:
                self._add_target(placed[track], frame.positions[car, :2], frame.velocities[car, :2])

    def lines(self) -> list[tuple[str, str]]:
        """Names and figures, for people."""
        lines = [
            ("recall", f"{self.found / max(self.cars, 1):.1%} of {self.cars} car sightings, at IoU 0.5"),
            ("false boxes", str(self.false_boxes)),
            ("tracks", f"{len(self._track_of)} cars, {self.id_switches} identity switches"),
        ]
        for name, values, unit in (
            ("position error", self.errors, "m"),
            ("parked cars' speed", self.parked_speeds, "m/s"),
            ("moving cars' error", self.moving_errors, "m/s"),
        ):
            if values:
                lines.append((name, spread(values, unit, 2)))
        return lines

    def _add_target(self, target: Any, position: np.ndarray, velocity: np.ndarray) -> None:
        error = np.array([target.position.x, target.position.y]) - position
        covariance = np.reshape(target.position_covariance, (3, 3))[:2, :2]
        self.errors.append(float(np.hypot(*error)))
        self.inside_ellipse.append(bool(error @ np.linalg.solve(covariance, error) < ELLIPSE_95))
        speed_error = float(np.hypot(target.velocity.x - velocity[0], target.velocity.y - velocity[1]))
        if not velocity.any():
            self.parked_speeds.append(speed_error)
        elif target.velocity_covariance[0] + target.velocity_covariance[4] < KNOWN_VELOCITY**2:
            self.moving_errors.append(speed_error)


def cars_found(frame: FlightFrame, boxes: Detections) -> int:
    return len(_pairs(frame, boxes)[0])


def spread(values: Sequence[float], unit: str, decimals: int) -> str:
    median, high = np.percentile(values, (50, 95))
    return f"median {median:.{decimals}f} {unit}, 95th percentile {high:.{decimals}f} {unit}"


def _pairs(frame: FlightFrame, found: Detections) -> tuple[np.ndarray, np.ndarray]:
    """Rows of the truth and of `found` that overlap by half, one to one."""
    overlaps = box_iou(frame.truth.xyxy, found.xyxy)
    cars, rows = linear_sum_assignment(overlaps, maximize=True)
    close = overlaps[cars, rows] >= 0.5
    return cars[close], rows[close]
