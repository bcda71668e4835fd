"""Finds the most accurate shipped model and resolution that keeps up with a camera."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from vrf_perception.benchmark import rates
from vrf_perception.benchmark.measure import Size, can_run_node, time_frames
from vrf_perception.benchmark.scenes import flight_loop
from vrf_perception.benchmark.subjects import Library
from vrf_perception.errors import ConfigError
from vrf_perception.files import shipped_file

DETECTOR_RUNS = 7  # frames that show whether the detector alone is too slow


class Candidate(NamedTuple):
    """A row of the model card. `ap` is on VisDrone2019-DET val, by Ultralytics 8.0's protocol."""

    ap: float
    model: str
    resolution: int


class Camera(NamedTuple):
    size: Size
    encoding: str
    rate: float


def shipped_candidates() -> list[Candidate]:
    card = shipped_file("models/README.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `(\w+)` \| (\d+) \| ([\d.]+) /", card, re.MULTILINE)
    return [Candidate(float(ap), model, int(resolution)) for model, resolution, ap in rows]


def most_accurate(candidates: Sequence[Candidate], keeps_up: Callable[[Candidate], bool]) -> Candidate | None:
    """A bisection by accuracy. It assumes only that one model is no faster at a higher resolution."""
    best, untried = None, sorted(candidates)
    while untried:
        tried = untried[(len(untried) - 1) // 2]
        if keeps_up(tried):
            best = tried
            untried = [other for other in untried if other > tried]
        else:
            untried = [other for other in untried if other.model != tried.model or other.resolution < tried.resolution]
    return best


def choose(
    options: Mapping[str, Any], camera: Camera, seconds: float, source: Path | None = None, node: bool = True
) -> dict[str, Any]:
    """Tries shipped models with these options. A `model` or a `resolution` among them narrows the search."""
    candidates = _allowed_by(options)
    loop = flight_loop(camera.size, source)
    node = node and can_run_node()
    if node:
        from vrf_perception.ros.tools.feed import fed_node
        from vrf_perception.ros.tools.recording import record

        recording = record(loop, camera.encoding)
    trials = []

    def keeps_up(candidate: Candidate) -> bool:
        chosen = {**options, "model": candidate.model, "resolution": candidate.resolution}
        detector_rate = _detector_rate(chosen, [loop.picture(0)])
        is_fast, node_figures = detector_rate >= rates.KEEPING_UP * camera.rate, None
        if is_fast and node:
            with fed_node(chosen) as feed:
                feed.start(recording)
                rates.run_for(feed, camera.rate, min(rates.WARM_UP_SECONDS, seconds))
                run = rates.run_for(feed, camera.rate, seconds)
            is_fast, node_figures = rates.keeps_up(run), rates.figures(run)
        trials.append(candidate._asdict() | {"detector_rate": detector_rate, "node": node_figures, "keeps_up": is_fast})
        return is_fast

    best = most_accurate(candidates, keeps_up)
    return {
        "camera": {"frame": f"{loop.width}x{loop.height}", "encoding": camera.encoding, "rate": camera.rate},
        "node_measured": node,
        "trials": sorted(trials, key=lambda trial: -trial["ap"]),
        "choice": best and best._asdict(),
    }


def _allowed_by(options: Mapping[str, Any]) -> list[Candidate]:
    if options.get("weights") or options.get("tiles", 1) != 1:
        raise ConfigError("--camera-rate compares the shipped weights without tiles, since only their AP is known")
    shipped = shipped_candidates()
    allowed = [
        candidate
        for candidate in shipped
        if options.get("model") in (None, candidate.model) and options.get("resolution") in (None, candidate.resolution)
    ]
    if not allowed:
        known = ", ".join(f"{candidate.model} at {candidate.resolution}" for candidate in shipped)
        raise ConfigError(f"--camera-rate chooses among {known}")
    return allowed


def _detector_rate(options: Mapping[str, Any], frames: Sequence[Any]) -> float:
    """Frames a second of the detector alone, which the node cannot exceed. It leaves the engine cached for the node."""
    library = Library(options)
    try:
        row = time_frames(library, frames, DETECTOR_RUNS)
    finally:
        library.detector.close()
    return max(1000 / row["p50_ms"], row["frames_per_second"].get("streamed", 0))
