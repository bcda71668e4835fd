"""From a frame to its objects: letterbox, tiles, back ends and NMS."""

from vrf_perception.inference.detector import Detector

__all__ = ["Detector"]
