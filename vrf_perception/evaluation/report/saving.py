"""The files that `vrf evaluate` and `vrf replay` can write."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vrf_perception.errors import ConfigError
from vrf_perception.evaluation.scoring import Evaluation
from vrf_perception.evaluation.submission import write_results
from vrf_perception.files import replacing, require_new

if TYPE_CHECKING:
    from vrf_perception.evaluation.report.page import Pictures


@dataclass(frozen=True)
class Saving:
    """Where each output goes, if anywhere. A place that is taken is refused here, before any work is done."""

    html: Path | None = None
    results: Path | None = None
    tracks: Path | None = None
    lines: Path | None = None

    def __post_init__(self) -> None:
        paths = [path.resolve() for path in (self.html, self.results, self.tracks, self.lines) if path]
        if len(set(paths)) < len(paths):
            raise ConfigError("each output needs a name of its own")
        for path in filter(None, (self.results, self.tracks, self.lines)):
            require_new(path, folder=path != self.lines)
        if self.html:
            from vrf_perception.evaluation.report.page import require_replaceable  # Matplotlib is slow to import

            require_replaceable(self.html)

    def save(self, evaluation: Evaluation, pictures: Pictures | None = None) -> None:
        if self.results:
            write_results(self.results, evaluation.dataset, evaluation.results)
        if self.lines:
            with replacing(self.lines) as draft, draft.open("w") as file:
                file.writelines(f"{json.dumps(frame)}\n" for frame in _frames(evaluation))
        if self.html:
            from vrf_perception.evaluation.report.page import write_page

            write_page(self.html, evaluation, pictures)
        if self.tracks:
            if evaluation.tracks is None:
                raise ConfigError("there are no tracks to save: they need sequences, and a node with tracking on")
            write_results(self.tracks, evaluation.dataset, evaluation.tracks)


def _frames(evaluation: Evaluation) -> Iterator[dict[str, Any]]:
    """`detections` is null for a frame that got no answer, which is not the same as nothing being there."""
    names = evaluation.dataset.class_names
    for index, (stamp, rows) in enumerate(zip(evaluation.stamps, evaluation.results, strict=True)):
        columns = rows.class_id.tolist(), rows.score.round(4).tolist(), rows.xyxy.round(2).tolist()
        objects = [{"class": names[i], "score": score, "xyxy": box} for i, score, box in zip(*columns, strict=True)]
        latency = math.nan if evaluation.latency_ms is None else float(evaluation.latency_ms[index])
        yield {
            "frame": index,
            "stamp_ns": stamp,
            "latency_ms": None if math.isnan(latency) else round(latency, 3),
            "detections": objects if stamp in evaluation.answered else None,
        }
