"""A rendered flight over a town, with exact boxes, identities, poses and ground positions."""

from vrf_perception.simulation.flight import Flight, FlightFrame, sample_frame

__all__ = ["Flight", "FlightFrame", "sample_frame"]
