"""objects.geojson: one Point an object (RFC 7946)."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from vrf_perception.errors import DataError
from vrf_perception.files import replacing
from vrf_perception.geo.objects.listing import Objects

VERSION = 1
DEGREE_DECIMALS = 7  # 1 cm


def features(objects: Objects) -> Iterator[dict[str, Any]]:
    """An object without a fix has no geometry, and its `position` in the world frame instead."""
    columns = {
        "id": objects.ids,
        "class": objects.classes,
        "score": objects.scores.round(3),
        "sightings": objects.sightings,
        "radius_m": objects.radii.round(2),
        "size_m": objects.sizes.round(2),
        "moving": objects.moving,
        "standing": objects.standing,
        "last_seen": objects.stamps.round(3),
    }
    rows = zip(*(np.asarray(column, object).tolist() for column in columns.values()), strict=True)
    places = objects.geodetic.round(DEGREE_DECIMALS).tolist(), objects.positions.round(2).tolist()
    for values, (latitude, longitude, altitude), position in zip(rows, *places, strict=True):
        properties, has_fix = dict(zip(columns, values, strict=True)), math.isfinite(latitude)
        if math.isfinite(altitude):
            properties["altitude_m"] = round(altitude, 2)
        if not has_fix:
            properties["position"] = position
        if (path := objects.paths.get(properties["id"])) is not None:
            properties["path"] = (path[:, (5, 4)].round(DEGREE_DECIMALS) if has_fix else path[:, 1:3].round(2)).tolist()
            properties["path_stamps"] = path[:, 0].round(3).tolist()
        geometry = {"type": "Point", "coordinates": [longitude, latitude]} if has_fix else None
        yield {"type": "Feature", "id": properties["id"], "geometry": geometry, "properties": properties}


def write_geojson(path: Path, objects: Objects) -> None:
    """Replaces the file in one step. It is written a line at a time, which lets other threads run."""
    with replacing(path) as draft, draft.open("w", encoding="utf-8") as file:
        file.write(f'{{"type": "FeatureCollection", "version": {VERSION}, "features": [')
        for index, feature in enumerate(features(objects)):
            file.write(f"{',' if index else ''}\n{json.dumps(feature, allow_nan=False)}")
        file.write("\n]}\n")


def read_geojson(path: Path) -> Objects:
    """What `write_geojson` wrote, without positions in a world frame, which may have changed since."""
    try:
        content = json.loads(path.read_bytes())
        if content.get("version", VERSION) != VERSION:  # a GIS that saves the file drops the member
            raise ValueError(f"it has format version {content['version']}: upgrade vrf_perception to read it")
        found = content["features"]
        rows = [feature["properties"] for feature in found]
        points = [(feature["geometry"] or {}).get("coordinates", [np.nan] * 2)[1::-1] for feature in found]
        geodetic = np.array([[*point, row.get("altitude_m")] for point, row in zip(points, rows, strict=True)], float)
        names = tuple(dict.fromkeys(str(row["class"]) for row in rows))
        numbers = ("score", "sightings", "radius_m", "size_m", "last_seen", "moving")
        table = np.array([[row[name] for name in numbers] for row in rows], float).reshape(-1, len(numbers))
        scores, sightings, radii, sizes, stamps, moving = table.T
        ids, class_id = np.array([(row["id"], names.index(row["class"])) for row in rows], np.int64).reshape(-1, 2).T
        if not (np.isfinite(table).all() and (table[:, 1:3] > 0).all() and (ids > 0).all()):
            raise ValueError("a number is out of range")
        standing = np.array([row.get("standing", False) for row in rows], float) > 0
        paths = {row["id"]: _path(row) for row in rows if "path" in row}
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise DataError(f"{path} is not a list of objects that this package wrote ({error!r})") from None
    details = sightings.astype(np.int64), radii, np.maximum(sizes, 0.01), stamps, moving > 0
    return Objects(
        ids, names, class_id, scores, *details, np.full((len(ids), 3), np.nan), geodetic.reshape(-1, 3), paths, standing
    )


def _path(properties: dict[str, Any]) -> np.ndarray:
    path = np.full((len(properties["path"]), 7), np.nan)
    path[:, 0], path[:, (5, 4)], path[:, 6] = (
        properties["path_stamps"],
        properties["path"],
        properties.get("altitude_m"),
    )
    return path
