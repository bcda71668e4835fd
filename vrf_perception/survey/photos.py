"""A folder of geotagged photos."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from vrf_perception.errors import DataError
from vrf_perception.media.contrast import AutoContrast
from vrf_perception.media.geotags import Geotag, read_geotag
from vrf_perception.media.images import image_header, image_size, read_image
from vrf_perception.media.sources import FrameSource, read_ahead
from vrf_perception.settings import Settings
from vrf_perception.survey.geotagged import GeotaggedFlight, lacks
from vrf_perception.survey.recording import Frame, Recording, Supplied

UNDATED_SECONDS = 10.0  # taken to lie between photos that state no time
NAMES_SHOWN = 3  # in a message about many files
_QUARTER_TURNS = {3: 2, 6: 1, 8: 3}  # anticlockwise, that undo each EXIF orientation


class Photos(Recording):
    """In order of time. `on_error` is told of those that cannot be used."""

    is_video = False

    def __init__(
        self, path: Path, supplied: Supplied, settings: Settings, on_error: Callable[[DataError], None]
    ) -> None:
        super().__init__()
        self._on_error = on_error
        tags = _usable_tags(FrameSource(path, on_error).images, supplied, settings, on_error)
        if not tags:
            raise DataError(f"{path} has no photo that can be placed")
        if any(math.isnan(tag.stamp) for tag in tags.values()):
            tags = {file: replace(tag, stamp=UNDATED_SECONDS * i) for i, (file, tag) in enumerate(tags.items())}
        self._tags = dict(sorted(tags.items(), key=lambda item: item[1].stamp))
        flight = GeotaggedFlight(list(self._tags.values()), supplied, settings)
        for (file, tag), position, heading in zip(self._tags.items(), flight.positions, flight.headings, strict=True):
            size = image_header(file)[0] if _quarter_turns(file, tag) else image_size(file)
            self.viewpoints.append(flight.viewpoint(tag, position, heading, size))

    def __iter__(self) -> Iterator[Frame]:
        return read_ahead(self._frames())

    def _frames(self) -> Iterator[Frame]:
        contrast, start = AutoContrast(), min(tag.stamp for tag in self._tags.values())
        for number, ((file, tag), viewpoint) in enumerate(zip(self._tags.items(), self.viewpoints, strict=True)):
            try:
                bgr = np.ascontiguousarray(np.rot90(read_image(file, contrast), _quarter_turns(file, tag)))
            except DataError as error:
                self._on_error(error)
                continue
            yield Frame(file.name, number, tag.stamp - start, bgr, viewpoint)


def _quarter_turns(file: Path, tag: Geotag) -> int:
    """A gimbal's angles describe the pixels as stored, so a viewer's orientation tag is undone."""
    return _QUARTER_TURNS.get(image_header(file)[2], 0) if math.isfinite(tag.pitch) else 0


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
        more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
        on_error(DataError(f"the tags of {', '.join(names[:NAMES_SHOWN])}{more} lack {missing_text}"))
    return tags
