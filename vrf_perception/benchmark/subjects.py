"""What is timed: a detector in this process, or a node in another."""

import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from vrf_perception.errors import InferenceError
from vrf_perception.inference import Detector

BATCH = 8


class Sample(NamedTuple):
    total_ms: float
    objects: int
    stage_ms: Mapping[str, float]


def peak_memory_mb(process: int | str = "self") -> float | None:
    """The most memory that a process has had resident, where Linux tells."""
    status = Path(f"/proc/{process}/status")
    match = re.search(rb"VmHWM:\s*(\d+)", status.read_bytes()) if status.exists() else None
    return int(match[1]) / 1024 if match else None


class Library:
    """From a frame in host memory to its boxes."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.detector = Detector(**options)
        self.on_gpu = self.detector.device != "cpu"

    def sample(self, frame: np.ndarray) -> Sample:
        start = time.perf_counter()
        found = self.detector(frame)
        return Sample(1000 * (time.perf_counter() - start), len(found), self.detector.stage_ms)

    def throughput(self, frames: Sequence[np.ndarray]) -> dict[str, float]:
        """Frames a second when the next one is always at hand. Only a GPU gains from overlap and from batches."""
        if not self.on_gpu:
            return {}
        batches = [[frames[(i + j) % len(frames)] for j in range(BATCH)] for i in range(0, len(frames), BATCH)]
        ways = {
            "streamed": lambda: sum(1 for _ in self.detector.stream(frames)),
            "batched": lambda: sum(len(self.detector.batch(batch)) for batch in batches),
        }
        rates = {}
        for name, run in ways.items():
            run()
            start = time.perf_counter()
            rates[name] = run() / (time.perf_counter() - start)
        return rates

    def memory_mb(self) -> dict[str, float | None]:
        gpu = torch.cuda.max_memory_reserved(self.detector.device) / 2**20 if self.on_gpu else None
        return {"host": peak_memory_mb(), "gpu": gpu}


class Node:
    """From publishing a frame to receiving its detections, over DDS on this machine."""

    def __init__(self, camera: Any) -> None:
        self.camera = camera
        camera.connect()

    def sample(self, frame: np.ndarray) -> Sample:
        from vrf_perception.ros.messages import image_message, make_header

        message = image_message(frame, make_header(time.time_ns(), "camera"))
        start = time.monotonic()
        answer = self.camera.detect(message)
        total, timing = 1000 * (answer.received - start), answer.timing
        if timing.failure:
            raise InferenceError(f"the node failed on a frame: {timing.failure}")
        stages = {"transport": total - timing.latency_ms, "wait": timing.wait_ms, "decode": timing.decode_ms}
        stages |= dict(zip(timing.stage_names, timing.stage_ms, strict=True)) | {"publish": timing.publish_ms}
        return Sample(total, timing.detections, stages)

    def throughput(self, frames: Sequence[np.ndarray]) -> dict[str, float]:
        return {}

    def memory_mb(self) -> dict[str, float | None]:
        return {"host": peak_memory_mb(self.camera.peer.process.process.pid), "gpu": None}
