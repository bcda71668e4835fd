"""The demo from start to finish."""

import itertools
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm
from vision_msgs.msg import VisionInfo

from vrf_perception.errors import ConfigError, DataError
from vrf_perception.files import require_new
from vrf_perception.media.drawing import draw_boxes, draw_detections, draw_outlines
from vrf_perception.media.sources import FrameSource
from vrf_perception.media.video import VideoWriter
from vrf_perception.ros.client import CameraClient, running_node
from vrf_perception.ros.tools.demo_player import FlightPlayer, FramePlayer, flight_parameters
from vrf_perception.simulation import Flight
from vrf_perception.simulation.picture import FlightPicture
from vrf_perception.simulation.scoring import FlightScore, cars_found, spread

FOLDER = Path("demo")
CAPTION = "in real time: live_tracks in colour, the newest detections in grey"
GREY = (210, 210, 210)

Report = list[tuple[str, str]]
logger = logging.getLogger("vrf_perception")


def run_demo(
    frames: Flight | FrameSource, parameters: Mapping[str, Any], output: Path | None, limit: int | None
) -> str:
    """Writes the video, and returns the figures as text."""
    name, needs = ("flight", flight_parameters(frames)) if isinstance(frames, Flight) else (frames.path.stem, {})
    output = _free_path(output, name or "frames")
    logger.info("starting the node")
    with (
        running_node({**parameters, "tracking": True, **needs}) as client,
        VideoWriter(output, frames.fps) as video,
    ):
        client.connect()
        detector = client.peer.latched(VisionInfo, "vision_info").method
        if isinstance(frames, Flight):
            report = _fly(client, frames, video.write)
        else:
            report = _play(client, frames, video, limit)
    return "\n".join(f"{label:20}{text}" for label, text in [("detector", detector), *report, ("video", str(output))])


def _free_path(output: Path | None, name: str) -> Path:
    """No file is ever replaced."""
    if output is None:
        names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
        return next(path for each in names if not (path := FOLDER / f"{each}.mp4").exists())
    if output.suffix.lower() != ".mp4":
        raise ConfigError(f"the video's name must end in .mp4, not {output}")
    require_new(output)
    return output


def _fly(client: CameraClient, flight: Flight, write: Callable[[np.ndarray], None]) -> Report:
    """A pass in real time gives the camera's view, and one in lockstep gives the map and the other figures."""
    player, picture, latencies = FlightPlayer(client, flight), FlightPicture(flight), []
    logger.info("flying in real time, and then frame by frame")
    views = player.play_in_real_time()
    score, live_cars, newest_cars = FlightScore(), 0, 0
    lockstep = tqdm(player, total=len(flight), unit="frame", disable=None)
    for view, (frame, result, targets) in zip(views, lockstep, strict=True):
        score.add(frame, result.detections, result.tracks, targets)
        latencies.append(result.latency_ms)
        live_cars += cars_found(frame, view.live) if view.live is not None and view.in_time else 0
        newest_cars += cars_found(frame, view.newest)
        if view.live is None:
            write(picture.draw(frame, result.tracks, targets, client.class_names))
        else:
            draw_boxes(frame.bgr, view.newest.xyxy, GREY)
            write(picture.draw(frame, view.live, targets, client.class_names, CAPTION))
    scene = f"{len(flight)} rendered frames from {flight.altitude:g} m, the camera {flight.tilt:g}° from straight down"
    live, newest = (f"{cars / max(score.cars, 1):.1%}" for cars in (live_cars, newest_cars))
    real_time = f"at {flight.fps:g} frames/s, live_tracks is on {live} of the cars, the newest detections on {newest}"
    return [("flight", scene), *score.lines(), _latency(latencies), ("in real time", real_time)]


def _play(client: CameraClient, source: FrameSource, video: VideoWriter, limit: int | None) -> Report:
    player, latencies, boxes = FramePlayer(client), [], 0
    identities: set[int] = set()
    total = min(filter(None, (source.count, limit)), default=None)
    for frame in tqdm(itertools.islice(source, limit), total=total, unit="frame", disable=None):
        result = player.play(frame.bgr, frame.stamp)
        found, tracks = result.detections, result.tracks
        latencies.append(result.latency_ms)
        boxes += len(found)
        identities.update([] if tracks.track_id is None else tracks.track_id.tolist())
        canvas = frame.bgr.copy()
        draw_outlines(canvas, found)  # also those that are not tracks yet
        video.write(draw_detections(canvas, tracks, client.class_names), frame.stamp)
    if not latencies:
        raise DataError(f"{source.path} has no readable frame")
    return [
        ("source", f"{len(latencies)} frames of {source.path}, without ground truth and so without recall"),
        ("detections", f"{boxes / len(latencies):.1f} a frame"),
        ("tracks", str(len(identities))),
        _latency(latencies[1:] or latencies),  # the first frame may wait for an engine to be built
    ]


def _latency(latencies: list[float]) -> tuple[str, str]:
    return "latency", f"{spread(latencies, 'ms', 1)}, from publishing a frame to receiving its detections"
