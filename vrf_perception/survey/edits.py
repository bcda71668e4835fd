"""Finds the photos that were turned or cropped after they were tagged, from their own files and from their neighbours.

A turn is a number of anticlockwise quarter turns that restores a picture. A cost is minus a log probability.
"""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import cKDTree

from vrf_perception.errors import DataError
from vrf_perception.geo import Viewpoint
from vrf_perception.media.geotags import Geotag, read_thumbnail
from vrf_perception.survey.mosaic import footprint
from vrf_perception.survey.overlap import SIDE, Features, overlap

TURNED = 5.0  # the cost of a turn that nothing in the file suggests; half for a neighbour, as passes are turned whole
DECIDED = 3.0  # by which the best turn must cost less than the next: odds of 20 to 1
MISFIT = 5.0  # two photos whose best turns cost more have matched by mistake, or have tags that no turn explains
ENOUGH_OVERLAPS, MOST_TRIED = 2, 6  # neighbours of each photo, which keeps the time linear
BASELINE = 0.35  # the best distance to a neighbour, as a share of the shorter side of a photo's ground
REMEMBERED = 32  # photos whose features are kept, at 100 kB each
MAGNIFIED = (1.03, 2.0)  # a photo is cropped if it shows the ground this much larger, and as if this many metres lower
SAME_HEIGHT, SAME_FLIGHT = 0.02, 300.0  # as a share, and in seconds: between photos whose scales can be compared
DOWNWARD = 80.0  # degrees of pitch beyond which scales can be compared even if the turns are unknown
SHAPES = np.array([1, 5 / 4, 4 / 3, 3 / 2, 16 / 9])  # the aspect ratios that drones' cameras offer
SHAPE_ERROR = 0.01  # as a share of the aspect ratio, since resizing rounds each side to a whole pixel
THUMBNAIL_SIDE, BLACK = 80, 12  # pixels at which a thumbnail is compared, and the grey level of its bars
ALIKE, UNLIKE = 0.85, 0.15  # the correlation of a picture with its thumbnail, and its least lead over a wrong fit
CROPS = np.geomspace(0.93, 0.4, 24)  # the shares of a thumbnail's width that are tried


class Photo(NamedTuple):
    """`size` is the width and height of what `read` gives, and `viewpoint` places a picture of any size."""

    file: Path
    tag: Geotag
    size: tuple[int, int]
    read: Callable[[], np.ndarray]
    viewpoint: Callable[[tuple[int, int]], Viewpoint]


class Verdict(NamedTuple):
    turn: int
    viewpoint: Viewpoint  # of the picture once it is turned
    is_confirmed: bool  # by a neighbour


class _Evidence(NamedTuple):
    costs: np.ndarray  # [4] of each turn, by the file alone
    features: Features


class EditCheck:
    """For the photos of one survey, in order of time."""

    def __init__(self, photos: Sequence[Photo]) -> None:
        self._photos, self._shapes = photos, Counter(_usual_shape(photo.size) for photo in photos)
        self._all_upright = all(photo.size[0] < photo.size[1] for photo in photos)
        self._evidence = functools.lru_cache(REMEMBERED)(self._examine)
        self._middles, self._spans = np.zeros((len(photos), 2)), np.zeros(len(photos))
        for index, photo in enumerate(photos):
            if self._is_reshaped(photo):
                self._middles[index] = 1e9  # metres, so that it is no photo's neighbour
            elif shown := footprint(viewpoint := next(iter(self._viewpoints(photo).values()))):
                self._middles[index] = np.median(shown.points, 0)
                self._spans[index] = shown.metres_a_pixel * min(viewpoint.camera.width, viewpoint.camera.height)
        self._tree = cKDTree(self._middles)

    def verdict(self, index: int) -> Verdict:
        """Raises `DataError` if the photo is unreadable or cropped, or if its turn is in doubt."""
        photo, own = self._photos[index], self._evidence(index)
        by_others, overlaps, magnified = np.zeros(4), 0, []
        for neighbour in self._neighbours(index):
            try:
                other, evidence = self._photos[neighbour], self._evidence(neighbour)
            except DataError:
                continue  # it is named in its own turn
            viewpoints = self._viewpoints(photo), self._viewpoints(other)
            if (found := overlap((own.features, evidence.features), viewpoints)) is None:
                continue
            if fits := found.costs.min() < MISFIT:
                by_others, overlaps = by_others + (found.costs + evidence.costs / 2).min(1), overlaps + 1
            if (fits or min(photo.tag.pitch, other.tag.pitch) > DOWNWARD) and _is_comparable(photo.tag, other.tag):
                magnified.append(found.magnification)
            if overlaps >= ENOUGH_OVERLAPS and _lead(own.costs + by_others) >= DECIDED:
                break
        if magnified and np.median(magnified) > MAGNIFIED[0] + MAGNIFIED[1] / photo.tag.height:
            raise _cropped(photo, "it shows the ground larger than the photos that overlap it")
        if _lead(costs := own.costs + by_others) < DECIDED:
            raise DataError(
                f"{photo.file} seems to have been turned after it was tagged, and no overlapping photo shows how: "
                "use the camera's original"
            )
        turn = int(costs.argmin())
        return Verdict(turn, self._viewpoints(photo)[turn], overlaps > 0)

    def _neighbours(self, index: int) -> list[int]:
        """Photos a good baseline away on each side, and the nearest ones. Those nearest in time come first."""
        around = self._middles[index] + BASELINE * self._spans[index] * np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])
        distances, found = self._tree.query(around, 3, distance_upper_bound=max(self._spans[index], 1e-9))
        ranked = dict.fromkeys(each for each in found.T[np.isfinite(distances.T)].tolist() if each != index)
        return sorted(list(ranked)[:MOST_TRIED], key=lambda each: abs(each - index))

    def _is_reshaped(self, photo: Photo) -> bool:
        """An editor may have rewritten the size in the tags, so an odd shape among usual ones counts too."""
        if photo.tag.size and abs(_aspect(photo.size) / _aspect(photo.tag.size) - 1) > SHAPE_ERROR:
            return True
        return not _usual_shape(photo.size) and self._shapes[True] >= self._shapes[False]

    def _viewpoints(self, photo: Photo) -> dict[int, Viewpoint]:
        """For each turn that the picture's shape allows. Without a gimbal's angles, the user describes it as it is."""
        tagged, is_upright = photo.tag.size or (photo.tag.lens or ())[:2], photo.size[0] < photo.size[1]
        if np.isnan(photo.tag.pitch):
            turns: Sequence[int] = (0, 2)
        elif _aspect(photo.size) < 1 + SHAPE_ERROR or (is_upright and not (tagged and tagged[0] > tagged[1])):
            turns = range(4)
        else:
            turns = (1, 3) if tagged and (tagged[0] < tagged[1]) != is_upright else (0, 2)
        return {turn: photo.viewpoint(photo.size[::-1] if turn % 2 else photo.size) for turn in turns}

    def _examine(self, index: int) -> _Evidence:
        photo = self._photos[index]
        if photo.tag.is_cropped or self._is_reshaped(photo):
            raise _cropped(photo, "its tags say so" if photo.tag.is_cropped else "its shape is not the camera's")
        grey = cv2.cvtColor(photo.read(), cv2.COLOR_BGR2GRAY)
        grey = _resized(grey, min(SIDE / max(grey.shape), 1))
        turns, costs = list(self._viewpoints(photo)), np.full(4, np.inf)
        by_thumbnail = None if np.isnan(photo.tag.pitch) else _turn_to_thumbnail(photo, grey)
        stands_out = len(turns) == 4 and photo.size[0] < photo.size[1] and not (photo.tag.size and self._all_upright)
        if photo.tag.was_in_viewer:  # which turns the thumbnail too, so a later half turn has undone the viewer's
            likely = 0 if by_thumbnail == 2 else None
        else:
            likely = by_thumbnail or (None if stands_out else 0)
        costs[turns] = [TURNED * (likely in turns and turn != likely) for turn in turns]
        return _Evidence(costs, Features.of(grey))


def _turn_to_thumbnail(photo: Photo, grey: np.ndarray) -> int | None:
    """Many editors keep the camera's thumbnail. Raises `DataError` if it shows more than the picture."""
    if (thumbnail := read_thumbnail(photo.file)) is None:
        return None
    rows, columns = (np.flatnonzero(thumbnail.mean(axis) > BLACK) for axis in (1, 0))
    if min(len(rows), len(columns)) < THUMBNAIL_SIDE / 2:
        return None
    thumbnail = thumbnail[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    thumbnail = _resized(thumbnail, THUMBNAIL_SIDE / max(thumbnail.shape))
    pictures = [np.ascontiguousarray(np.rot90(grey, turn)) for turn in range(4)]

    def likeness(picture: np.ndarray, size: Sequence[int]) -> float:
        small = cv2.resize(picture, size, interpolation=cv2.INTER_AREA)
        return float(cv2.matchTemplate(thumbnail, small, cv2.TM_CCOEFF_NORMED).max())

    whole = np.array([likeness(picture, thumbnail.shape[::-1]) for picture in pictures])
    if whole.max() > ALIKE:
        return int(whole.argmax()) if _lead(-whole) > UNLIKE else None
    for picture in pictures:
        for width in CROPS * thumbnail.shape[1]:
            size = round(width), max(round(width * picture.shape[0] / picture.shape[1]), 1)
            if size[1] <= len(thumbnail) and likeness(picture, size) > max(ALIKE, whole.max() + UNLIKE):
                raise _cropped(photo, "its thumbnail shows more")
    return None


def _is_comparable(first: Geotag, second: Geotag) -> bool:
    """Whether two photos should show the ground at one scale."""
    same_lens = first.lens == second.lens and not abs(first.focal_35mm - second.focal_35mm) > 0
    same_height = abs(first.height - second.height) < SAME_HEIGHT * first.height
    return same_lens and same_height and abs(first.stamp - second.stamp) < SAME_FLIGHT and np.isfinite(first.pitch)


def _cropped(photo: Photo, sign: str) -> DataError:
    return DataError(f"{photo.file} was cropped after it was tagged ({sign}): use the camera's original")


def _resized(grey: np.ndarray, scale: float) -> np.ndarray:
    return cv2.resize(grey, [max(round(scale * side), 1) for side in grey.shape[::-1]], interpolation=cv2.INTER_AREA)


def _lead(costs: np.ndarray) -> float:
    best, second = np.sort(costs)[:2]
    return float(second - best)


def _aspect(size: Sequence[float]) -> float:
    return max(size) / min(size)


def _usual_shape(size: Sequence[float]) -> bool:
    return bool(np.abs(_aspect(size) / SHAPES - 1).min() < SHAPE_ERROR)
