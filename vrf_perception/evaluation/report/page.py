"""One self-contained HTML page."""

import base64
import importlib.resources
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import jinja2
import numpy as np
import PIL.Image

from vrf_perception.errors import ConfigError
from vrf_perception.evaluation.mistakes import Mistakes
from vrf_perception.evaluation.report import charts
from vrf_perception.evaluation.report.tables import headline, tables
from vrf_perception.evaluation.scoring import Evaluation
from vrf_perception.files import replacing
from vrf_perception.media.drawing import draw_boxes
from vrf_perception.media.images import read_image

Pictures = Callable[[Sequence[int]], Mapping[int, np.ndarray]]
"""Gives the frames of a bag by their stamps, as far as it has them."""

SIGNATURE = b'<meta name="generator" content="vrf_perception">'
WORST_FRAMES = 6
PICTURE_SIDE = 1360
COLOURS = {  # RGB, from the Okabe-Ito set, which colour-blind readers can tell apart
    "ignored": (200, 200, 200),
    "found": (0, 200, 150),
    "wrong class": (240, 228, 66),
    "false": (86, 180, 255),
    "missed": (255, 60, 30),
}


def require_replaceable(path: Path) -> None:
    """An earlier report may be replaced, but no other file."""
    if path.exists():
        with path.open("rb") as file:
            if SIGNATURE not in (start := file.read(300)) and start:
                raise ConfigError(f"{path} exists and is not an earlier report: choose another name")


def write_page(path: Path, evaluation: Evaluation, pictures: Pictures | None = None) -> None:
    """`pictures` is for records that have no file."""
    require_replaceable(path)
    dataset, figures = evaluation.dataset, evaluation.figures
    content: dict[str, Any] = {"charts": {}, "frames": []}
    if evaluation.curves:
        mistakes = Mistakes(dataset, evaluation.results, evaluation.flight_threshold)
        content["threshold"] = mistakes.threshold
        content["frames"] = list(_worst_frames(evaluation, mistakes, pictures))
        content["charts"] = {
            "precision": charts.precision_recall(evaluation.curves),
            "confusion": charts.confusion(mistakes, dataset.class_names),
            "size": charts.recall_by_size(mistakes),
        }
    if evaluation.latency_ms is not None and "latency_ms" in figures["replay"]:
        content["charts"]["latency"] = charts.latency(evaluation.latency_ms, figures["replay"]["latency_ms"])
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    template = environment.from_string((importlib.resources.files(__package__) / "page.html").read_text("utf-8"))
    page = template.render(
        content, evaluation=evaluation, headline=headline(evaluation), tables=tables(evaluation), colours=COLOURS
    )
    with replacing(path) as draft:
        draft.write_text(page, "utf-8", errors="replace")


def _worst_frames(evaluation: Evaluation, mistakes: Mistakes, pictures: Pictures | None) -> Iterator[dict[str, Any]]:
    """A frame that a replay dropped misses everything and teaches nothing, so it is not among them."""
    records, stamps = evaluation.dataset.records, evaluation.stamps
    worst = [i for i in mistakes.worst_frames() if not stamps or stamps[i] in evaluation.answered][:WORST_FRAMES]
    by_stamp = pictures([stamps[index] for index in worst]) if pictures else {}
    for index in worst:
        path = records[index].path
        picture = read_image(path) if path else by_stamp.get(stamps[index])
        if picture is None:
            continue
        scale = PICTURE_SIDE / max(picture.shape[:2])
        bgr = cv2.resize(picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        bgr = cv2.convertScaleAbs(bgr, alpha=0.65)  # dimmed, so that thin boxes stand out
        boxes = {"ignored": records[index].ignored} | mistakes.boxes(index)
        for outcome, xyxy in boxes.items():
            draw_boxes(bgr, (xyxy * scale).clip(-1, PICTURE_SIDE), COLOURS[outcome][::-1])
        jpeg = io.BytesIO()  # with full chroma, or thin lines would lose their colours
        PIL.Image.fromarray(bgr[..., ::-1]).save(jpeg, "JPEG", quality=85, subsampling=0)
        counts = {outcome: len(xyxy) for outcome, xyxy in boxes.items()}
        yield {"name": records[index].name, "jpeg": jpeg.getvalue(), "counts": counts}
