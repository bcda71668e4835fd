"""Scales deep pixels to 8 bits, as a thermal camera's automatic gain control does. Files and topics share this rule."""

import cv2
import numpy as np

SAMPLES_A_SIDE = 128  # the range is measured on a grid of about this many pixels each way
TAIL = 0.5  # percent of the pixels at each end that may saturate, so that the range does not flicker with them
FENCE = 1.0  # a pixel that lies this many spans of the middle 90% outside them is an outlier, such as a fire or the sun
BIT_DEPTHS = (8, 10, 12, 14, 16)  # what sensors put in the low bits of 16
FILLED_SHARE = 0.5  # a frame that covers this much of a bit depth's range is not stretched
MIN_SPAN = 64  # counts from black to white, so that the noise of a blank scene is amplified at most four times
RATE = 0.1  # the share of the way to its own range that each frame moves the range in use
MAX_EXCESS = 4.0  # a range in use that is this many times wider than the frame's own belongs to another scene


class AutoContrast:
    """Maps a range of values to 0..255. One instance serves one camera or sequence, and keeps that range steady."""

    def __init__(self) -> None:
        self._range: np.ndarray | None = None  # the values shown as black and as white

    def to_8_bits(self, pixels: np.ndarray) -> np.ndarray:
        """uint8 of the same shape, [H, W] or [H, W, channels]. 8-bit pixels are returned as they are."""
        if pixels.dtype == np.uint8:
            return pixels
        rows, columns = (max(1, side // SAMPLES_A_SIDE) for side in pixels.shape[:2])
        sample = pixels[::rows, ::columns]
        sample = sample[np.isfinite(sample)].astype(np.float64)
        if not sample.size:
            return np.zeros(pixels.shape, np.uint8)
        p5, p25, p75, p95 = np.percentile(sample, (5, 25, 75, 95))
        inliers = sample[np.abs(sample - (p5 + p95) / 2) <= (0.5 + FENCE) * (p95 - p5)]
        low, high = np.percentile(inliers, (TAIL, 100 - TAIL))
        own = _own_range(low, high, pixels.dtype.kind)

        # Follow slowly, unless that would hide the scene, as after a thermal camera's flat-field correction.
        used = self._range
        if used is None or p25 < used[0] or p75 > used[1] or np.ptp(used) > MAX_EXCESS * np.ptp(own):
            used = own
        self._range = used + RATE * (own - used)
        black, white = self._range.tolist()
        gain = 255 / (white - black)
        if pixels.dtype.kind == "f" or pixels.itemsize > 2:
            return np.nan_to_num((pixels.clip(black, white) - black) * gain).round().astype(np.uint8)
        return cv2.addWeighted(pixels, gain, pixels, 0, -black * gain, dtype=cv2.CV_8U)


def _own_range(low: float, high: float, kind: str) -> np.ndarray:
    """Black and white for a frame whose values lie from `low` to `high`, and whose dtype is of this `kind`."""
    if kind == "f":  # temperatures or reflectances, whose unit is unknown
        return np.array([low, high if high > low else low + max(1, abs(low))])
    full = next((2**bits - 1 for bits in BIT_DEPTHS if high < 2**bits), np.inf)
    if low >= 0 and high - low >= FILLED_SHARE * full:
        return np.array([0.0, full])
    span = max(high - low, MIN_SPAN)
    black = max((low + high - span) / 2, min(low, 0))
    return np.array([black, black + span])
