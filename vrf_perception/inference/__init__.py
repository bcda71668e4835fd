"""From a frame to its objects: letterbox, tiles, back ends and suppression."""

from vrf_perception.inference.detector import Detector

__all__ = ["Detector"]
