"""Compares `Tracker` with every tracker of Roboflow's `trackers` package, on the same boxes in one run.

    pip install trackers        # in an environment of its own: it replaces OpenCV and needs NumPy 2
    python benchmarks/tracking.py VisDrone2019-MOT-test-dev/annotations

Ground truth is degraded into detections, so that only tracking is measured. No tracker sees images or classes.
"""

import argparse
import inspect
import itertools
import time
from pathlib import Path

import numpy as np
import supervision
import trackers
from trackers.eval import aggregate_identity_metrics, compute_identity_metrics

from vrf_perception import Detections, Tracker
from vrf_perception.detections import box_iou

FPS = 30
CONDITIONS = {  # share of frames kept, false boxes for each true one
    "2 frames in 3 dropped": (1 / 3, 0.0),
    "every frame": (1.0, 0.0),
    "dropped, false boxes": (1 / 3, 0.2),
    "every frame, false boxes": (1.0, 0.2),
}
PEERS = ("SORT", "ByteTrack", "OCSORT", "BoTSORT", "CBIoU", "McByte")
PEER_SETTINGS = {  # every box may start a track, is reported as early as possible, and needs little overlap
    "track_activation_threshold": 0.25,
    "high_conf_det_threshold": 0.25,
    "minimum_consecutive_frames": 1,
    "minimum_iou_threshold": 0.05,
    "minimum_iou_threshold_first_assoc": 0.05,
    "minimum_iou_threshold_unconfirmed_assoc": 0.05,
    "iou": trackers.BIoU(0.5),
    "enable_cmc": False,
}


def read_truth(path):
    """(stamp, ids, xyxy) of each frame of a VisDrone-MOT annotation file, for the ten classes."""
    rows = np.loadtxt(path, delimiter=",", usecols=range(8), encoding="utf-8-sig")
    rows = rows[(rows[:, 7] >= 1) & (rows[:, 7] <= 10)]
    rows[:, 4:6] += rows[:, 2:4]
    frames = ((number, rows[rows[:, 0] == number]) for number in range(1, int(rows[:, 0].max()) + 1))
    return [(number / FPS, frame[:, 1].astype(int), frame[:, 2:6]) for number, frame in frames]


def degrade(truth, kept_share, false_share, random):
    """The frames that are kept, and detections for each: 15% missed, edges off by 4% of the side, random scores."""
    everything = np.concatenate([xyxy for _, _, xyxy in truth])
    kept = [frame for frame in truth if random.random() < kept_share]
    detections = []
    for _, _, xyxy in kept:
        found = xyxy[random.random(len(xyxy)) > 0.15]
        found = found + random.normal(0, 0.04, found.shape) * np.tile(found[:, 2:] - found[:, :2], 2)
        like = everything[random.integers(len(everything), size=random.poisson(false_share * len(xyxy)))]
        sizes = like[:, 2:] - like[:, :2]
        corners = random.random(sizes.shape) * (everything[:, 2:].max(0) - sizes)
        boxes = random.permutation(np.vstack([found, np.hstack([corners, corners + sizes])]))
        detections.append(Detections(boxes, random.uniform(0.25, 0.9, (len(boxes), 1))))
    return kept, detections


def ours(**settings):
    tracker = Tracker(**settings)

    def update(detections, stamp):
        tracks = tracker.update(detections, stamp)
        return tracks.track_id, tracks.xyxy

    return update


def peer(name, stamps):
    kind = getattr(trackers, f"{name}Tracker")
    tracker = kind(**{key: value for key, value in PEER_SETTINGS.items() if key in inspect.signature(kind).parameters})

    def update(detections, stamp):
        boxes = supervision.Detections(detections.xyxy, confidence=detections.confidence)
        tracks = tracker.update(boxes, timestamp=stamp if stamps else None)
        tracks = tracks[tracks.tracker_id >= 0]
        return tracks.tracker_id, tracks.xyxy

    return update


def identity_metrics(update, truth, detections):
    results = [update(found, stamp) for (stamp, _, _), found in zip(truth, detections, strict=True)]
    overlaps = [box_iou(true, tracked) for (_, _, true), (_, tracked) in zip(truth, results, strict=True)]
    return compute_identity_metrics([ids for _, ids, _ in truth], [ids for ids, _ in results], overlaps)


def compare(paths, seed):
    contenders = {"ours": ours, "ours, coast_seconds=0": lambda: ours(coast_seconds=0)}
    for name, stamps in itertools.product(PEERS, (True, False)):
        contenders[f"{name}, {'stamps' if stamps else 'frame counts'}"] = lambda n=name, s=stamps: peer(n, s)
    sequences = [read_truth(path) for path in paths]
    print("IDF1 over all sequences, then of", *(path.stem for path in paths))
    for condition, shares in CONDITIONS.items():
        random = np.random.default_rng(seed)
        inputs = [degrade(truth, *shares, random) for truth in sequences]
        overall = {}
        print(f"\n{condition}")
        for name, make in contenders.items():
            each = [identity_metrics(make(), *sequence) for sequence in inputs]
            overall[name] = 100 * aggregate_identity_metrics(each)["IDF1"]
            print(f"  {name:26} {overall[name]:5.1f}  ", *(f"{100 * one['IDF1']:5.1f}" for one in each), flush=True)
        best = max((name for name in overall if not name.startswith("ours")), key=overall.get)
        print(f"  lead over {best}: {overall['ours'] - overall[best]:+.1f}")


def time_crowds(seed):
    """Objects of 15 to 45 px in a 1080p view that pans and turns, with the usual degradation but none missed."""
    print("\nms a frame: median (99th percentile)")
    for count, frames in ((30, 300), (300, 300), (1000, 60)):
        random = np.random.default_rng(seed)
        places = random.uniform(-900, 900, count) + 1j * random.uniform(-500, 500, count)
        velocities, sizes = random.normal(0, 10, (count, 2)) @ (1, 1j), random.uniform(15, 45, (count, 2))
        stamps, inputs = np.arange(frames) / FPS, []
        for stamp in stamps:
            seen = (places + velocities * stamp) * np.exp(0.1j * np.sin(stamp)) + 100 * np.sin(2 * stamp) + 1200 + 800j
            centres = np.column_stack([seen.real, seen.imag])
            boxes = np.hstack([centres - sizes / 2, centres + sizes / 2])
            boxes += random.normal(0, 0.04, boxes.shape) * np.tile(sizes, 2)
            inputs.append(Detections(boxes, np.eye(10)[np.arange(count) % 10] * random.uniform(0.25, 0.9, (count, 1))))
        cells = []
        for name, update in {"ours": ours(), **{name: peer(name, True) for name in PEERS}}.items():
            clock = [time.thread_time()]
            for found, stamp in zip(inputs[: frames if name == "ours" else 30], stamps, strict=False):
                update(found, stamp)
                clock.append(time.thread_time())
            cells.append("{} {:.2f} ({:.2f})".format(name, *np.percentile(1000 * np.diff(clock), (50, 99))))
        print(f"  {count:4} objects: ", ", ".join(cells))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "truth", type=Path, nargs="?", help="a folder of VisDrone-MOT .txt files; without it, time only"
    )
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.truth:
        paths = sorted(args.truth.glob("*.txt"))
        if not paths:
            parser.error(f"{args.truth} has no .txt files")
        compare(paths, args.seed)
    time_crowds(args.seed)


if __name__ == "__main__":
    main()
