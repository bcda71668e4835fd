"""Runs the benchmark, and lays its results out."""

import logging
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from vrf_perception import settings
from vrf_perception.benchmark.scenes import scenes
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
    options: Mapping[str, Any], sizes: Sequence[Size], runs: int, source: Path | None = None, node: bool = True
) -> dict[str, Any]:
    """Times a `Detector` with these options, then a node with them, on each scene at each (height, width)."""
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
    if node and not installed("rclpy"):
        log.warning("ROS 2 is not sourced, so the node is not timed")
    elif node:
        from vrf_perception.ros.client import running_node

        started = time.perf_counter()
        with running_node(options) as camera:
            interfaces["node"] = measure(Node(camera), started)
    return report | {"runs": runs, "interfaces": interfaces}


def as_text(report: Mapping[str, Any]) -> str:
    lines = [f"{report['detector']} ({report['hardware']}, {report['threads']} threads), {report['runs']} runs a row"]
    for name, result in report["interfaces"].items():
        memory = ", ".join(f"{mb:.0f} MB {kind}" for kind, mb in result["peak_memory_mb"].items() if mb is not None)
        lines += ["", f"{name}: ready in {result['start_up_s']:.1f} s; peak memory {memory or 'unknown'}"]
        lines.append(f"{'frame':<11}{'scene':<9}{'objects':>8}{'p50 ms':>9}{'p99 ms':>9}  frames/s; stages in ms")
        for row in result["rows"]:
            rates = ", ".join(f"{rate:.1f} {way}" for way, rate in row["frames_per_second"].items())
            stages = ", ".join(f"{stage} {ms:.2f}" for stage, ms in row["stage_ms"].items())
            figures = f"{row['objects']:>8}{row['p50_ms']:>9.2f}{row['p99_ms']:>9.2f}"
            lines.append(f"{row['frame']:<11}{row['scene']:<9}{figures}  {rates}; {stages}")
    return "\n".join(lines)
