"""Times scoring against pycocotools, and shows how time and a replay's memory grow with ten times the frames.

scripts/in-env python benchmarks/scoring.py DATA RESULTS [--replay]

RESULTS is a folder that `vrf evaluate DATA --save-results RESULTS` wrote.
"""

import argparse
import contextlib
import dataclasses
import io
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from vrf_perception.bags.sources import write_dataset
from vrf_perception.bags.writing import new_bag
from vrf_perception.datasets import Dataset, read_dataset
from vrf_perception.datasets.records import to_xywh
from vrf_perception.evaluation.results import Results
from vrf_perception.evaluation.scoring import score
from vrf_perception.evaluation.submission import read_results

# Prints the peak memory of the replay alone, without that of the node it starts.
REPLAY = """import sys; from pathlib import Path; from vrf_perception.cli import main
main(["replay", sys.argv[1], "--model", "mfa_yolo_n", "--resolution", "128"])
print(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])"""


def by_pycocotools(dataset: Dataset, results: Sequence[Results]) -> float:
    annotations, rows = [], []
    for image, (record, found) in enumerate(zip(dataset, results, strict=True)):
        for box, class_id in zip(to_xywh(record.xyxy).tolist(), record.class_id.tolist(), strict=True):
            details = {"category_id": class_id, "bbox": box, "area": box[2] * box[3], "iscrowd": 0}
            annotations.append({"id": len(annotations) + 1, "image_id": image, **details})
        rows.append(np.c_[np.full(len(found), image), to_xywh(found.xyxy), found.score, found.class_id])
    coco = COCO()
    images, categories = ([{"id": index} for index in range(len(items))] for items in (dataset, dataset.class_names))
    coco.dataset = {"info": {}, "images": images, "categories": categories, "annotations": annotations}
    with contextlib.redirect_stdout(io.StringIO()):
        coco.createIndex()
        evaluator = COCOeval(coco, coco.loadRes(np.concatenate(rows)), "bbox")
        evaluator.params.maxDets = [1, 100, 500]
        evaluator.evaluate()
        evaluator.accumulate()
    table = evaluator.eval["precision"][..., 0, -1]
    return 100 * table[table >= 0].mean()


def timed(name: str, work: Callable[[], float]) -> float:
    start = time.process_time()
    average_precision = work()
    seconds = time.process_time() - start
    print(f"{name:<44}{seconds:6.2f} s of CPU, COCO AP {average_precision:.3f}", flush=True)
    return seconds


def replay_memory(dataset: Dataset) -> None:
    with tempfile.TemporaryDirectory() as folder:
        with new_bag(Path(folder, "bag")) as bag:
            write_dataset(bag, dataset, fps=30)
        size, start = Path(folder, "bag", "bag.mcap").stat().st_size, time.monotonic()
        printed = subprocess.check_output([sys.executable, "-c", REPLAY, f"{folder}/bag"], text=True)
    peak, seconds = int(printed.split()[-1]) / 1024, time.monotonic() - start
    print(
        f"replay of {len(dataset):,} frames, {size / 2**20:.0f} MiB: {seconds:.0f} s, peak {peak:.0f} MiB", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--replay", action="store_true", help="also replay the frames, which needs ROS 2")
    args = parser.parse_args()
    dataset = read_dataset(args.data)
    results = read_results(args.results, dataset)
    tenfold = dataclasses.replace(dataset, records=list(dataset) * 10)
    print(f"{len(dataset):,} frames, {sum(map(len, results)):,} detections")
    ours = timed("three protocols", lambda: score(dataset, results).figures["coco"]["AP"])
    large = timed("three protocols, ten times the frames", lambda: score(tenfold, results * 10).figures["coco"]["AP"])
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB")
    theirs = timed("pycocotools, COCO alone", lambda: by_pycocotools(dataset, results))
    print(
        f"{theirs / ours:.0f} times as fast as pycocotools; ten times the frames take {large / ours:.1f} times as long"
    )
    if args.replay:
        for data in (dataset, tenfold):
            replay_memory(data)


if __name__ == "__main__":
    main()
