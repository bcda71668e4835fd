"""Identities for detections across frames. NumPy, SciPy and OpenCV only."""

from vrf_perception.tracking.tracker import WEAKEST_SCORE, Tracker, Tracks

__all__ = ["WEAKEST_SCORE", "Tracker", "Tracks"]
