"""Times this package beside Ultralytics, in one process and on the same frames, and draws accuracy against latency.

    pip install ultralytics        # AGPL: a peer here, never a dependency
    python benchmarks/peers.py [--source IMAGES] [--frame 1080p] [--resolutions 640 960 1280] [--plot FILE.png]

Every contender goes from a frame in host memory to final boxes. They take turns, so that a change in the machine's
load touches all alike. Ultralytics runs with random weights, its best case: there is nothing to suppress.
"""

import argparse
import contextlib
import functools
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vrf_perception import Detector
from vrf_perception.benchmark.choice import shipped_candidates
from vrf_perception.benchmark.scenes import scenes
from vrf_perception.cli.options import frame_size
from vrf_perception.inference.backends.host import torch_backend
from vrf_perception.inference.layout import plan
from vrf_perception.inference.runtimes import import_onnxruntime, import_openvino, installed
from vrf_perception.inference.scorer import plain_scorer
from vrf_perception.networks.checkpoint import find_checkpoint

Call = Callable[[np.ndarray], object]
Key = tuple[str, int, str]  # model, resolution, form

OURS = ("mfa_yolo_n", "vrf_detr")
PEERS = ("yolov8n", "yolo26n", "yolov8m", "rtdetr-l")
# Not measured here: table 1 of the MFA-YOLO paper, at 640 px, trained on all of VisDrone's train split.
PUBLISHED_AP = {"yolov8n": 18.4, "yolov8m": 23.9}
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
ROUNDS = 5


def ours(frame: tuple[int, int], resolutions: list[int]) -> Iterator[tuple[Key, Call]]:
    for model in OURS:
        for resolution in resolutions:
            yield (model, resolution, "default"), Detector(model, resolution)
            yield (model, resolution, "int8"), Detector(model, resolution, "int8")
        first = resolutions[0]
        if DEVICE.type == "cuda":
            yield (model, first, "compiled"), Detector(model, first, backend="compiled")
        plain = torch_backend(plain_scorer(find_checkpoint(model, None)[0], DEVICE), DEVICE)
        yield (model, first, "unfolded fp32"), lambda bgr, p=plain, r=first: p.submit([bgr], plan(frame, r))()


def peers(frame: tuple[int, int], resolution: int, folder: Path) -> Iterator[tuple[Key, Call]]:
    """Each peer by plain predict(), and in every faster form that can be built here."""
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false", YOLO_CONFIG_DIR=str(folder))
    for name, load in (("openvino", import_openvino), ("onnxruntime", import_onnxruntime)):
        if installed(name):
            load()
    from ultralytics import RTDETR, YOLO

    def predictor(model: Any, **options: Any) -> Call:
        return lambda bgr: model.predict(bgr, verbose=False, **options)[0].boxes.data.cpu()

    for name in PEERS:
        kind = RTDETR if "detr" in name else YOLO
        size = [resolution] * 2 if kind is RTDETR else list(plan(frame, resolution).canvas)  # RT-DETR stretches

        def exported(kind: Any = kind, name: str = name, size: list[int] = size, **options: Any) -> Call:
            with contextlib.redirect_stdout(sys.stderr):
                kind(f"{name}.yaml").save(folder / f"{name}.pt")  # an export lands beside its weights
                path = kind(str(folder / f"{name}.pt")).export(imgsz=size, **options)
            return predictor(kind(str(path)), imgsz=size)

        forms: dict[str, Callable[[], Call]] = {
            "predict()": functools.partial(predictor, kind(f"{name}.yaml"), imgsz=size)
        }
        if DEVICE.type == "cuda":
            forms["fp16"] = functools.partial(predictor, kind(f"{name}.yaml"), imgsz=size, quantize=16)
            forms["fp16, compiled"] = functools.partial(
                predictor, kind(f"{name}.yaml"), imgsz=size, quantize=16, compile="reduce-overhead"
            )
            forms["TensorRT fp16"] = functools.partial(exported, format="engine", quantize=16)
        else:
            forms["OpenVINO"] = functools.partial(exported, format="openvino")
        for form, build in forms.items():
            try:
                call = build()
                call(np.zeros((*frame, 3), np.uint8))
            except Exception as error:
                print(f"{name} as {form} does not run here: {error}", file=sys.stderr)
            else:
                yield (name, resolution, form), call


def race(contenders: dict[Key, Call], frames: list[np.ndarray]) -> dict[Key, float]:
    """Median ms. The first call of each turn is not timed, since the last contender has emptied the caches."""
    times: dict[Key, list[float]] = {key: [] for key in contenders}
    for _ in range(ROUNDS):
        for key, call in contenders.items():
            call(frames[-1])
            for frame in frames:
                start = time.perf_counter()
                call(frame)
                times[key].append(1000 * (time.perf_counter() - start))
    return {key: statistics.median(values) for key, values in times.items()}


def plot(latency: dict[Key, float], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((7.5, 4.2), layout="constrained")
    accuracy = {(row.model, row.resolution): row.ap for row in shipped_candidates()}
    axes = figure.subplots()
    for model in OURS:
        points = {r: (ms, accuracy[m, r]) for (m, r, form), ms in latency.items() if (m, form) == (model, "default")}
        axes.plot(*zip(*points.values(), strict=True), "o-", label=f"{model} (AP measured)")
        for resolution, point in points.items():
            axes.annotate(f"{resolution} px", point, (-4, 6), textcoords="offset points", fontsize=8, ha="right")
    for model, ap in PUBLISHED_AP.items():
        forms = {form: ms for (m, r, form), ms in latency.items() if (m, r) == (model, 640)}
        axes.plot(list(forms.values()), [ap] * len(forms), "s:", fillstyle="none", label=f"{model} (AP from a paper)")
        for form, ms in forms.items():
            axes.annotate(form, (ms, ap), (0, -13), textcoords="offset points", fontsize=8, ha="center")
    axes.set(xscale="log", xlabel=f"median ms a frame on the {'GPU' if DEVICE.type == 'cuda' else 'CPU'}")
    axes.set_ylabel("AP on VisDrone (Ultralytics 8.0 metric)")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(lambda x, _: f"{x:g}" if f"{x:e}"[0] in "235" else "")
    axes.margins(0.1)
    axes.grid(alpha=0.25, which="both")
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--source", type=Path, help="images or a video (default: a crowded rendered scene)")
    parser.add_argument("--frame", type=frame_size, default="1080p")
    parser.add_argument("--resolutions", type=int, nargs="+", default=[640], help="peers run at the first")
    parser.add_argument("--no-peers", action="store_true", help="only this package's forms")
    parser.add_argument("--plot", type=Path, help="needs resolutions that the model card lists")
    args = parser.parse_args()
    *_, frames = scenes(args.frame, args.source).values()
    threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory() as folder:
        contenders = dict(ours(args.frame, args.resolutions))
        if not args.no_peers:
            contenders |= dict(peers(args.frame, args.resolutions[0], Path(folder)))
        torch.set_num_threads(threads)  # Ultralytics lowers it, which would slow its own predict()
        latency = race(contenders, frames)
    print(
        f"| model | px | form | median ms | {' | '.join(f'over {model}' for model in OURS)} |",
        "|---" * 6 + "|",
        sep="\n",
    )
    for (model, resolution, form), ms in latency.items():
        ratios = " | ".join(f"{ms / latency[own, args.resolutions[0], 'default']:.2f}" for own in OURS)
        print(f"| {model} | {resolution} | {form} | {ms:.1f} | {ratios} |")
    if args.plot:
        plot(latency, args.plot)


if __name__ == "__main__":
    main()
