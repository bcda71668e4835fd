"""Turning the frames of a camera that is not mounted upright, and turning their boxes back."""

from dataclasses import replace

import cv2
import numpy as np

from vrf_perception.detections import Detections

_CODES = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}


def rotate(bgr: np.ndarray, degrees: int) -> np.ndarray:
    """The frame turned clockwise by 0, 90, 180 or 270 degrees."""
    return cv2.rotate(bgr, _CODES[degrees]) if degrees else bgr


def unrotate(found: Detections, degrees: int, width: int, height: int) -> Detections:
    """What was found in `rotate(frame, degrees)`, in the pixels of the `width` x `height` frame itself."""
    if not degrees:
        return found
    left, top, right, bottom = found.xyxy.T
    if degrees == 90:
        edges = top, height - right, bottom, height - left
    elif degrees == 180:
        edges = width - right, height - bottom, width - left, height - top
    else:
        edges = width - bottom, left, width - top, right
    return replace(found, xyxy=np.stack(edges, axis=1))
