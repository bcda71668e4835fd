"""An object's colours from top to bottom, which tell it from its neighbours when places alone cannot."""

import cv2
import numpy as np

STRIPES = 4  # horizontal, such as a person's head, shirt, hips and legs
SAMPLES = (3, 4)  # rows and columns of pixels that are read in each stripe, whatever the box's size
DARK = 20.0  # grey levels added before the logarithm, so that the noise in dark pixels is not magnified
BRIGHTNESS = 0.5  # weight of brightness against hue, since a shadow changes the first far more
# Root mean square distances between two descriptors, in log colour.
SAME = 0.04  # of one object in two frames
UNDECIDED = 0.12  # at which one object and two are equally likely
TAIL = 2.0  # the likelihood falls as this power of the squared distance
CHANGED = 0.03  # chance that an object looks nothing like itself, as in sudden shade; so colour alone is no veto

_X, _Y = np.meshgrid(  # shares of a box's sides; only the middle half of its width, since the rest is often ground
    0.25 + 0.5 * (np.arange(SAMPLES[1], dtype=np.float32) + 0.5) / SAMPLES[1],
    (np.arange(STRIPES * SAMPLES[0], dtype=np.float32) + 0.5) / (STRIPES * SAMPLES[0]),
)
_MEAN_OF_STRIPE = np.tile(np.eye(3, dtype=np.float32), (_X.size // STRIPES, 1)) / (_X.size // STRIPES)
_DAMP_BRIGHTNESS = np.eye(3, dtype=np.float32) - (1 - BRIGHTNESS) / 3


def describe(image: np.ndarray | None, xyxy: np.ndarray) -> np.ndarray:
    """[N, 3 * STRIPES] the log colour of each stripe of each box; NaN without a picture, which is BGR or grey."""
    if image is None or not len(xyxy):
        return np.full((len(xyxy), 3 * STRIPES), np.nan, np.float32)
    left, top, right, bottom = xyxy.T[..., None] - 0.5  # OpenCV counts from the middle of the first pixel
    x, y = left + (right - left) * _X.ravel(), top + (bottom - top) * _Y.ravel()
    samples = cv2.remap(image, x, y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    bgr = samples[..., :3] if samples.ndim == 3 else samples.repeat(3)
    means = bgr.reshape(len(xyxy) * STRIPES, -1).astype(np.float32) @ _MEAN_OF_STRIPE
    return (np.log(means + DARK) @ _DAMP_BRIGHTNESS).reshape(len(xyxy), -1)


def log_likelihood_ratio(known: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """[N] for each pair of descriptors being one object rather than two; 0 where either is unknown."""
    difference = known - seen
    squared = np.einsum("ij,ij->i", difference, difference) / difference.shape[1]
    ratio = ((UNDECIDED**2 + SAME**2) / (squared + SAME**2)) ** TAIL
    return np.where(np.isnan(ratio), 0, np.log(CHANGED + (1 - CHANGED) * ratio))


def count_alike(known: np.ndarray, seen: np.ndarray) -> int:
    """How many pairs of descriptors are not told apart, allowing for a change of exposure that they all share."""
    exposure = np.median(np.nan_to_num(seen - known)) if len(seen) else 0
    return int((log_likelihood_ratio(known, seen - exposure) >= 0).sum())
