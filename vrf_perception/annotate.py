"""A pipeline's results on a source, as JSON lines and annotated copies."""

import contextlib
import json
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TextIO

from tqdm import tqdm

from vrf_perception.errors import ConfigError
from vrf_perception.files import replacing, require_new
from vrf_perception.live import follow_camera
from vrf_perception.media.drawing import draw_detections
from vrf_perception.media.images import IMAGE_SUFFIXES, write_image
from vrf_perception.media.sources import FrameSource, SourceFrame, with_results
from vrf_perception.media.video import VideoWriter
from vrf_perception.pipeline import Pipeline, Result


def output_paths(source: FrameSource, output: Path) -> list[Path]:
    """Where the annotated copies go: one video, or one image a frame. None of them may exist."""
    suffix = output.suffix.lower()
    if suffix == ".mp4" or (suffix in IMAGE_SUFFIXES and not source.is_video and source.count == 1):
        paths = [output]
    elif suffix in (*IMAGE_SUFFIXES, ".avi", ".mkv", ".mov", ".json", ".jsonl") and not output.is_dir():
        raise ConfigError(f"the annotated copy of {source.path} cannot be {output}: name a folder or an .mp4 file")
    elif source.is_video:
        paths = [output / f"{source.path.stem}.mp4"]
    else:
        paths = [output / image.name for image in source.images]
    for path in paths:
        require_new(path)
    return paths


def json_line(frame: SourceFrame, result: Result) -> str:
    found, class_names = result.boxes, result.model.class_names
    boxes, scores = found.xyxy.astype(float).round(2).tolist(), found.confidence.astype(float).round(4).tolist()
    objects = [
        {"class": class_names[index], "class_id": index, "score": score, "xyxy": box}
        for index, score, box in zip(found.class_id.tolist(), scores, boxes, strict=True)
    ]
    if found.track_id is not None:
        objects = [{"id": track} | each for track, each in zip(found.track_id.tolist(), objects, strict=True)]
    height, width = frame.bgr.shape[:2]
    where = {"file": frame.name, "frame": frame.index, "stamp": round(frame.stamp, 6)}
    return json.dumps(where | {"width": width, "height": height, "detections": objects})


class Totals:
    """Counts each identity once, under the class that it had when it was last seen."""

    def __init__(self) -> None:
        self._frames = 0
        self._class_of: dict[int, str] = {}

    def add(self, result: Result) -> None:
        self._frames += 1
        if result.tracks is not None:
            names = [result.model.class_names[index] for index in result.tracks.class_id.tolist()]
            self._class_of.update(zip(result.tracks.track_id.tolist(), names, strict=True))

    def __str__(self) -> str:
        rows = [f"{count:>8} {name}" for name, count in Counter(self._class_of.values()).most_common()]
        return "\n".join([f"tracks in {self._frames} frames:", *rows, f"{len(self._class_of):>8} in all"])


def annotate(
    pipeline: Pipeline, source: FrameSource, lines: TextIO, outputs: Sequence[Path] = (), totals: Totals | None = None
) -> None:
    """Writes one line a frame, and the annotated copies at `outputs`, which come from `output_paths`.

    The copies appear together at the end. A run that fails or is stopped leaves none, so it can be repeated.
    `totals` keeps up with the lines, so it is right for such a run too.
    """
    with contextlib.ExitStack() as stack:
        as_video = outputs and outputs[0].suffix.lower() == ".mp4"
        video = stack.enter_context(VideoWriter(outputs[0], source.fps)) if as_video else None
        # A bar would be torn apart by lines that go to the same terminal.
        progress = stack.enter_context(tqdm(total=source.count, unit="frame", disable=lines.isatty() or None))

        def write(frame: SourceFrame, result: Result) -> None:
            if totals is not None:
                totals.add(result)
            print(json_line(frame, result), file=lines, flush=True)
            progress.update()
            if not outputs:
                return
            drawn = draw_detections(frame.bgr, result.boxes, result.model.class_names)
            if video:
                video.write(drawn, frame.stamp)
            else:
                write_image(stack.enter_context(replacing(outputs[frame.index])), drawn, source.images[frame.index])

        _run(pipeline, source, write)


def _run(pipeline: Pipeline, source: FrameSource, write: Callable[[SourceFrame, Result], None]) -> None:
    """Every frame of a recording, or the newest frames of a camera."""
    if source.is_live:
        follow_camera(pipeline, source.newest, lambda result: write(source.named(result.frame), result))
        return
    for frame, result in with_results(
        source, lambda frames: pipeline.stream((each.bgr, each.stamp) for each in frames)
    ):
        write(frame, result)
