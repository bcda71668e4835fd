"""map.html: one file that needs no network. Its script builds it from JSON, and sets users' text only as text."""

import base64
import importlib.resources
import json
from pathlib import Path
from typing import Any

from vrf_perception.geo import Objects
from vrf_perception.geo.objects.geojson import features
from vrf_perception.survey.mosaic import Mosaic
from vrf_perception.survey.sightings import SightingLog

MAX_FLIGHT_POINTS = 2000  # more than a screen can show


def write_page(path: Path, objects: Objects, sightings: SightingLog, mosaic: Mosaic, facts: dict[str, Any]) -> None:
    """The objects are written one by one, so that their pictures are never all in memory."""
    template = (importlib.resources.files(__package__) / "page.html").read_text("utf-8")
    before, after = template.split('"SURVEY"')
    flight = mosaic.flight[:: 1 + len(mosaic.flight) // MAX_FLIGHT_POINTS].round(2).tolist()
    background = {"corner": mosaic.corner.tolist(), "metres": mosaic.metres.tolist(), "webp": _base64(mosaic.webp())}
    with path.open("w", encoding="utf-8") as file:
        file.write(f"{before}[{_json(facts | {'flight': flight, 'background': background})}")
        for feature, position in zip(features(objects), objects.positions, strict=True):
            name, frame, jpeg = sightings.best_crop(feature["id"])
            entry = feature["properties"] | {"file": name, "frame": frame, "jpeg": _base64(jpeg)}
            entry["xy"], entry["degrees"] = (
                position[:2].round(2).tolist(),
                (feature["geometry"] or {}).get("coordinates"),
            )
            if "path" in entry:
                entry["path"] = objects.paths[feature["id"]][:, 1:3].round(2).tolist()
            file.write(f",\n{_json(entry)}")
        file.write(f"]{after}")


def _json(value: Any) -> str:
    """Without a `<`, no text can end the script element that holds it."""
    return json.dumps(value, allow_nan=False).replace("<", "\\u003c")


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
