"""One camera: its newest frame, its outputs, its stages and its health."""

import math
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from vision_msgs.msg import Detection2DArray, LabelInfo, VisionClass, VisionInfo

from vrf_msgs.msg import FrameTiming
from vrf_perception.detections import Detections
from vrf_perception.media.rotation import rotate, unrotate
from vrf_perception.messages.writing import serialize_detections
from vrf_perception.ros import targets
from vrf_perception.ros.debug_image import DebugImage
from vrf_perception.ros.engine import ModelInfo
from vrf_perception.ros.health import WINDOW_SECONDS, FirstReports, Health
from vrf_perception.ros.intake import Intake
from vrf_perception.ros.messages import LATCHED_QOS, decode_image, make_header, nanoseconds
from vrf_perception.ros.stage import ERROR, Frame, Ports, Stage, Status


@dataclass
class Job:
    """A frame on its way through the node."""

    camera: "Camera"
    message: Any
    arrived: float = field(default_factory=time.monotonic)
    times_ms: dict[str, float] = field(default_factory=dict)
    rotation: int = 0
    bgr: np.ndarray = field(init=False)

    def lap(self, name: str) -> None:
        """Books the time since the arrival that no earlier lap has."""
        self.times_ms[name] = (time.monotonic() - self.arrived) * 1000 - sum(self.times_ms.values())


class Camera:
    """`start`, `stop`, `announce` and `statuses` serve the node; `decode`, `answer` and `refuse` the worker."""

    def __init__(self, ports: Ports, submit: Callable[[Job], bool]) -> None:
        self.ports, self._submit = ports, submit
        self.health = Health()
        self.intake = Intake(ports.node, ports.image_topic, self._on_frame, self.health.count_lost)
        self._detections = ports.publisher(Detection2DArray, "detections")
        self._timing = ports.publisher(FrameTiming, "timing")
        self.stages: list[Stage] = [*targets.create_stages(ports), DebugImage(ports)]
        self._vision_info = ports.publisher(VisionInfo, "vision_info", LATCHED_QOS)
        self._label_info = ports.publisher(LabelInfo, "label_info", LATCHED_QOS)
        self._reports = FirstReports()
        self._stage_faults: dict[str, tuple[float, str]] = {}
        self._previous: tuple[float, tuple[str, ...]] | None = None  # the stamp and classes that the stages last saw
        self._paused = self._was_zero = False

    def start(self) -> None:
        self.health.start()
        self.intake.follow()

    def stop(self) -> None:
        self.intake.close()
        self._paused = True

    def announce(self, info: ModelInfo, version: int) -> None:
        header = make_header(self.ports.node.get_clock().now().nanoseconds, "")
        classes = [VisionClass(class_id=i, class_name=name) for i, name in enumerate(info.class_names)]
        self._label_info.publish(LabelInfo(header=header, class_map=classes, threshold=float(info.threshold)))
        self._vision_info.publish(
            VisionInfo(header=header, method=info.description, database_location=info.weights, database_version=version)
        )

    def statuses(self) -> Iterator[tuple[str, Status]]:
        topic = self.ports.image_topic
        status = self.health.status(self.ports.values["frame_timeout"], self.intake.explain_silence)
        status.values["input"] = self.intake.offer
        yield topic, status
        for stage in self.stages:
            failed_at, fault = self._stage_faults.get(stage.name, (-math.inf, ""))
            report = Status(ERROR, fault) if time.monotonic() - failed_at < WINDOW_SECONDS else stage.status()
            if report is not None:
                yield f"{topic} {stage.name}", report

    def decode(self, job: Job) -> np.ndarray:
        """The upright picture."""
        job.lap("wait_ms")
        rotations = self.ports.values["rotation"]
        job.rotation = rotations[self.ports.index % len(rotations)]
        job.bgr = decode_image(job.message)
        upright = rotate(job.bgr, job.rotation)
        job.lap("decode_ms")
        return upright

    def answer(self, job: Job, found: Detections, info: ModelInfo) -> Frame:
        """Publishes the frame's detections."""
        job.lap("detect_ms")
        header, values = job.message.header, self.ports.values
        candidates = unrotate(found, job.rotation, job.bgr.shape[1], job.bgr.shape[0])
        published = candidates[candidates.confidence >= info.threshold]
        names = info.class_names
        labels = names if values["class_id_format"] == "name" else tuple(map(str, range(len(names))))
        self._detections.publish(serialize_detections(header, published, labels, values["hypothesis_threshold"]))
        job.lap("publish_ms")

        stamp_ns, now_ns = nanoseconds(header.stamp), self.ports.node.get_clock().now().nanoseconds
        latency_ms = sum(job.times_ms.values())
        job.times_ms["latency_ms"] = latency_ms
        job.times_ms["age_ms"] = (now_ns - stamp_ns) / 1e6 if stamp_ns and now_ns else math.nan
        return Frame(header, self._stamp(job, now_ns), job.bgr, published, candidates, info.threshold, names, labels)

    def finish(self, job: Job, frame: Frame, stage_ms: dict[str, float]) -> None:
        """Runs the stages, and reports the frame's times."""
        started = time.monotonic()
        jumped = self._previous is not None and frame.stamp < self._previous[0]
        reset = self._previous is not None and (jumped or self._paused or frame.class_names != self._previous[1])
        self.health.time_jumps += jumped
        self._previous, self._paused = (frame.stamp, frame.class_names), False
        for stage in self.stages:
            try:
                if reset:
                    stage.reset()
                stage.process(frame)
            except Exception as error:
                self._stage_faults[stage.name] = time.monotonic(), repr(error)
                if self._reports.is_new(repr(error)):
                    self.ports.node.get_logger().error(f"{stage.name} failed: {traceback.format_exc()}")
        job.times_ms["extras_ms"] = (time.monotonic() - started) * 1000
        self.health.count_answer(job.times_ms | {f"detector_{name}_ms": ms for name, ms in stage_ms.items()})
        self._report(job, detections=len(frame.detections), stage_names=[*stage_ms], stage_ms=[*stage_ms.values()])

    def refuse(self, job: Job, cause: str) -> None:
        """Gives the frame no detections at all, since an empty array would read as nothing being there."""
        self.health.count_failure(cause)
        if self._reports.is_new(cause):
            self.ports.node.get_logger().warning(f"dropped a frame of {self.ports.image_topic}: {cause}")
        job.times_ms["age_ms"] = math.nan
        self._report(job, failure=cause)

    def _on_frame(self, message: Any) -> None:
        job = Job(self, message)
        self.health.count_arrival(job.arrived)
        self.health.dropped += self._submit(job)

    def _stamp(self, job: Job, now_ns: int) -> float:
        """A single zero is where a bag or a simulation starts. Zeros that repeat are a camera that sets no stamps."""
        stamp_ns = nanoseconds(job.message.header.stamp)
        unstamped, self._was_zero = self._was_zero and not stamp_ns, not stamp_ns
        if not unstamped:
            return stamp_ns / 1e9
        return now_ns / 1e9 if now_ns else job.arrived

    def _report(self, job: Job, **fields: Any) -> None:
        if self._timing.get_subscription_count():
            timing = FrameTiming(header=job.message.header, dropped=self.health.dropped, **job.times_ms, **fields)
            self._timing.publish(timing)
