"""Which of the detector's boxes get a second look, the crop that is looked at, and how its verdict reaches them."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from vrf_perception.class_names import class_key
from vrf_perception.detections import Detections, box_area, box_intersection

# The head is fitted to these values: after changing one, run scripts/fit_verifier.py.
PERSON_CLASSES = ("pedestrian", "people", "person")
CANDIDATE_SCORE = 0.02  # from above, real people score as little as this
SURE_SCORE = 0.5  # the detector is sure of a box with this score
BUSY_OBJECTS = 10  # a frame with this many sure objects shows a street, where the detector is the better judge
SAME_PERSON = 0.5  # two boxes show one person if they share more than this of the smaller one
PIXELS_A_LOOK = 25_000  # of the detector's input for each crop, which keeps their times in proportion
FEWEST_LOOKS = 8  # allowed for a frame, however small the detector's input is
CONTEXT = 1.8  # a crop's side, in longer sides of its box
CROP_SIDE = 84  # pixels, which is 6 x 6 of the backbone's patches


class Candidates(NamedTuple):
    """The boxes that may be people, in groups that each show one. Only a group's best box is looked at.

    Attributes:
        rows: [N] the boxes' rows in the detections.
        groups: [N] each box's group. Groups are numbered best first.
        best: [groups] the row of each group's best box.
        scores: [groups] the detector's score of that box as a person.
    """

    rows: np.ndarray
    groups: np.ndarray
    best: np.ndarray
    scores: np.ndarray


def person_columns(class_names: Sequence[str]) -> list[int]:
    return [column for column, name in enumerate(class_names) if class_key(name) in PERSON_CLASSES]


def surely_not_people(found: Detections, columns: list[int]) -> np.ndarray:
    return (found.confidence >= SURE_SCORE) & ~np.isin(found.class_id, columns)


def is_busy(found: Detections, columns: list[int], confirmed: np.ndarray | None = None) -> bool:
    """Whether the frame shows a street.

    The detector is sure of many rocks too, so people count only once their crops agree. `confirmed` has their scores.
    """
    people = 0 if confirmed is None else np.count_nonzero(confirmed >= SURE_SCORE)
    return bool(np.count_nonzero(surely_not_people(found, columns)) + people >= BUSY_OBJECTS)


def find_candidates(found: Detections, columns: list[int], pixels: int) -> Candidates:
    """As many of the best groups as `pixels`, the area of the detector's input for this frame, allows."""
    scores = np.where(surely_not_people(found, columns), 0, found.scores[:, columns].max(1))
    rows = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores >= CANDIDATE_SCORE)]
    boxes = found.xyxy[rows]
    areas = box_area(boxes)
    groups = np.full(len(rows), -1)
    firsts: list[int] = []
    while len(firsts) < max(pixels // PIXELS_A_LOOK, FEWEST_LOOKS) and (free := groups < 0).any():
        first = int(free.argmax())
        same = box_intersection(boxes[[first]], boxes)[0] > SAME_PERSON * np.minimum(areas[first], areas)
        same[first] = True  # even if it has no area
        groups[free & same] = len(firsts)
        firsts.append(first)
    return Candidates(rows[groups >= 0], groups[groups >= 0], rows[firsts], scores[rows[firsts]])


def rescored(found: Detections, columns: list[int], candidates: Candidates, verified: np.ndarray) -> Detections:
    """The same boxes, best first, once each group's best box has its `verified` score as a person.

    A box that was not looked at can only fall: as its group's best box did, or else as those did all together.
    """
    if not len(verified):
        return found
    changes = verified / candidates.scores
    factors = np.full(len(found), min(verified.sum() / candidates.scores.sum(), 1), np.float32)
    factors[candidates.rows] = np.minimum(changes, 1)[candidates.groups]
    factors[candidates.best] = changes
    scores = found.scores.copy()
    scores[:, columns] *= factors[:, None]
    return Detections(found.xyxy, scores)[np.argsort(-scores.max(1), kind="stable")]


def crop(bgr: np.ndarray, box: np.ndarray, context: float = CONTEXT) -> np.ndarray:
    """The square about a box whose centre is in the frame. The frame's border is repeated beyond it."""
    side = max(round(context * max(box[2] - box[0], box[3] - box[1])), 4)
    left, top = (round((box[axis] + box[axis + 2] - side) / 2) for axis in (0, 1))
    height, width = bgr.shape[:2]
    inside = bgr[max(top, 0) : top + side, max(left, 0) : left + side]
    above, below = max(-top, 0), max(top + side - height, 0)
    before, after = max(-left, 0), max(left + side - width, 0)
    square = cv2.copyMakeBorder(inside, above, below, before, after, cv2.BORDER_REPLICATE)
    size = round(CROP_SIDE * context / CONTEXT)
    return cv2.resize(square, (size, size), interpolation=cv2.INTER_AREA if side > size else cv2.INTER_CUBIC)
