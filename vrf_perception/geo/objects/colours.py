"""An object's colour, in a form that holds from any direction and at any exposure.

It is the mean of the tracker's stripes, as they lie differently on each pass. The same mean over the ground around the
object shows how the exposure, the white balance or the light has changed.
"""

import numpy as np

from vrf_perception.media import appearance

SURROUNDINGS = 6.0  # the side of the square of ground, in longer sides of the box
MOST_ALIKE = 0.5  # log odds for two objects of one colour being one; no more, as many cars are white or grey
UNLIKE = -2.0  # log odds below which they are two. One real car, half under a tree and overexposed, reached -1.6.
_MEAN_OF_STRIPES = np.tile(np.eye(3, dtype=np.float32), (appearance.STRIPES, 1)) / appearance.STRIPES


def colours_of(bgr: np.ndarray | None, xyxy: np.ndarray) -> np.ndarray:
    """[N, 6] the log colour of each box, and the same less that of its surroundings. NaN without a picture."""
    middles, sides = (xyxy[:, :2] + xyxy[:, 2:]) / 2, (xyxy[:, 2:] - xyxy[:, :2]).max(1, keepdims=True)
    reach = SURROUNDINGS * sides * (1, 0.5)  # only the middle half of a box's width is read
    boxes = np.vstack([xyxy, np.hstack([middles - reach, middles + reach])]).astype(np.float32)
    own, around = (appearance.describe(bgr, boxes) @ _MEAN_OF_STRIPES).reshape(2, -1, 3)
    return np.hstack([own, own - around])


def likeness(known: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """The log odds that colours [..., 6] are one object's, whether or not the light has changed; 0 if unknown."""
    difference = known - seen
    odds = appearance.log_likelihood_ratio(difference.reshape(-1, 3), np.zeros(1)).reshape(*difference.shape[:-1], 2)
    return np.minimum(np.maximum(odds[..., 0], odds[..., 1]), MOST_ALIKE)
