"""A detector's results on files, as JSON lines and annotated copies."""

import contextlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

from tqdm import tqdm

from vrf_perception.detections import Detections
from vrf_perception.errors import ConfigError
from vrf_perception.files import replacing, require_new
from vrf_perception.inference.detector import Detector
from vrf_perception.media.drawing import draw_detections
from vrf_perception.media.images import IMAGE_SUFFIXES, write_image
from vrf_perception.media.sources import FrameSource, SourceFrame, with_results
from vrf_perception.media.video import VideoWriter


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


def json_line(frame: SourceFrame, found: Detections, class_names: Sequence[str]) -> str:
    boxes, scores = found.xyxy.astype(float).round(2).tolist(), found.confidence.astype(float).round(4).tolist()
    objects = [
        {"class": class_names[index], "class_id": index, "score": score, "xyxy": box}
        for index, score, box in zip(found.class_id.tolist(), scores, boxes, strict=True)
    ]
    height, width = frame.bgr.shape[:2]
    where = {"file": frame.name, "frame": frame.index, "stamp": round(frame.stamp, 6)}
    return json.dumps(where | {"width": width, "height": height, "detections": objects})


def annotate(detector: Detector, source: FrameSource, lines: TextIO, outputs: Sequence[Path] = ()) -> None:
    """Writes one line a frame, and the annotated copies at `outputs`, which come from `output_paths`.

    The copies appear together at the end. A run that fails or is stopped leaves none, so it can be repeated.
    """
    results = with_results(source, lambda frames: detector.stream(frame.bgr for frame in frames))
    with contextlib.ExitStack() as stack:
        as_video = outputs and outputs[0].suffix.lower() == ".mp4"
        video = stack.enter_context(VideoWriter(outputs[0], source.fps)) if as_video else None
        # A bar would be torn apart by lines that go to the same terminal.
        for frame, found in tqdm(results, total=source.count, unit="frame", disable=lines.isatty() or None):
            print(json_line(frame, found, detector.class_names), file=lines, flush=True)
            if video:
                video.write(draw_detections(frame.bgr, found, detector.class_names), frame.stamp)
            elif outputs:
                draft = stack.enter_context(replacing(outputs[frame.index]))
                write_image(draft, draw_detections(frame.bgr, found, detector.class_names), source.images[frame.index])
