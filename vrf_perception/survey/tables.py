"""The objects for a spreadsheet, and for Google Earth."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

from vrf_perception.geo import Objects
from vrf_perception.geo.objects.geojson import features

PROPERTIES = ("id", "class", "score", "sightings", "radius_m", "size_m", "moving", "standing", "last_seen")
_FORMULA = re.compile(r"^(?=\s*[-=+@]|[\t\r])")  # how text starts that a spreadsheet would run
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Text that looks like a formula gets a leading apostrophe."""
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows([_FORMULA.sub("'", cell) if isinstance(cell, str) else cell for cell in row] for row in rows)


def write_objects_csv(path: Path, objects: Objects) -> None:
    def row(feature: dict[str, Any]) -> list[Any]:
        properties, place = feature["properties"], (feature["geometry"] or {}).get("coordinates", [None, None])
        return [*(properties[name] for name in PROPERTIES), *place[::-1], *properties.get("position", [None] * 2)[:2]]

    write_csv(path, (*PROPERTIES, "latitude", "longitude", "x", "y"), map(row, features(objects)))


def write_kml(path: Path, objects: Objects, title: str) -> None:
    """A placemark an object, with its path if it moved. Viewers read a description as HTML, so there is none."""
    with path.open("w", encoding="utf-8", errors="replace") as file:
        file.write('<?xml version="1.0" encoding="UTF-8"?>\n<kml xmlns="http://www.opengis.net/kml/2.2">\n')
        file.write(f"<Document><name>{_text(title)}</name>\n")
        for feature in features(objects):
            if feature["geometry"] is None:
                continue
            properties = feature["properties"]
            shape = f"<Point>{_coordinates([feature['geometry']['coordinates']])}</Point>"
            if "path" in properties:
                line = f"<LineString><tessellate>1</tessellate>{_coordinates(properties['path'])}</LineString>"
                shape = f"<MultiGeometry>{shape}{line}</MultiGeometry>"
            data = "".join(
                f'<Data name="{name}"><value>{_text(properties[name])}</value></Data>'
                for name in PROPERTIES
                if name != "class"  # a balloon shows its data as HTML too
            )
            name = f"{_text(properties['class'])} {properties['id']}"
            file.write(f"<Placemark><name>{name}</name><ExtendedData>{data}</ExtendedData>{shape}</Placemark>\n")
        file.write("</Document></kml>\n")


def _text(value: Any) -> str:
    return escape(_NOT_XML.sub("\ufffd", str(value)))


def _coordinates(points: Iterable[Sequence[float]]) -> str:
    return f"<coordinates>{' '.join(f'{longitude:.7f},{latitude:.7f}' for longitude, latitude in points)}</coordinates>"
