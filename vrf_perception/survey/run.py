"""One survey, from its source to its folder."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from vrf_perception.errors import DataError
from vrf_perception.files import new_folder
from vrf_perception.geo import ObjectMap, Objects, Viewpoint
from vrf_perception.geo.objects.geojson import write_geojson
from vrf_perception.media.images import IMAGE_SUFFIXES, UNSUPPORTED_SUFFIXES
from vrf_perception.media.sources import deferred_errors, with_results
from vrf_perception.pipeline import Pipeline
from vrf_perception.settings import MAX_TILED_RESOLUTION, Settings
from vrf_perception.survey.mosaic import Mosaic, footprint
from vrf_perception.survey.page import write_page
from vrf_perception.survey.photos import Photos
from vrf_perception.survey.recording import Recording, Supplied
from vrf_perception.survey.sightings import SightingLog
from vrf_perception.survey.tables import write_kml, write_objects_csv
from vrf_perception.survey.verifying import UNVERIFIED, open_detector
from vrf_perception.survey.video import SubtitledVideo

MAX_OBJECTS = 1_000_000  # a survey has a computer to itself
GROUND_RESOLUTION = 0.05  # m a pixel that tiles aim for: a person seen from above is then 10 pixels wide
MAX_TILES = 6
_BAG_SUFFIXES = (".mcap", ".db3", ".zstd")

log = logging.getLogger("vrf_perception")


def survey(
    source: Path,
    folder: Path,
    settings: Settings | None = None,
    supplied: Supplied | None = None,
    choose_tiles: bool = True,
    make_detector: Callable[..., Any] | None = None,
    on_note: Callable[[str], None] = log.warning,
) -> Objects:
    """Writes `folder`, which appears whole or not at all.

    If some of the files cannot be used, the rest are surveyed and written before the `DataError` is raised.

    Args:
        choose_tiles: replace the settings' `tiles` by a number that suits the ground resolution.
        on_note: is told of each thing that the results leave out.
    """
    settings, problems = settings or Settings(), list[str]()
    with deferred_errors() as on_error, new_folder(folder) as draft:

        def report(error: DataError) -> None:
            problems.append(str(error))
            on_error(error)

        recording = _open(source.expanduser(), supplied or Supplied(), settings, report)
        tiles, metres = _tiles(recording.viewpoints, settings)
        log.info("%d frames at about %.1f cm a pixel", len(recording.viewpoints), 100 * metres)
        settings = replace(settings, tracking=recording.is_video, tiles=tiles if choose_tiles else settings.tiles)
        draft.mkdir()
        with SightingLog(draft.parent) as sightings:
            objects = ObjectMap(MAX_OBJECTS, on_merge=sightings.merge)
            detector, unverified = open_detector(settings, make_detector)
            pipeline = Pipeline(settings, detector, objects=objects, photos=not recording.is_video, merge_seconds=0)
            mosaic = Mosaic(recording.viewpoints)
            frames, unplaced = _process(recording, pipeline, sightings, mosaic)
            objects.close_tracks()
            listed = objects.objects(settings.lowest_object_score(detector.info.threshold))
            notes = _notes(recording, settings, unplaced, len(objects) - len(listed), mosaic.tie is not None)
            notes += [f"{UNVERIFIED}: {unverified}"] if unverified else []
            write_geojson(draft / "objects.geojson", listed)
            write_kml(draft / "objects.kml", listed, source.resolve().name)
            write_objects_csv(draft / "objects.csv", listed)
            sightings.write_csv(draft / "sightings.csv", listed)
            facts = {
                "title": source.resolve().name,
                "is_video": recording.is_video,
                "frames": frames,
                "model": detector.info.description + (f", {UNVERIFIED}" if unverified else ""),
            }
            write_page(draft / "map.html", listed, sightings, mosaic, facts | {"notes": problems + notes})
        for note in notes:
            on_note(note)
    return listed


def _open(source: Path, supplied: Supplied, settings: Settings, on_error: Callable[[DataError], None]) -> Recording:
    files = list(source.iterdir()) if source.is_dir() else [source]
    if any(file.suffix.lower() in _BAG_SUFFIXES for file in files):
        from vrf_perception.survey.bag import FlightBag  # it needs the `eval` extra

        return FlightBag(source, supplied, settings)
    if source.suffix.lower() == ".srt":
        raise DataError(f"{source} holds only subtitles: name the video that is beside it")
    if source.is_dir() or source.suffix.lower() in IMAGE_SUFFIXES + UNSUPPORTED_SUFFIXES:
        return Photos(source, supplied, settings, on_error)
    return SubtitledVideo(source, supplied, settings, on_error)


def _tiles(viewpoints: Sequence[Viewpoint], settings: Settings) -> tuple[int, float]:
    """The number of tiles, and the metres a pixel in the middle of a usual frame. Pixels are hardly enlarged."""
    shown = [(each.camera, corners) for each in viewpoints if (corners := footprint(each)) is not None]
    if not shown:
        highest = max(each.pose.position[2] - each.ground.height for each in viewpoints)
        if highest <= 0:
            cure = "give --ground-height, in metres above take-off, or --terrain"
            raise DataError(f"the camera is never above the ground: its greatest height is {highest:.1f} m; {cure}")
        raise DataError("no frame shows the ground, as the camera points above the horizon")
    side = np.median([max(camera.width, camera.height) for camera, _ in shown])
    metres = np.median([shape.metres_a_pixel for _, shape in shown])
    wanted = math.ceil(side * metres / GROUND_RESOLUTION / settings.resolution)
    most = min(round(side / settings.resolution), MAX_TILED_RESOLUTION // settings.resolution, MAX_TILES)
    return max(min(wanted, most), 1), float(metres)


def _process(recording: Recording, pipeline: Pipeline, sightings: SightingLog, mosaic: Mosaic) -> tuple[int, int]:
    """The number of frames that were placed, and of their boxes that were not."""
    frames = unplaced = 0
    results = with_results(
        recording, lambda shots: pipeline.stream((each.bgr, each.stamp, each.viewpoint) for each in shots)
    )
    with tqdm(results, "surveying", len(recording.viewpoints), leave=False, unit="frame", disable=None) as progress:
        for frame, result in progress:
            if result.problem:
                recording.skipped[result.problem.partition(" (z =")[0]] += 1
                continue
            assert result.targets is not None
            sightings.add(frame, result)
            mosaic.add(frame, result.targets.ground)
            frames, unplaced = frames + 1, unplaced + result.targets.unplaced
            total = max(len(recording.viewpoints), frames)
            if progress.disable and 10 * frames // total > 10 * (frames - 1) // total:  # a log shows every tenth
                log.info("surveyed %d of %d frames", frames, total)
    if not frames:
        raise DataError(f"no frame could be placed: {'; '.join(recording.skipped) or 'none could be read'}")
    return frames, unplaced


def _notes(recording: Recording, settings: Settings, unplaced: int, unlisted: int, has_fix: bool) -> list[str]:
    """What the results leave out."""
    off_terrain = sum(each.ground.terrain is None for each in recording.viewpoints) if settings.terrain else 0
    counts = {f"frames left out because {cause}": count for cause, count in recording.skipped.items()}
    counts["frames placed without the terrain, as they are off it or have no fix"] = off_terrain
    counts["boxes too near the horizon to be placed"] = unplaced
    counts["objects that score too low to be listed (see --object-threshold)"] = unlisted
    notes = recording.notes + [f"{what}: {count}" for what, count in counts.items() if count]
    return notes if has_fix else [*notes, "there is no fix, so places are in metres, in the frame of the poses"]
