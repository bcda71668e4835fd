"""One camera in the node: its frames go to the scheduler, and each part of a result is published as it is ready."""

import contextlib
import itertools
import math
import time
import traceback
from collections.abc import Iterator
from typing import Any

from vrf_perception.live import LiveThread, Scheduler
from vrf_perception.media.frame import Frame
from vrf_perception.pipeline import Listener, Pipeline, Result
from vrf_perception.ros.autopilots.standard import VehicleReader
from vrf_perception.ros.messages import nanoseconds
from vrf_perception.ros.node.diagnostics import ERROR, OK, WARN, CameraHealth, FirstReports, StageHealth, Status
from vrf_perception.ros.node.frames import open_frames
from vrf_perception.ros.outputs.publishers import Publishers
from vrf_perception.ros.topics import Topics
from vrf_perception.stamps import Step, Timeline


class CameraChannel(Listener):
    """A frame that fails or cannot be placed gets no message, since an empty one would mean that nothing is there.

    Args:
        autopilot: gives the pipeline its rig. None without geolocation.
    """

    def __init__(self, topics: Topics, pipeline: Pipeline, autopilot: VehicleReader | None) -> None:
        self.pipeline, self._topics, self._autopilot = pipeline, topics, autopilot
        self._node = topics.node
        self.health = CameraHealth()
        self.images = open_frames(topics, pipeline.settings, pipeline.camera, self._on_frame, self.health)
        self._stages = {name: StageHealth() for name in ("tracking", "live_tracks", "geolocation", "drawing")}
        if pipeline.settings.tracks_objects:
            self._stages["tracking"].report(Status(OK, "0 tracks"))
        if autopilot:
            pipeline.rig, self._required = autopilot.add_camera(topics, pipeline.camera)
            self._stages["geolocation"].report(Status(WARN, "no frame yet"))
        self.publishers = Publishers(topics, pipeline.settings)
        self._scheduler: Scheduler | None = None
        self._live: LiveThread | None = None
        self._numbers, self._timeline, self._reports = itertools.count(), Timeline(), FirstReports()
        self._resets = self._unplaced_frames = 0

    def start(self, scheduler: Scheduler) -> None:
        self.health.start()
        self._scheduler = scheduler
        self._live = LiveThread(self.pipeline, self.publishers.live, self._on_live_fault)

    def stop(self) -> None:
        """Call it once the scheduler is paused."""
        self.images.close()
        if self._live is not None:
            self._live.stop()
            self._live = None
        self.pipeline.reset()

    def statuses(self) -> Iterator[tuple[str, Status]]:
        timeout = self.pipeline.settings.frame_timeout
        status = self.health.status(timeout, self.images.explain_silence, self.images.explain_loss)
        status.values["input"] = self.images.describe()
        yield self.images.topic, status
        for name, health in self._stages.items():
            if (stage_status := health.status()) is not None:
                yield f"{self.images.topic} {name}", stage_status

    def detected(self, result: Result) -> None:
        self.publishers.detections(result)
        times_ms, latency_ms = result.times_ms, 1000 * (time.monotonic() - result.frame.received)
        stamp_ns, now_ns = nanoseconds(result.frame.label.stamp), self._node.get_clock().now().nanoseconds
        times_ms["publish_ms"] = latency_ms - sum(times_ms.values())
        times_ms["latency_ms"] = latency_ms
        times_ms["age_ms"] = (now_ns - stamp_ns) / 1e6 if stamp_ns and now_ns else math.nan

    def tracked(self, result: Result) -> None:
        if result.tracks is not None:
            self.publishers.tracks(result)
        if self._live is not None:
            self._live.add_result(result)

    def located(self, result: Result) -> None:
        self.publishers.targets(result)

    def finished(self, result: Result) -> None:
        with self.step("drawing"):
            self.publishers.debug_image(result)
            self.images.offer(result.frame.label, result.bgr)
        step, _ = self._timeline.advance(result.stamp)
        self.health.time_jumps += step is Step.RESTART
        if len(result.detections) >= (limit := result.model.max_detections):
            self.health.flag(f"a frame reached the limit of {limit} objects, so its weakest are missing: raise tiles")
        if result.tracks is not None:
            self._report_tracks(result, step)
        if result.targets is not None:
            self._report_targets(result)
        elif result.problem:
            self._report_no_position(result.problem)
        times_ms, stage_ms = result.times_ms, result.stage_ms
        times_ms["extras_ms"] = 1000 * (time.monotonic() - result.frame.received) - times_ms["latency_ms"]
        self.health.count_answer(times_ms | {f"detector_{name}_ms": ms for name, ms in stage_ms.items()})
        stages = {"stage_names": [*stage_ms], "stage_ms": [*stage_ms.values()]}
        self._report_timing(result.frame, detections=len(result.detections), **times_ms, **stages)

    def failed(self, frame: Frame, error: Exception) -> None:
        cause = str(error).strip() or repr(error)
        self.health.count_failure(cause)
        if self._reports.is_new(cause):
            self._node.get_logger().warning(f"dropped a frame of {self.images.topic}: {cause}")
        self._report_timing(frame, failure=cause, age_ms=math.nan)

    def dropped(self) -> None:
        self.health.dropped += 1

    @contextlib.contextmanager
    def step(self, name: str) -> Iterator[None]:
        """An exception in the block is reported, and costs only that step's output."""
        try:
            yield
        except Exception as error:
            self._stages[name].flag(ERROR, repr(error))
            if self._reports.is_new(repr(error)):
                self._node.get_logger().error(f"{name} failed: {traceback.format_exc()}")

    def _on_frame(self, frame: Frame) -> None:
        frame.number, frame.frame_id, frame.arrival = next(self._numbers), frame.label.frame_id, self._topics.now()
        self.health.count_arrival(frame.received)
        if (live := self._live) is not None and self._scheduler is not None:
            live.add_frame(frame, self.publishers.live_is_wanted())
            self._scheduler.submit(self.pipeline, frame)

    def _on_live_fault(self, fault: str) -> None:
        self._stages["live_tracks"].flag(ERROR, fault)

    def _report_tracks(self, result: Result, step: Step) -> None:
        health, tracker = self._stages["tracking"], self.pipeline.tracker
        values = {"published": len(result.boxes), "remembered": len(tracker), "resets": tracker.resets}
        health.report(Status(OK, f"{len(result.boxes)} tracks", values))
        if tracker.resets > self._resets:
            changed = "the scene or the picture's orientation changed"
            cause = "the stamps jumped back" if step is Step.RESTART else changed
            health.flag(WARN, f"all tracks started afresh: {cause}")
        elif step is Step.FROZEN:
            health.flag(WARN, "the camera's stamp does not advance")
        self._resets = tracker.resets

    def _report_no_position(self, problem: str) -> None:
        """A topic that has never been heard explains more than the lack of its readings does."""
        health = self._stages["geolocation"]
        problem = next((each.explain_silence() for each in self._required if not each.heard), problem)
        self._unplaced_frames += 1
        health.report(Status(ERROR, f"no position: {problem}", {"frames_without_position": self._unplaced_frames}))
        health.flag(WARN, f"no position for a recent frame: {problem}")
        if self._reports.is_new(problem):
            self._node.get_logger().warning(f"no position: {problem}")

    def _report_targets(self, result: Result) -> None:
        health, targets, viewpoint, rig = (
            self._stages["geolocation"],
            result.targets,
            result.viewpoint,
            self.pipeline.rig,
        )
        assert targets is not None and viewpoint is not None and rig is not None
        values = {"targets": len(targets), "unplaced": targets.unplaced, "ground_source": targets.ground.source}
        values |= {"ground_height": targets.ground.height, "ground_std": targets.ground.std}
        values |= {"fix": viewpoint.anchor is not None, "frames_without_position": self._unplaced_frames}
        values |= {"stamp_offset": rig.stamp_offset, "stamp_offset_std": rig.delay.std}
        if targets.unplaced:
            cause = "too near the horizon for an attitude this uncertain, or outside the calibrated view"
            health.report(Status(WARN, f"no position for {targets.unplaced} objects: {cause}", values))
        elif viewpoint.anchor is None and self._autopilot and (no_fix := self._autopilot.explain_no_fix()):
            health.report(Status(WARN, f"{len(targets)} targets without latitude and longitude: {no_fix}", values))
        elif (wanted := result.settings.world_frame) and wanted.lstrip("/") != viewpoint.world_frame:
            cause = f"TF does not lead from there to {wanted!r}"
            health.report(Status(WARN, f"{len(targets)} targets in {viewpoint.world_frame!r}: {cause}", values))
        else:
            health.report(Status(OK, f"{len(targets)} targets", values))
        if result.problem:  # of the map of objects
            health.flag(WARN, result.problem)

    def _report_timing(self, frame: Frame, **fields: Any) -> None:
        self.publishers.timing(header=frame.label, dropped=self.health.dropped, **fields)
