"""Learns how often a box that matches no track turns out to be a real object."""

import numpy as np

BANDS = 5  # equal ranges of score, each counted on its own, since weak boxes are false more often
PRIOR = (3.0, 1.0)  # real and false boxes assumed before any is seen, so that the first frame is reported
MEMORY = 100.0  # boxes remembered in each band, so that the odds follow a change of scene


class Clutter:
    """With a clean detector, new objects are reported at once. With a noisy one they must be seen again first."""

    def __init__(self) -> None:
        self._real, self._false = np.zeros(BANDS), np.zeros(BANDS)

    def log_odds(self, confidence: np.ndarray) -> np.ndarray:
        """Log odds that new boxes with these scores are real."""
        return np.log((self._real + PRIOR[0]) / (self._false + PRIOR[1]))[_band(confidence)]

    def learn(self, real: np.ndarray, false: np.ndarray) -> None:
        """Takes the scores of new tracks that have just proved real, and false."""
        self._real += np.bincount(_band(real), minlength=BANDS)
        self._false += np.bincount(_band(false), minlength=BANDS)
        excess = np.maximum((self._real + self._false) / MEMORY, 1)
        self._real /= excess
        self._false /= excess


def _band(confidence: np.ndarray) -> np.ndarray:
    return (confidence * BANDS).astype(np.int64).clip(0, BANDS - 1)
