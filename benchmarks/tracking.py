"""Compares `Tracker` with BoT-SORT, ByteTrack and OC-SORT, on the same real detections and pictures in one run.

    pip install trackers ultralytics lap    # in an environment of its own: they replace OpenCV, and one is AGPL
    python benchmarks/tracking.py --clip uav0000009_03358_v.mp4 --val VisDrone2019-DET-val --uav123 FOLDER

A clip has its VisDrone-MOT annotations beside it, in a .txt of the same name. So has each .mp4 of the UAV123 folder,
with a row a frame for its one labelled person. Without any data, only the times are measured.
"""

import argparse
import dataclasses
import functools
import itertools
import pickle
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import cv2
import numpy as np

from vrf_perception import Detections, Tracker
from vrf_perception.datasets import visdrone
from vrf_perception.datasets.records import OTHER, REGION, Dataset, Record, to_xyxy
from vrf_perception.detections import box_iou
from vrf_perception.evaluation.protocols import coco, tracking
from vrf_perception.evaluation.protocols.visdrone import outside
from vrf_perception.evaluation.results import Results
from vrf_perception.simulation.sweep import Sweep
from vrf_perception.tracking import WEAKEST_SCORE

PHOTOS = (22, 159, 296, 433)  # evenly spaced among the val images; the tracker's constants were tuned on others
# The frames of each run. At a fifth of the rate, each starting frame gets a run, since they differ by a point or more.
RATES = {"every frame": [slice(0, None, 1)], "one frame in five": [slice(start, None, 5) for start in range(5)]}
RAISED = (0.0, 0.15, 0.3)  # a peer is tried with its thresholds this far above the detector's


class Video(NamedTuple):
    name: str
    fps: float
    records: list[Record]
    pictures: Callable  # gives an iterator of BGR frames


def read_video(path, truth_of_frame):
    def pictures():
        capture = cv2.VideoCapture(str(path))
        while (picture := capture.read()[1]) is not None:
            yield picture

    get = cv2.VideoCapture(str(path)).get
    size = int(get(cv2.CAP_PROP_FRAME_WIDTH)), int(get(cv2.CAP_PROP_FRAME_HEIGHT))
    frames = range(int(get(cv2.CAP_PROP_FRAME_COUNT)))
    records = [Record("", None, *size, sequence=path.stem, **truth_of_frame(frame)) for frame in frames]
    return Video(path.stem, get(cv2.CAP_PROP_FPS), records, pictures)


def read_clip(path):
    table = np.loadtxt(path.with_suffix(".txt"), int, delimiter=",", usecols=range(8), encoding="utf-8-sig")

    def truth(frame):
        rows = table[table[:, 0] == frame + 1]
        xyxy, class_id = to_xyxy(rows[:, 2:6]).astype(float), np.array([REGION, *range(10), OTHER])[rows[:, 7]]
        real = class_id >= 0
        ignored = {"ignored": xyxy[~real], "ignored_class": class_id[~real]}
        return {"xyxy": xyxy[real], "class_id": class_id[real], "track_id": rows[real, 1], **ignored}

    return read_video(path, truth)


def read_person(path):
    xyxy = to_xyxy(np.loadtxt(path.with_suffix(".txt").read_text().replace(",", " ").splitlines()))
    return read_video(path, lambda frame: {"xyxy": xyxy[frame : frame + 1][np.isfinite(xyxy[frame, :1])]})


def sweep_photo(val, index):
    photo, name = val.records[index], f"photo{index}"
    labels = Detections(photo.xyxy, np.eye(len(val.class_names))[photo.class_id])
    sweep = Sweep(cv2.imread(str(photo.path)), labels, photo.ignored, seed=index)
    records = []
    for frame in sweep:
        objects = frame.truth.xyxy.astype(float), frame.truth.class_id
        ignored = frame.ignored, np.full(len(frame.ignored), REGION)
        size = sweep.width, sweep.height
        records.append(Record("", None, *size, *objects, *ignored, frame.truth.track_id, sequence=name))
    return Video(name, sweep.fps, records, lambda: (frame.bgr for frame in sweep))


def as_rows(found):
    return Results(found.xyxy.astype(float), found.confidence.astype(float), found.class_id, found.track_id)


def ours(threshold):
    tracker = Tracker(new_track_score=threshold)
    return lambda found, stamp, bgr: as_rows(tracker.update(found, stamp, bgr))


class OncePerPicture:
    """Lets all settings of a peer share its estimate of the camera's motion, which is most of its time."""

    def __init__(self):
        self._estimate = self._picture = self._motion = None

    def share(self, estimate):
        self._estimate = self._estimate or estimate
        return self

    def __call__(self, picture, boxes=None):
        if picture is not self._picture:
            self._picture, self._motion = picture, self._estimate(picture, boxes)
        return self._motion


def ultralytics_peer(kind, threshold, fps, patient, motion):
    from ultralytics.engine.results import Boxes
    from ultralytics.trackers.track import TRACKER_MAP
    from ultralytics.utils import ROOT, YAML

    settings = YAML.load(ROOT / f"cfg/trackers/{kind}.yaml")
    settings |= {"track_high_thresh": threshold, "new_track_thresh": threshold, "use_byte": True}
    if patient:
        settings |= {"track_buffer": round(8 * fps), "match_thresh": 0.9, "fuse_score": False}
    tracker = TRACKER_MAP[kind](SimpleNamespace(**settings))
    if kind == "botsort":
        tracker.gmc.apply = motion.share(tracker.gmc.apply)

    def update(found, stamp, bgr):
        boxes = Boxes(np.column_stack([found.xyxy, found.confidence, found.class_id]), (0, 0))
        rows = tracker.update(boxes, bgr).reshape(-1, 8).astype(float)
        return Results(rows[:, :4], rows[:, 5], rows[:, 6].astype(int), rows[:, 4].astype(int))

    return update


def roboflow_peer(threshold, fps, patient, motion):
    import supervision
    import trackers

    settings = {"track_activation_threshold": threshold, "high_conf_det_threshold": threshold}
    if patient:
        settings |= {"lost_track_buffer": 240, "iou": trackers.BIoU(0.3), "minimum_iou_threshold_first_assoc": 0.1}
        settings |= {"minimum_iou_threshold_unconfirmed_assoc": 0.1}
    tracker = trackers.BoTSORTTracker(frame_rate=fps, **settings)
    tracker.cmc.estimate = motion.share(tracker.cmc.estimate)

    def update(found, stamp, bgr):
        rows = tracker.update(supervision.Detections(found.xyxy, None, found.confidence, found.class_id), bgr)
        rows = rows[rows.tracker_id >= 0]
        return (
            Results(rows.xyxy.astype(float), rows.confidence, rows.class_id, rows.tracker_id)
            if len(rows)
            else Results.empty()
        )

    return update


def peers(threshold, fps):
    """Each with its own defaults, and "patient": remembering lost tracks for 8 s as we do, and needing less overlap."""
    made, motions = {}, (OncePerPicture(), OncePerPicture())
    for raised, patient in itertools.product(RAISED, (False, True)):
        score = threshold + raised
        words = f"at {score:.2f}" + ", patient" * patient
        made[f"BoT-SORT of Ultralytics {words}"] = ultralytics_peer("botsort", score, fps, patient, motions[0])
        made[f"BoT-SORT of trackers {words}"] = roboflow_peer(score, fps, patient, motions[1])
        if raised == RAISED[1]:
            made[f"ByteTrack {words}"] = ultralytics_peer("bytetrack", score, fps, patient, None)
            made[f"OC-SORT {words}"] = ultralytics_peer("ocsort", score, fps, patient, None)
    return made


def follow(contenders, video, detections, frames):
    """Each contender's rows for a slice of the frames."""
    rows = defaultdict(list)
    for index, (found, bgr) in enumerate(zip(detections, video.pictures(), strict=True)):
        if index % frames.step == frames.start:
            for name, update in contenders.items():
                rows[name].append(update(found, index / video.fps, bgr))
    return dict(rows)


class Runs:
    """One model's detections and tracks. Those of the detector and of the peers are kept in `cache`, if given."""

    def __init__(self, model, cache):
        from vrf_perception import Detector

        self._model, self._cache, self._detector = model, cache, Detector(model)
        self.threshold, self._detector.threshold = self._detector.threshold, WEAKEST_SCORE
        self.detections = functools.cache(
            lambda name, pictures: self._kept(name, lambda: list(map(self._detector, pictures())))
        )

    def tracks(self, videos, slices):
        """The rows of the detector and of every tracker, for each slice of each video in turn."""
        rows = defaultdict(list)
        for video, frames in itertools.product(videos, slices):
            found = self.detections(video.name, video.pictures)
            rows["all boxes"] += map(as_rows, found[frames])
            rows["detections"] += (as_rows(one[one.confidence >= self.threshold]) for one in found[frames])
            theirs = functools.partial(follow, peers(self.threshold, video.fps / frames.step), video, found, frames)
            tracked = follow({"ours": ours(self.threshold)}, video, found, frames)
            tracked |= self._kept(f"{video.name}-peers-{frames.start}-of-{frames.step}", theirs)
            for name, tracks in tracked.items():
                rows[name] += tracks
        return rows

    def _kept(self, name, compute):
        if self._cache is None:
            return compute()
        path = self._cache / f"{self._model}-{name}.pickle"
        if not path.exists():
            path.write_bytes(pickle.dumps(compute()))
        return pickle.loads(path.read_bytes())


def average_precision(truth, rows):
    counted = [one[outside(one.xyxy, record, (REGION, OTHER))] for record, one in zip(truth, rows, strict=True)]
    return 100 * coco.score(truth, counted).figures()["AP"]


def compare(title, videos, runs):
    for rate, slices in RATES.items():
        records = [
            dataclasses.replace(record, sequence=f"{video.name} from frame {frames.start}")
            for video, frames in itertools.product(videos, slices)
            for record in video.records[frames]
        ]
        truth, rows = Dataset(title, "visdrone-video", visdrone.CLASSES, records), runs.tracks(videos, slices)
        precision = {name: average_precision(truth, rows[name]) for name in ("ours", "detections", "all boxes")}
        del rows["detections"], rows["all boxes"]
        scores = {name: tracking.score(truth, tracks) for name, tracks in rows.items()}
        print(f"\n{title}, {rate}. COCO AP:", ", ".join(f"{name} {value:.1f}" for name, value in precision.items()))
        for name, score in sorted(scores.items(), key=lambda item: -item[1]["IDF1"]):
            print(f"  {name:44}", *(f"{key} {100 * score[key]:5.1f} " for key in ("IDF1", "HOTA", "MOTA")), flush=True)


def person_identities(records, tracks):
    """The identity that is on the labelled person, in each frame that has one."""
    overlaps = [box_iou(record.xyxy, rows.xyxy).ravel() for record, rows in zip(records, tracks, strict=True)]
    return [rows.track_id[iou.argmax()] for iou, rows in zip(overlaps, tracks, strict=True) if (iou >= 0.5).any()]


def count_identities(videos, runs):
    totals = defaultdict(lambda: np.zeros(3))
    for video in videos:
        for name, tracks in runs.tracks([video], RATES["every frame"]).items():
            if tracks[0].track_id is not None:
                frames = np.unique(person_identities(video.records, tracks), return_counts=True)[1]
                identities = np.unique(np.concatenate([rows.track_id for rows in tracks]))
                totals[name] += len(identities), len(frames), frames.max(initial=0)
    labelled = sum(len(record.xyxy) for video in videos for record in video.records)
    print("\nUAV123: identities, those on the labelled people, and the share of their frames under their main identity")
    for name, (identities, on_people, held) in totals.items():
        print(f"  {name:44} {identities:4.0f} {on_people:3.0f} {held / labelled:5.0%}")


def time_crowds():
    """Objects of 15 to 45 px in a 1080p view that pans, turns and zooms, with edges off by 4% of the side."""
    print("\nms a frame: median (99th percentile)")
    random = np.random.default_rng(0)
    photo = cv2.resize(random.integers(256, size=(180, 320, 3), dtype=np.uint8), (3200, 1800))
    for count in (30, 300, 1000):
        corners = random.random((round(count / 0.36), 2)) * (3200, 1800)  # the view holds 0.36 of the photo
        xyxy = np.hstack([corners, corners + random.uniform(15, 45, corners.shape)])
        scores = np.eye(10)[np.arange(len(xyxy)) % 10] * random.uniform(0.4, 0.9, (len(xyxy), 1))
        blind = ours(0.25)
        contenders = {
            "ours": ours(0.25),
            "ours without pictures": lambda found, stamp, bgr, update=blind: update(found, stamp, None),
            "ByteTrack, without pictures": ultralytics_peer("bytetrack", 0.25, 25, False, None),
            "BoT-SORT of Ultralytics": ultralytics_peer("botsort", 0.25, 25, False, OncePerPicture()),
            "BoT-SORT of trackers": roboflow_peer(0.25, 25, False, OncePerPicture()),
        }
        frames = list(Sweep(photo, Detections(xyxy, scores), frames=40, width=1920, height=1080))
        inputs = []
        for frame in frames:
            true = frame.truth.xyxy
            found = true + random.normal(0, 0.04, true.shape) * np.tile(true[:, 2:] - true[:, :2], 2)
            inputs.append((Detections(found, frame.truth.scores), frame.stamp, frame.bgr))
        print(f"  {np.mean([len(frame.truth) for frame in frames]):.0f} objects")
        for name, update in contenders.items():
            clock = [time.process_time()]
            for arguments in inputs:
                update(*arguments)
                clock.append(time.process_time())
            print("    {:30} {:6.2f} ({:.2f})".format(name, *np.percentile(1000 * np.diff(clock)[1:], (50, 99))))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--clip", type=Path, nargs="+", default=[], help="videos of VisDrone-MOT")
    parser.add_argument("--val", type=Path, help="VisDrone2019-DET-val, whose photos a camera sweeps over")
    parser.add_argument("--uav123", type=Path, help="a folder of clips from UAV123")
    parser.add_argument("--model", default="vrf_detr")
    parser.add_argument("--cache", type=Path, help="a folder that keeps detections and peers' tracks between runs")
    args = parser.parse_args()
    cv2.setNumThreads(1)
    if not (args.clip or args.val or args.uav123):
        return time_crowds()
    if args.cache:
        args.cache.mkdir(parents=True, exist_ok=True)
    runs = Runs(args.model, args.cache)
    if args.clip:
        compare("VisDrone-MOT", [read_clip(path) for path in args.clip], runs)
    if args.val:
        val = visdrone.read_images(args.val)
        compare("Swept photos", [sweep_photo(val, index) for index in PHOTOS], runs)
    if args.uav123:
        count_identities([read_person(path) for path in sorted(args.uav123.glob("*.mp4"))], runs)


if __name__ == "__main__":
    main()
