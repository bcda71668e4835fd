"""A folder of geotagged photos."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from vrf_perception.errors import DataError
from vrf_perception.media.contrast import AutoContrast
from vrf_perception.media.geotags import Geotag, read_geotag
from vrf_perception.media.images import image_header, image_size, read_image
from vrf_perception.media.rotation import rotate
from vrf_perception.media.sources import FrameSource, read_ahead
from vrf_perception.settings import Settings
from vrf_perception.survey.edits import EditCheck, Photo, Verdict
from vrf_perception.survey.geotagged import GeotaggedFlight, lacks
from vrf_perception.survey.recording import Frame, Recording, Supplied

UNDATED_SECONDS = 10.0  # taken to lie between photos that state no time
NAMES_SHOWN = 3  # in a message about many files
_DEGREES = {3: 180, 4: 180, 5: 90, 6: 270, 7: 270, 8: 90}  # clockwise, that undo each EXIF orientation
_MIRRORED = (2, 4, 5, 7)  # the orientations that then need left and right swapped


class Photos(Recording):
    """In order of time. `on_error` is told of those that cannot be used."""

    is_video = False

    def __init__(
        self, path: Path, supplied: Supplied, settings: Settings, on_error: Callable[[DataError], None]
    ) -> None:
        super().__init__()
        self._on_error = on_error
        terrain = settings.terrain and Path(settings.terrain).expanduser().resolve()  # may be a TIFF among the photos
        files = [file for file in FrameSource(path, on_error).images if file.resolve() != terrain]
        tags = _usable_tags(files, supplied, settings, on_error)
        if not tags:
            raise DataError(f"{path} has no photo that can be placed")
        if any(math.isnan(tag.stamp) for tag in tags.values()):
            tags = {file: replace(tag, stamp=UNDATED_SECONDS * i) for i, (file, tag) in enumerate(tags.items())}
        tags = dict(sorted(tags.items(), key=lambda item: item[1].stamp))
        self._start = min(tag.stamp for tag in tags.values())
        flight = GeotaggedFlight(list(tags.values()), supplied, settings)
        photos = [
            Photo(file, tag, _size(file, tag), partial(_read, file, tag), partial(flight.viewpoint, tag, *pose))
            for (file, tag), *pose in zip(tags.items(), flight.positions, flight.headings, strict=True)
        ]
        check, self._used = EditCheck(photos), list[tuple[int, Photo, Verdict]]()
        for number, photo in enumerate(tqdm(photos, "checking", leave=False, unit="photo", disable=None)):
            try:
                self._used.append((number, photo, check.verdict(number)))
            except DataError as error:
                on_error(error)
        if not self._used:
            raise DataError(f"{path} has no photo that can be placed")
        self.viewpoints = [verdict.viewpoint for *_, verdict in self._used]
        if turned := [photo.file.name for _, photo, verdict in self._used if verdict.turn]:
            self.notes.append(f"photos that were turned against their tags, and are turned back: {_some(turned)}")
        if alone := [photo.file.name for _, photo, verdict in self._used if not verdict.is_confirmed]:
            self.notes.append(f"photos whose tags no overlapping photo confirms: {_some(alone)}")

    def __iter__(self) -> Iterator[Frame]:
        return read_ahead(self._frames())

    def _frames(self) -> Iterator[Frame]:
        contrast = AutoContrast()
        for number, (file, tag, *_), (turn, viewpoint, _) in self._used:
            try:
                bgr = rotate(_read(file, tag, contrast), degrees := -90 * turn % 360)
            except DataError as error:
                self._on_error(error)
                continue
            yield Frame(file.name, number, tag.stamp - self._start, bgr, viewpoint, degrees)


def _read(file: Path, tag: Geotag, contrast: AutoContrast | None = None) -> np.ndarray:
    """A gimbal's angles describe the pixels as stored, so a viewer's orientation tag is undone."""
    orientation = image_header(file)[2] if math.isfinite(tag.pitch) else 1
    bgr = rotate(read_image(file, contrast), _DEGREES.get(orientation, 0))
    return cv2.flip(bgr, 1) if orientation in _MIRRORED else bgr


def _size(file: Path, tag: Geotag) -> tuple[int, int]:
    return image_header(file)[0] if math.isfinite(tag.pitch) else image_size(file)


def _some(names: list[str]) -> str:
    return ", ".join(names[:NAMES_SHOWN]) + (f" and {len(names) - NAMES_SHOWN} more" * (len(names) > NAMES_SHOWN))


def _usable_tags(
    files: list[Path], supplied: Supplied, settings: Settings, on_error: Callable[[DataError], None]
) -> dict[Path, Geotag]:
    tags, lacking = {}, defaultdict(list)
    for file in files:
        try:
            tag = read_geotag(file)
        except DataError as error:
            on_error(error)
            continue
        if missing := lacks(tag, supplied, settings.terrain is not None):
            lacking[", ".join(missing)].append(file.name)
        else:
            tags[file] = tag
    for missing_text, names in lacking.items():
        on_error(DataError(f"the tags of {_some(names)} lack {missing_text}"))
    return tags
