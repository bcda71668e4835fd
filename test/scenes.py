"""Textured pictures, in which optical flow has something to follow."""

import cv2
import numpy as np


def ground(seed, size=(320, 240), brightest=255):
    """Seeded BGR noise with detail at several scales."""
    random = np.random.default_rng(seed)
    layers = (random.random((size[1] // cell + 2, size[0] // cell + 2), np.float32) for cell in (3, 9, 27))
    grey = sum(cv2.resize(layer, size, interpolation=cv2.INTER_CUBIC) for layer in layers)
    return cv2.cvtColor(cv2.normalize(grey, None, 0, brightest, cv2.NORM_MINMAX, cv2.CV_8U), cv2.COLOR_GRAY2BGR)


def driving(step, order=None):
    """A frame in which the blob detector finds one red car, and its box. The camera pans over dim ground."""
    bgr, box = (
        ground(0, (480, 240), 18)[:, 2 * step :][:, :320].copy(),
        (20 + 5 * step, 60 + step, 60 + 5 * step, 84 + step),
    )
    bgr[box[1] : box[3], box[0] : box[2]] = (0, 0, 240)
    if order:
        bgr[0, 0] = order
    return bgr, box
