"""The start-up check: does a fast back end find what plain fp32 finds?"""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from vrf_perception.inference.layout import FrameLayout
from vrf_perception.inference.selection import Candidates, select, sigmoid

PROBE = Path(__file__).with_name("probe.jpg")  # a rendered town with cars: `simulation.sample_frame()`
LEAST_ZOOM = 0.5  # at which the rendered cars are still easy to find
OBJECTS, CANDIDATES = 20, 50  # how many of the best are compared
LEAST_SCORE = 0.2  # of an object; below it, which boxes rank first is down to rounding
OBJECT_SHARE = 0.8  # must match; rounding may swap a few near-duplicates
CANDIDATE_SHARE = 0.5  # must match; among weak candidates, rounding changes which queries a DETR decodes


class Tolerance(NamedTuple):
    """By how much a number format may move a box's edge, in pixels plus a share of its size, and its scores."""

    pixels: float
    size: float
    score: float
    logit: float


FLOAT_TOLERANCE = Tolerance(pixels=0.5, size=0.04, score=0.06, logit=1.0)
INT8_TOLERANCE = Tolerance(pixels=1.0, size=0.08, score=0.15, logit=1.5)


def probe_frame(layout: FrameLayout) -> np.ndarray:
    """The probe picture at the layout's size, cropped so that its cars are neither stretched nor too small."""
    scene, shown = np.asarray(cv2.imread(str(PROBE))), layout.views[0].scaled
    zoom = max(shown[0] / scene.shape[0], shown[1] / scene.shape[1], LEAST_ZOOM)
    height, width = (max(1, round(length / zoom)) for length in shown)
    top, left = (scene.shape[0] - height) // 2, (scene.shape[1] - width) // 2
    return cv2.resize(scene[top : top + height, left : left + width], layout.source[::-1])


def _near(box: np.ndarray, boxes: np.ndarray, tolerance: Tolerance) -> np.ndarray:
    return np.abs(boxes - box).max(1) <= tolerance.pixels + tolerance.size * np.abs(box[2:] - box[:2]).max()


def _objects_found(wanted: Candidates, among: Candidates, tolerance: Tolerance) -> float:
    """The share of one output's best objects that the other has too, in the same place and with the same scores."""
    objects, scores, missed = select(wanted, LEAST_SCORE)[:OBJECTS], sigmoid(among.logits), 0
    for box, own in zip(objects.xyxy, objects.scores, strict=True):
        missed += not (np.abs(scores[_near(box, among.boxes, tolerance)] - own).max(1) <= tolerance.score).any()
    return 1 - missed / max(len(objects), 5)  # one near-duplicate may swap, however few the objects


def _candidates_found(fast: Candidates, plain: Candidates, tolerance: Tolerance) -> float:
    """The share of the fast output's best rows that fp32 has too, however low they score. Each row matches once."""
    best, free = np.argsort(-fast.logits.max(1), kind="stable")[:CANDIDATES], np.ones(len(plain.boxes), bool)
    for box, logits in zip(fast.boxes[best], fast.logits[best], strict=True):
        rows = np.flatnonzero(free & _near(box, plain.boxes, tolerance))
        errors = np.abs(plain.logits[rows] - logits).max(1)
        if errors.min(initial=np.inf) <= tolerance.logit:
            free[rows[errors.argmin()]] = False
    return (~free).sum() / len(best)


def disagreement(plain: Candidates, fast: Candidates, precision: str) -> str | None:
    """How the fast back end's output differs, or None if it is within the rounding of its precision."""
    tolerance = INT8_TOLERANCE if precision == "int8" else FLOAT_TOLERANCE
    if (share := _objects_found(plain, fast, tolerance)) < OBJECT_SHARE:
        return f"it finds only {share:.0%} of the objects that fp32 finds"
    if (share := _objects_found(fast, plain, tolerance)) < OBJECT_SHARE:
        return f"fp32 finds only {share:.0%} of the objects that it finds"
    # The rest can fail even if the weights see no object in the picture.
    expected, best = plain.logits.max(), fast.logits.max()
    if abs(best - expected) > tolerance.logit:
        return f"its best score is {sigmoid(best):.2g}, where fp32 gives {sigmoid(expected):.2g}"
    if (share := _candidates_found(fast, plain, tolerance)) < CANDIDATE_SHARE:
        return f"only {share:.0%} of its best boxes are among those of fp32"
    return None
