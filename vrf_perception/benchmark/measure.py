"""Times one detector: in the library, in the node frame by frame, and in the whole node at full load."""

import logging
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from vrf_perception import settings
from vrf_perception.benchmark import ENCODINGS, rates
from vrf_perception.benchmark.scenes import flight_loop, scenes
from vrf_perception.benchmark.subjects import Library, Node
from vrf_perception.inference.runtimes import installed

log = logging.getLogger(__name__)

WARM_UP = 3  # frames that are not timed
Size = tuple[int, int]


def time_frames(subject: Library | Node, frames: Sequence[np.ndarray], runs: int) -> dict[str, Any]:
    cycle = [frames[index % len(frames)] for index in range(WARM_UP + runs)]
    samples = [subject.sample(frame) for frame in cycle][WARM_UP:]
    times = [sample.total_ms for sample in samples]
    return {
        "objects": round(np.mean([sample.objects for sample in samples])),
        "p50_ms": float(np.percentile(times, 50)),
        "p99_ms": float(np.percentile(times, 99)),
        "frames_per_second": {"in turn": float(1000 / np.mean(times)), **subject.throughput(cycle[WARM_UP:])},
        "stage_ms": {name: float(np.median([s.stage_ms[name] for s in samples])) for name in samples[0].stage_ms},
    }


def benchmark(
    options: Mapping[str, Any],
    sizes: Sequence[Size],
    runs: int,
    source: Path | None = None,
    node: bool = True,
    encodings: Sequence[str] = ENCODINGS,
    seconds: float = 4.0,
) -> dict[str, Any]:
    """Times a `Detector` with these options, then a node with them, on each scene at each (height, width).

    It then loads the whole node for `seconds` in each encoding.
    """
    runs = settings.whole_within("runs", runs, (1, 100_000))

    def measure(subject: Library | Node, started: float) -> dict[str, Any]:
        start_up = time.perf_counter() - started
        rows = [
            {"frame": f"{size[1]}x{size[0]}", "scene": name, **time_frames(subject, frames, runs)}
            for size in tqdm(sizes, type(subject).__name__.lower(), unit="size", leave=False, disable=None)
            for name, frames in scenes(size, source).items()
        ]
        return {"start_up_s": start_up, "peak_memory_mb": subject.memory_mb(), "rows": rows}

    started = time.perf_counter()
    library = Library(options)
    interfaces = {"library": measure(library, started)}
    hardware = torch.cuda.get_device_name(library.detector.device) if library.on_gpu else "cpu"
    report = {"detector": library.detector.description, "hardware": hardware, "threads": torch.get_num_threads()}
    library.detector.close()
    sustained = []
    if node and can_run_node():
        from vrf_perception.ros.client import running_node

        started = time.perf_counter()
        with running_node(options) as camera:
            interfaces["node"] = measure(Node(camera), started)
        sustained = sustained_rates(options, sizes, encodings, seconds, source)
    return report | {"runs": runs, "interfaces": interfaces, "sustained": sustained}


def sustained_rates(
    options: Mapping[str, Any], sizes: Sequence[Size], encodings: Sequence[str], seconds: float, source: Path | None
) -> list[dict[str, Any]]:
    """What one node with tracks, targets and objects sustains, for each size and encoding."""
    from vrf_perception.ros.tools.feed import fed_node
    from vrf_perception.ros.tools.recording import record

    rows, rate = [], rates.FIRST_RATE
    with fed_node(options) as feed:
        for size in tqdm(sizes, "whole node", unit="size", leave=False, disable=None):
            loop = flight_loop(size, source)
            for encoding in encodings:
                feed.start(record(loop, encoding))
                run = rates.saturate(feed, seconds, rate)
                rows.append({"frame": f"{loop.width}x{loop.height}", "encoding": encoding, **rates.figures(run)})
                rate = run.rate
    return rows


def can_run_node() -> bool:
    if not installed("rclpy"):
        log.warning("ROS 2 is not sourced, so the node is not timed")
    return installed("rclpy")
