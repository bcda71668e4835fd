"""The start-up check: does a fast path find what plain fp32 finds?"""

import cv2
import numpy as np

from vrf_perception.datasets.flight import sample_frame
from vrf_perception.inference.selection import Candidates, select, sigmoid

OBJECTS = 20
SHARE = 0.8  # of the objects; rounding may swap a few near-duplicates
SCORE_TOLERANCE = 0.06
PIXEL_TOLERANCE, SIZE_TOLERANCE = 0.5, 0.04


def probe_frame(size: tuple[int, int]) -> np.ndarray:
    """A rendered frame of (height, width) with cars in it, cropped rather than stretched."""
    scene = sample_frame()
    scale = min(scene.shape[0] / size[0], scene.shape[1] / size[1])
    height, width = (max(1, round(length * scale)) for length in size)
    top, left = (scene.shape[0] - height) // 2, (scene.shape[1] - width) // 2
    return cv2.resize(scene[top : top + height, left : left + width], size[::-1])


def _share_found(wanted: Candidates, among: Candidates) -> float:
    """The share of one output's best objects that the other has too, in the same place and with the same scores."""
    objects, scores = select(wanted, 0)[:OBJECTS], sigmoid(among.logits)
    found = [
        (np.abs(scores[np.abs(among.boxes - box).max(1) <= reach] - own).max(1) <= SCORE_TOLERANCE).any()
        for box, own in zip(objects.xyxy, objects.scores, strict=True)
        for reach in [PIXEL_TOLERANCE + SIZE_TOLERANCE * np.abs(box[2:] - box[:2]).max()]
    ]
    return float(np.mean(found))


def disagreement(plain: Candidates, fast: Candidates) -> str | None:
    """How the fast path's output differs, or None if it is within rounding."""
    if (share := _share_found(plain, fast)) < SHARE:
        return f"it finds only {share:.0%} of the objects that fp32 finds"
    if (share := _share_found(fast, plain)) < SHARE:
        return f"fp32 finds only {share:.0%} of the objects that it finds"
    return None
