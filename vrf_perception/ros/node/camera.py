"""One camera in the node: a frame arrives, goes through the pipeline, and each result is published as it is ready."""

import contextlib
import itertools
import math
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from std_msgs.msg import Header

from vrf_perception.geo import CameraRig, CannotLocate
from vrf_perception.messages.telemetry import seconds
from vrf_perception.pipeline import Pipeline, Result
from vrf_perception.ros.autopilots.standard import VehicleReader
from vrf_perception.ros.messages import nanoseconds
from vrf_perception.ros.node.arrival import Arrival
from vrf_perception.ros.node.diagnostics import ERROR, OK, WARN, CameraHealth, FirstReports, StageHealth, Status
from vrf_perception.ros.node.frames import open_frames
from vrf_perception.ros.node.live import LiveOutput
from vrf_perception.ros.outputs.publishers import Publishers
from vrf_perception.ros.topics import Topics
from vrf_perception.stamps import MissingStamps, Step, Timeline

Submit = Callable[["CameraChannel", Arrival], bool]


class CameraChannel:
    """Hands each arrival to `live` and `submit`. The worker then calls `decode`, `publish` and `finish`, or `refuse`.

    Args:
        submit: returns whether the frame replaced an older one that was still waiting.
        autopilot: None without geolocation.
    """

    def __init__(self, topics: Topics, pipeline: Pipeline, autopilot: VehicleReader | None, submit: Submit) -> None:
        self.pipeline, self._topics, self._autopilot, self._submit = pipeline, topics, autopilot, submit
        self._node = topics.node
        self.health = CameraHealth()
        self.images = open_frames(topics, pipeline.settings, pipeline.camera, self._on_frame, self.health)
        self._rig: CameraRig | None = None
        if autopilot:
            self._rig, self._required = autopilot.add_camera(topics, pipeline.camera)
        self.publishers = Publishers(topics, pipeline.settings)
        self._stages = {name: StageHealth() for name in ("tracking", "live_tracks", "geolocation", "drawing")}
        self.live = LiveOutput(pipeline, self.publishers, self._picture, lambda: self._stage("live_tracks"))
        self._numbers, self._decoding = itertools.count(), threading.Lock()
        if pipeline.settings.tracks_objects:
            self._stages["tracking"].report(Status(OK, "0 tracks"))
        if autopilot:
            self._stages["geolocation"].report(Status(WARN, "no frame yet"))
        self._reports = FirstReports()
        self._missing_stamps, self._timeline, self._step = MissingStamps(), Timeline(), Step.NEXT
        self._unplaced_frames = 0

    def _on_frame(self, message: Any) -> None:
        arrival = Arrival(message, next(self._numbers), self._topics.now())
        self.health.count_arrival(arrival.at)
        self.live.add_frame(arrival)
        self.health.dropped += self._submit(self, arrival)

    def decode(self, arrival: Arrival) -> tuple[np.ndarray, float]:
        """The picture, and its stamp in seconds."""
        arrival.lap("wait_ms")
        bgr = self._picture(arrival)
        stamp = self._missing_stamps.fill(seconds(arrival.message), arrival.node_time or arrival.at)
        self._step = self._timeline.advance(stamp)[0]
        self.health.time_jumps += self._step is Step.RESTART
        arrival.lap("decode_ms")
        return bgr, stamp

    def publish(self, arrival: Arrival, result: Result) -> None:
        """Publishes the detections, which do not wait for tracking or for any other camera."""
        arrival.lap("detect_ms")
        self.publishers.detections(arrival.message.header, result, self.pipeline.settings)
        arrival.lap("publish_ms")
        if len(result.detections) >= (limit := result.model.max_detections):
            self.health.flag(f"a frame reached the limit of {limit} objects, so its weakest are missing: raise tiles")
        stamp_ns, now_ns = nanoseconds(arrival.message.header.stamp), self._node.get_clock().now().nanoseconds
        arrival.times_ms["latency_ms"] = sum(arrival.times_ms.values())
        arrival.times_ms["age_ms"] = (now_ns - stamp_ns) / 1e6 if stamp_ns and now_ns else math.nan

    def finish(self, arrival: Arrival, result: Result) -> None:
        """Tracks, locates and draws, and then reports the frame's times."""
        started, header = time.monotonic(), arrival.message.header
        if self.pipeline.settings.tracks_objects:
            with self._stage("tracking") as health:
                result = self._track(header, result, health)
        if result.tracks is not None or not self.pipeline.settings.tracks_objects:
            self.live.add_answer(arrival, result)
        if self._rig is not None and result.tracks is not None:
            with self._stage("geolocation") as health:
                self._locate(arrival, result, self._rig, health)
        with self._stage("drawing"):
            self.publishers.debug_image(header, result)
            self.images.offer(header, result.bgr)
        arrival.times_ms["extras_ms"] = (time.monotonic() - started) * 1000
        stage_ms = result.stage_ms
        self.health.count_answer(arrival.times_ms | {f"detector_{name}_ms": ms for name, ms in stage_ms.items()})
        self._report(arrival, detections=len(result.detections), stage_names=[*stage_ms], stage_ms=[*stage_ms.values()])

    def refuse(self, arrival: Arrival, cause: str) -> None:
        """Publishes no detections at all for the frame, since an empty array would mean that nothing is there."""
        self.health.count_failure(cause)
        if self._reports.is_new(cause):
            self._node.get_logger().warning(f"dropped a frame of {self.images.topic}: {cause}")
        arrival.times_ms["age_ms"] = math.nan
        self._report(arrival, failure=cause)

    def statuses(self) -> Iterator[tuple[str, Status]]:
        timeout = self.pipeline.settings.frame_timeout
        status = self.health.status(timeout, self.images.explain_silence, self.images.explain_loss)
        status.values["input"] = self.images.describe()
        yield self.images.topic, status
        for name, health in self._stages.items():
            if (stage_status := health.status()) is not None:
                yield f"{self.images.topic} {name}", stage_status

    def _picture(self, arrival: Arrival) -> np.ndarray:
        """Decodes a frame once, for whichever of the worker and the thread of `live_tracks` asks first."""
        if arrival.bgr is None:
            with self._decoding:
                if arrival.bgr is None:
                    arrival.bgr = self.images.decode(arrival.message)
        return arrival.bgr

    def _track(self, header: Header, result: Result, health: StageHealth) -> Result:
        resets = self.pipeline.tracker.resets
        result = self.pipeline.track(result)
        self.publishers.tracks(header, result, self.pipeline.settings)
        values = {"published": len(result.tracks or ()), "remembered": len(self.pipeline.tracker)}
        health.report(Status(OK, f"{values['published']} tracks", values | {"resets": self.pipeline.tracker.resets}))
        if self.pipeline.tracker.resets > resets:
            changed = "the scene or the picture's orientation changed"
            cause = "the stamps jumped back" if self._step is Step.RESTART else changed
            health.flag(WARN, f"all tracks started afresh: {cause}")
        elif self._step is Step.FROZEN:
            health.flag(WARN, "the camera's stamp does not advance")
        return result

    def _locate(self, arrival: Arrival, result: Result, rig: CameraRig, health: StageHealth) -> None:
        """A frame that cannot be placed gets no message, since an empty one would mean that nothing is there."""
        header = arrival.message.header
        try:
            if silent := next((subscriber for subscriber in self._required if not subscriber.heard), None):
                raise CannotLocate(silent.explain_silence())
            viewpoint = rig.viewpoint(seconds(arrival.message), header.frame_id, arrival.node_time, result.bgr)
            result = self.pipeline.locate(result, viewpoint)
        except CannotLocate as problem:
            self._unplaced_frames += 1
            health.report(Status(ERROR, f"no position: {problem}", {"frames_without_position": self._unplaced_frames}))
            health.flag(WARN, f"no position for a recent frame: {problem}")
            if self._reports.is_new(str(problem)):
                self._node.get_logger().warning(f"no position: {problem}")
            return
        targets = result.targets
        assert targets is not None
        world = Header(stamp=header.stamp, frame_id=viewpoint.world_frame)
        self.publishers.targets(world, result, self.pipeline.settings)
        values = {"targets": len(targets), "unplaced": targets.unplaced, "ground_source": targets.ground.source}
        values |= {"ground_height": targets.ground.height, "ground_std": targets.ground.std}
        values |= {"fix": viewpoint.anchor is not None, "frames_without_position": self._unplaced_frames}
        values |= {"stamp_offset": rig.stamp_offset, "stamp_offset_std": rig.delay.std}
        if targets.unplaced:
            cause = "too near the horizon for an attitude this uncertain, or outside the calibrated view"
            health.report(Status(WARN, f"no position for {targets.unplaced} objects: {cause}", values))
        elif viewpoint.anchor is None and self._autopilot and (no_fix := self._autopilot.explain_no_fix()):
            health.report(Status(WARN, f"{len(targets)} targets without latitude and longitude: {no_fix}", values))
        elif (wanted := self.pipeline.settings.world_frame) and wanted.lstrip("/") != viewpoint.world_frame:
            cause = f"TF does not lead from there to {wanted!r}"
            health.report(Status(WARN, f"{len(targets)} targets in {viewpoint.world_frame!r}: {cause}", values))
        else:
            health.report(Status(OK, f"{len(targets)} targets", values))
        try:
            self.pipeline.merge(result, viewpoint)
        except CannotLocate as problem:
            health.flag(WARN, str(problem))

    @contextlib.contextmanager
    def _stage(self, name: str) -> Iterator[StageHealth]:
        """An exception in the block is reported, and costs only that stage's output."""
        try:
            yield self._stages[name]
        except Exception as error:
            self._stages[name].flag(ERROR, repr(error))
            if self._reports.is_new(repr(error)):
                self._node.get_logger().error(f"{name} failed: {traceback.format_exc()}")

    def _report(self, arrival: Arrival, **fields: Any) -> None:
        self.publishers.timing(header=arrival.message.header, dropped=self.health.dropped, **arrival.times_ms, **fields)
