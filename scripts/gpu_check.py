#!/usr/bin/env python3
"""Checks and times every back end and precision on this machine's GPU, and prints the tables of docs/performance.md.

It needs torch, OpenCV, safetensors and this checkout, and no installation or ROS. Each step runs in a process of its
own, so one that crashes or hangs does not stop the rest. The exit status is 1 unless every step finishes
and passes.
"""

import argparse
import itertools
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from vrf_perception import Detections, Detector
from vrf_perception.detections import box_iou
from vrf_perception.inference.devices import DTYPES, hardware_name, working_device
from vrf_perception.inference.layout import plan
from vrf_perception.inference.runtimes import installed
from vrf_perception.inference.scorer import fast_scorer
from vrf_perception.inference.startup_check import PROBE
from vrf_perception.networks.checkpoint import find_checkpoint

ROWS = {
    "cuda": {
        "graph": ("fp16", "bf16", "fp32"),
        "eager": ("fp32",),
        "compiled": ("fp16",),
        "tensorrt": ("fp16", "int8", "fp32"),
        "onnxruntime": ("fp16",),
    },
    "cpu": {"openvino": ("int8", "bf16", "fp16", "fp32"), "onnxruntime": ("int8", "fp32"), "eager": ("fp32",)},
}
SIZES = [(1920, 1080), (1280, 720), (640, 480), (640, 512), (1080, 1920), (1024, 1024), (1500, 1000), (2048, 858),
         (480, 640), (1600, 900)]  # fmt: skip
FLIGHT_RESOLUTION = 960  # of the presets for Jetsons
RUNS = 50  # timed frames of each row
LEAST_AGREEMENT = 0.9  # the share of confident objects that must be found by both fp32 and the back end
STEP_SECONDS = 12  # kept in reserve for timing each row that has to be built first
UNFINISHED = "FAILED: out of time"


def picture(size: tuple[int, int]) -> np.ndarray:
    """The rendered town at (width, height), mirrored so that it is not the picture of the start-up check."""
    town = np.asarray(cv2.imread(str(PROBE)))[:, ::-1]
    zoom = max(size[0] / town.shape[1], size[1] / town.shape[0])
    return cv2.resize(town, None, fx=zoom, fy=zoom)[: size[1], : size[0]].copy()


def in_fp32(model: str, resolution: int, frames: Sequence[np.ndarray]) -> list[Detections]:
    detector = Detector(model, resolution, "fp32", "cpu", "eager")
    found = detector.batch(frames)
    detector.close()
    return found


def agreement(found: Detections, expected: Detections) -> float:
    """The share of each side's 40 best objects above 0.5 that the other has too. Raises if it is too low."""
    pairs = (found, expected), (expected, found)
    overlaps = np.concatenate([box_iou(a[a.confidence > 0.5].xyxy[:40], b.xyxy).max(1, initial=0) for a, b in pairs])
    if (share := float((overlaps > 0.7).mean()) if len(overlaps) else 1.0) < LEAST_AGREEMENT:
        raise RuntimeError(f"only {share:.0%} of the objects agree with fp32")
    return share


def timed(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return call(), 1000 * (time.perf_counter() - start)


def build(device: str, resolution: int, model: str, backend: str, precision: str) -> Detector:
    detector = Detector(model, resolution, precision, device, backend)
    detector(picture(SIZES[0]))  # an engine is built for the first frame's size
    if backend != "auto" and (detector.backend, detector.precision) != (backend, precision):
        raise RuntimeError(f"it fell back to {detector.backend} in {detector.precision}")
    return detector


def fill_cache(*row: Any) -> str:
    return build(*row).description


def time_row(device: str, resolution: int, model: str, backend: str, precision: str) -> str:
    frame = picture(SIZES[0])
    expected, detector = in_fp32(model, resolution, [frame])[0], build(device, resolution, model, backend, precision)
    results = [timed(lambda: detector(frame)) for _ in range(RUNS)]
    share = min(agreement(found, expected) for found, _ in results)
    median, slowest = np.percentile([ms for _, ms in results], (50, 99))
    return f"{median:.2f} / {slowest:.2f} ms, {share:.0%}"


def time_stream(device: str, resolution: int, model: str) -> str:
    """Two pictures alternate, so that a frame which gets its neighbour's result is noticed."""
    frames = [picture(SIZES[0]), picture(SIZES[0])[::-1].copy()]
    expected = in_fp32(model, resolution, frames)
    detector = build(device, resolution, model, "auto", "auto")
    list(detector.stream(frames))  # builds the second lane's graph
    results, ms = timed(lambda: list(detector.stream(frames * RUNS)))
    share = min(agreement(*pair) for pair in zip(results, expected * RUNS, strict=True))
    return f"{1000 * len(results) / ms:.0f} frames/s, {share:.0%}, on {detector.backend} in {detector.precision}"


@torch.no_grad()
def attention_kernels(device: str, resolution: int, model: str) -> str:
    """Those that torch picks for the model. `math` means that it has no fused one, which is several times slower."""
    target = torch.device(device)
    scorer = fast_scorer(find_checkpoint(model, None)[0], target, DTYPES["fp16" if target.type == "cuda" else "fp32"])
    canvases = torch.zeros(1, *plan(SIZES[0][::-1], resolution).canvas, 3, device=target)
    with torch.autograd.profiler.profile() as profile:
        scorer(canvases)
    prefix = "aten::_scaled_dot_product_"
    names = {event.name.removeprefix(prefix) for event in profile.function_events if event.name.startswith(prefix)}
    return ", ".join(sorted(names)) or "none"


def watch(detector: Detector, batches: list[list[np.ndarray]], expected: dict[int, Detections], busy: Callable) -> str:
    """Sends the batches in turn until nothing is being built. Compares each one's slowest time with its usual one."""

    def one_round() -> tuple[list[float], bool]:
        times, building = [], busy()
        for frames in batches:
            results, ms = timed(lambda frames=frames: detector.batch(frames))
            for frame, found in zip(frames, results, strict=True):
                agreement(found, expected[id(frame)])
            times, building = [*times, ms], building or detector.preparing
        return times, building

    start, during = time.perf_counter(), [one_round()]
    while during[-1][1]:
        during.append(one_round())
    seconds, slowest = time.perf_counter() - start, np.max([times for times, _ in during], 0)
    usual = np.median([one_round()[0] for _ in range(5)], 0)
    worst = np.argmax(slowest / usual)
    ratio = f"{slowest[worst]:.0f} ms, {slowest[worst] / usual[worst]:.1f} times the usual"
    return f"ready in {seconds:.0f} s, on {detector.backend} in {detector.precision}; the slowest frame took {ratio}"


def scenario(device: str, resolution: int, name: str, model: str, other_model: str) -> str:
    frames = [picture(size) for size in (SIZES if name == "ten sizes" else SIZES[:3])]
    expected = dict(zip(map(id, frames), in_fp32(model, resolution, frames), strict=True))
    detector = Detector(model, resolution, device=device, background=True)
    if name == "ten sizes":
        return watch(detector, [[frame] for frame in frames], expected, bool)
    if name == "two cameras":
        return watch(detector, [[frames[0], frames[0]], [frames[0], frames[2]]], expected, bool)
    with ThreadPoolExecutor(1) as parameters:
        swap = parameters.submit(Detector, other_model, resolution, device=device, background=True)
        report = watch(detector, [frames[:1]], expected, lambda: not swap.done())
    detector.close()
    agreement(swap.result()(frames[0]), in_fp32(other_model, resolution, frames[:1])[0])
    return report


STEPS = {step.__name__: step for step in (fill_cache, time_row, time_stream, attention_kernels, scenario)}


def run_step(deadline: float, step: Sequence[Any], cache: str | None = None) -> str:
    """The step's result, or why there is none, from a process of its own."""
    command = [sys.executable, __file__, "--step", json.dumps(step)]
    environment = os.environ | ({"XDG_CACHE_HOME": cache} if cache else {})
    try:
        seconds = max(deadline - time.monotonic(), 0)
        done = subprocess.run(command, capture_output=True, text=True, timeout=seconds, env=environment)
        last_error = (done.stderr.strip() or f"exit status {done.returncode}").splitlines()[-1]
        result = f"FAILED: {last_error}" if done.returncode else done.stdout.splitlines()[-1]
        print(done.stderr, end="", file=sys.stderr)
    except subprocess.TimeoutExpired:
        result = UNFINISHED
    print(*step, "->", result, file=sys.stderr)
    return result


def missing(backend: str, precision: str, on_gpu: bool) -> str | None:
    """Why this machine cannot run a row."""
    from vrf_perception.inference.backends import onnxruntime, openvino

    needs = {"eager": (), "graph": (), "compiled": ("triton",)}.get(backend, (backend, "onnx"))
    if absent := [name for name in needs if not installed(name)]:
        return f"needs {' and '.join(absent)}"
    if backend == "compiled" and torch.__version__ < "2.8.0a0":
        return "needs torch 2.8"
    if backend == "onnxruntime" and on_gpu and not onnxruntime.gpu_providers():
        return "needs onnxruntime-gpu"
    if backend == "openvino" and precision not in ("int8", *openvino.native_precisions()):
        return f"needs a CPU with {precision}"
    return None


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    print()
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(row), "|")


def check(
    device: torch.device, models: Sequence[str], resolution: int, minutes: float, backends: Sequence[str] = ()
) -> int:
    deadline, on_gpu = time.monotonic() + 60 * minutes, device.type == "cuda"
    rows = [
        (backend, precision) for backend in backends or ROWS[device.type] for precision in ROWS[device.type][backend]
    ]
    cells = {(model, *row): missing(*row, on_gpu) for row in rows for model in models}
    slow = [cell for cell, why in cells.items() if not why and on_gpu and cell[1] not in ("graph", "eager")]

    def run(step: str, size: int, *arguments: str, cache: str | None = None) -> str:
        """No step may take more than a quarter of the time, in case it hangs."""
        return run_step(min(deadline, time.monotonic() + 15 * minutes), (step, str(device), size, *arguments), cache)

    for cell in [cell for cell, why in cells.items() if not why and cell not in slow]:
        cells[cell] = run("time_row", resolution, *cell)
    defaults = {"attention kernels": [run("attention_kernels", resolution, model) for model in models]}
    for size in dict.fromkeys((resolution, FLIGHT_RESOLUTION)):
        defaults[f"a frame at {size} px"] = [run("time_row", size, model, "auto", "auto") for model in models]
        defaults[f"`stream()` at {size} px"] = [run("time_stream", size, model) for model in models]
    scenarios = {}
    for name in ("live swap", "two cameras", "ten sizes"):
        with tempfile.TemporaryDirectory() as empty:
            scenarios[name] = run("scenario", resolution, name, models[0], models[-1], cache=empty)
    # One build at a time, since each picks its kernels by timing them. Their rows are then timed from the cache.
    build_deadline = deadline - min(STEP_SECONDS * len(slow), 15 * minutes)
    built = [run_step(build_deadline, ("fill_cache", str(device), resolution, *cell)) for cell in slow]
    for cell, result in zip(slow, built, strict=True):
        cells[cell] = result if result.startswith("FAILED") else run("time_row", resolution, *cell)

    print(f"\n{hardware_name(device)}, torch {torch.__version__}. A 1080p frame at {resolution} px, from host memory")
    print(f"to boxes: the median and 99th percentile of {RUNS}, and the share of objects that agree with fp32.")
    columns = [f"`{model}`" for model in models]
    by_backend = [[*(f"`{name}`" for name in row), *(str(cells[(model, *row)]) for model in models)] for row in rows]
    print_table(["`backend`", "`precision`", *columns], by_backend)
    print_table(["by default", *columns], [[name, *results] for name, results in defaults.items()])
    print_table([f"{columns[0]}, with an empty cache", ""], list(scenarios.items()))
    results = [*cells.values(), *itertools.chain(*defaults.values()), *scenarios.values()]
    if UNFINISHED in results:
        print("\nA step hung, or needs more --minutes. Finished builds are cached.")
    return int(any(str(result).startswith("FAILED") for result in results))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N, or cpu for the CPU's back ends")
    parser.add_argument("--models", nargs="+", default=["mfa_yolo_n", "vrf_detr"])
    parser.add_argument(
        "--backends", nargs="+", default=[], help="only these rows of the first table, such as: graph eager"
    )
    parser.add_argument("--resolution", type=int, default=640)
    parser.add_argument("--minutes", type=float, default=30, help="the time limit of the whole run")
    parser.add_argument("--step", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.step:
        logging.basicConfig(format="%(message)s")
        logging.getLogger("vrf_perception.inference.timing").setLevel(logging.INFO)  # the times of each race
        print(STEPS[args.step[0]](*args.step[1:]))
        return 0
    try:
        device = working_device(args.device)[0]
    except ValueError as error:
        parser.error(str(error))
    known = list(ROWS[device.type])
    if unknown := [backend for backend in args.backends if backend not in known]:
        parser.error(f"no back end {unknown[0]} on {device}: choose from {', '.join(known)}")
    return check(device, args.models, args.resolution, args.minutes, args.backends)


if __name__ == "__main__":
    sys.exit(main())
