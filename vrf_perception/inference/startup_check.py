"""The start-up check: does a fast back end find what plain fp32 finds?"""

from pathlib import Path

import cv2
import numpy as np

from vrf_perception.inference.layout import FrameLayout
from vrf_perception.inference.selection import Candidates, select, sigmoid

PROBE = Path(__file__).with_name("probe.jpg")  # a rendered town with cars: `simulation.sample_frame()`
OBJECTS = 20
LEAST_SCORE = 0.2  # below it, which cells rank first is down to rounding
SHARE = 0.8  # of the objects; rounding may swap a few near-duplicates
SCORE_TOLERANCE, LOGIT_TOLERANCE = 0.06, 1.0
PIXEL_TOLERANCE, SIZE_TOLERANCE = 0.5, 0.04
LEAST_ZOOM = 0.5  # at which the rendered cars are still easy to find


def probe_frame(layout: FrameLayout) -> np.ndarray:
    """A rendered frame of the layout's size, cropped so that its cars are neither stretched nor too small."""
    scene, shown = np.asarray(cv2.imread(str(PROBE))), layout.views[0].scaled
    zoom = max(shown[0] / scene.shape[0], shown[1] / scene.shape[1], LEAST_ZOOM)
    height, width = (max(1, round(length / zoom)) for length in shown)
    top, left = (scene.shape[0] - height) // 2, (scene.shape[1] - width) // 2
    return cv2.resize(scene[top : top + height, left : left + width], layout.source[::-1])


def _share_found(wanted: Candidates, among: Candidates) -> float:
    """The share of one output's best objects that the other has too, in the same place and with the same scores."""
    objects, scores, missed = select(wanted, LEAST_SCORE)[:OBJECTS], sigmoid(among.logits), 0
    for box, own in zip(objects.xyxy, objects.scores, strict=True):
        near = np.abs(among.boxes - box).max(1) <= PIXEL_TOLERANCE + SIZE_TOLERANCE * np.abs(box[2:] - box[:2]).max()
        missed += not (np.abs(scores[near] - own).max(1) <= SCORE_TOLERANCE).any()
    return 1 - missed / max(len(objects), 5)  # one near-duplicate may swap, however few the objects


def disagreement(plain: Candidates, fast: Candidates) -> str | None:
    """How the fast back end's output differs, or None if it is within rounding."""
    if (share := _share_found(plain, fast)) < SHARE:
        return f"it finds only {share:.0%} of the objects that fp32 finds"
    if (share := _share_found(fast, plain)) < SHARE:
        return f"fp32 finds only {share:.0%} of the objects that it finds"
    expected, best = plain.logits.max(), fast.logits.max()  # all there is to compare, if the weights know no cars
    if abs(best - expected) > LOGIT_TOLERANCE:
        return f"its best score is {sigmoid(best):.2g}, where fp32 gives {sigmoid(expected):.2g}"
    return None
