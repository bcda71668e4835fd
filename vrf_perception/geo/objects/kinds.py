"""What is known about each class before the flight: which others it is mistaken for, and how large it can be."""

import math
from typing import NamedTuple

import numpy as np

from vrf_perception.class_names import class_key


class Kind(NamedTuple):
    """Attributes:
    family: sightings are merged only within one. A detector often calls the same thing a car and then a van.
    shortest, longest: the range of a whole box's longer side, in metres, from any direction.
    miss_weight: how much a missed or partial sighting counts against the object.
    """

    family: str
    shortest: float = 0.0
    longest: float = math.inf
    miss_weight: float = 1.0


_PERSON = Kind("person", 0.3, 2.4, 0.25)  # people walk off, and are hard to see from above
KINDS = {  # by `class_key`
    **dict.fromkeys(("pedestrian", "people", "person"), _PERSON),
    **dict.fromkeys(("bicycle", "motor", "motorcycle"), Kind("cycle", 0.8, 3.0)),
    **dict.fromkeys(("tricycle", "awningtricycle"), Kind("cycle", 1.2, 4.5)),
    "car": Kind("vehicle", 2.0, 7.0),
    "van": Kind("vehicle", 2.0, 8.5),
    "truck": Kind("vehicle", 2.2, 25.0),
    "bus": Kind("vehicle", 2.5, 20.0),
}
SIZE_ERROR = 0.15  # the standard deviation of the logarithm of a box's side, at a known distance
CUT_SHARE = 0.73  # the most of its object that a box is taken to show, if the frame's edge cuts it
MAX_SIZE_PENALTY = 5.0  # log odds; enough to unlist the surest box


class Classes:
    """The classes that a map has met, which may come from several models, with their `Kind`s as arrays."""

    def __init__(self) -> None:
        self.names: tuple[str, ...] = ()
        empty: np.ndarray = np.zeros(0)
        self.family = self.shortest = self.longest = self.miss_weight = empty

    def columns(self, names: tuple[str, ...]) -> list[int]:
        """The place of each name, which is added if it is new."""
        if new := [name for name in dict.fromkeys(names) if name not in self.names]:
            self.names += tuple(new)
            families, *numbers = zip(*(KINDS.get(class_key(name), Kind(name)) for name in self.names), strict=True)
            self.family = np.array([families.index(family) for family in families])
            self.shortest, self.longest, self.miss_weight = map(np.array, numbers)
        return [self.names.index(name) for name in names]

    def size_penalty(
        self, class_id: np.ndarray, sizes: np.ndarray, whole: np.ndarray, distance_error: np.ndarray
    ) -> np.ndarray:
        """The log odds that each box loses by its size in metres. One that is not `whole` may be any amount too short.

        Args:
            distance_error: the standard deviation of the distance to the object, as a share of it.
        """
        ratio = np.maximum(sizes / self.longest[class_id], whole * self.shortest[class_id] / sizes)
        excess = np.log(np.maximum(ratio, 1))
        return np.minimum(excess**2 / (SIZE_ERROR**2 + distance_error**2) / 2, MAX_SIZE_PENALTY)

    def share_shown(self, class_id: np.ndarray, sides: np.ndarray) -> np.ndarray:
        """How much of its object each cut box shows: less if its area is under the square of the shortest length."""
        side = np.sqrt(sides.prod(1))
        return CUT_SHARE * side / np.maximum(side, self.shortest[class_id])
