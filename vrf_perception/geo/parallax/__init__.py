"""Measures the ground's height and slope from the parallax of what stands still as the camera moves."""

from vrf_perception.geo.parallax.estimator import Parallax
