"""How many frames a second the whole node sustains."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from vrf_perception.ros.tools.feed import Feed, Output, Run

KEEPING_UP = 0.95  # the share of a camera's rate that the last output must reach
WARM_UP_SECONDS = 2.0  # for tracks to be confirmed, and a cached engine to be loaded
FIRST_RATE = 15.0  # frames a second
PROBE_SECONDS = 1.0
LEAST_FRAMES = 6  # of a run, so that a slow node answers several
MOST_PROBES = 12
# The camera's rate as a multiple of what the node delivered. Dropped frames cost CPU time too, so a flood is avoided.
SPEED_UP = 1.5
OVERLOAD = 1.2
FLOOD = 1.35


def delivered(run: Run, outputs: list[Output]) -> float:
    """Messages a second, from the first one on. A node that fell silent is charged until the end of the run."""
    if len(outputs) < 2:
        return 0.0
    return (len(outputs) - 1) / (max(outputs[-1].received, run.ended) - outputs[0].received)


def whole_rate(run: Run) -> float:
    """Frames a second that went through every step."""
    *_, last_step = run.outputs.values()
    return delivered(run, last_step)


def keeps_up(run: Run) -> bool:
    return whole_rate(run) >= KEEPING_UP * run.rate


def run_for(feed: Feed, rate: float, seconds: float) -> Run:
    return feed.run(rate, max(round(rate * seconds), LEAST_FRAMES))


def saturate(feed: Feed, seconds: float, rate: float = FIRST_RATE) -> Run:
    """A run with a camera that is a little faster than the node. Short probes find that rate, starting from `rate`."""
    length = min(PROBE_SECONDS, seconds)
    for _ in range(MOST_PROBES):
        run = run_for(feed, rate, length)
        if keeps_up(run):
            rate *= SPEED_UP
        elif rate > FLOOD * whole_rate(run):
            rate = max(OVERLOAD * whole_rate(run), rate / 2)
        elif length < seconds:
            length = seconds
            rate = OVERLOAD * whole_rate(run)
        else:
            return run
    return run_for(feed, rate, seconds)


def figures(run: Run) -> dict[str, Any]:
    """A run as numbers. The latency is from sending a frame to receiving its detections; None if none came."""
    detections = run.outputs["detections"]
    latencies = [1000 * (output.received - output.sent) for output in detections]
    return {
        "camera_rate": run.rate,
        "frames_per_second": {topic: delivered(run, outputs) for topic, outputs in run.outputs.items()},
        "objects": {topic: _mean_objects(outputs) for topic, outputs in run.outputs.items()},
        "listed_objects": run.listed,
        "p50_ms": float(np.percentile(latencies, 50)) if latencies else None,
        "p95_ms": float(np.percentile(latencies, 95)) if latencies else None,
    }


def _mean_objects(outputs: list[Output]) -> int:
    return round(sum(output.objects for output in outputs) / max(len(outputs), 1))
