"""Boxes and labels on BGR images."""

import colorsys
from collections.abc import Sequence

import cv2
import numpy as np

from vrf_perception.detections import Detections

FONT = cv2.FONT_HERSHEY_SIMPLEX
SHORT_IDS = 1_000_000
Colour = tuple[int, int, int]


def class_colour(index: int) -> Colour:
    """A bright BGR colour; neighbouring indices are far apart in hue."""
    red, green, blue = colorsys.hsv_to_rgb((0.48 + 0.618034 * index) % 1, 0.8, 1)
    return round(255 * blue), round(255 * green), round(255 * red)


def short_id(track_id: int) -> int:
    """The last six digits of a track's identity, for a label. The whole of it may have fifteen."""
    return track_id % SHORT_IDS


def _zoom(bgr: np.ndarray) -> float:
    """Keeps lines and text legible when a large frame is shown at screen size."""
    return max(1.0, max(bgr.shape[:2]) / 1280)


def draw_boxes(bgr: np.ndarray, xyxy: np.ndarray, colour: Colour) -> None:
    """Outlines the boxes, in place."""
    thickness = round(_zoom(bgr))
    for left, top, right, bottom in np.rint(xyxy).astype(int).tolist():
        cv2.rectangle(bgr, (left, top), (right, bottom), colour, thickness)


def draw_outlines(bgr: np.ndarray, detections: Detections) -> None:
    """Outlines each box in its class's colour, in place."""
    class_id = detections.class_id
    for index in np.unique(class_id).tolist():
        draw_boxes(bgr, detections.xyxy[class_id == index], class_colour(index))


def draw_detections(bgr: np.ndarray, detections: Detections, class_names: Sequence[str]) -> np.ndarray:
    """A copy of the frame with its boxes, each labelled with its class and its track or score.

    A label that would cover a better box's label is left out, so that a crowd stays visible.
    """
    canvas, class_id, confidence = bgr.copy(), detections.class_id, detections.confidence
    draw_outlines(canvas, detections)
    size, weight = 0.36 * _zoom(bgr), round(_zoom(bgr))
    taken = np.zeros(bgr.shape[:2], bool)
    for row in np.argsort(-confidence, kind="stable"):
        detail = f"{confidence[row]:.2f}" if detections.track_id is None else f"#{short_id(detections.track_id[row])}"
        text = f"{class_names[class_id[row]]} {detail}"
        (width, height), below = cv2.getTextSize(text, FONT, size, weight)
        left = max(0, min(round(float(detections.xyxy[row, 0])), bgr.shape[1] - width))
        top = max(0, round(float(detections.xyxy[row, 1])) - height - below)
        area = np.s_[top : top + height + below, left : left + width]
        if not taken[area].any():
            taken[area] = True
            canvas[area] = class_colour(int(class_id[row]))
            cv2.putText(canvas, text, (left, top + height + below // 2), FONT, size, (0, 0, 0), weight, cv2.LINE_AA)
    return canvas
