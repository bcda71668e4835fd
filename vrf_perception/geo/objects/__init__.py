"""Merges the sightings of a flight into one list of objects. docs/objects.md describes the method."""

from vrf_perception.geo.objects.listing import Objects
from vrf_perception.geo.objects.map import ObjectMap
