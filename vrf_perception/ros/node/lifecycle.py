"""The lifecycle node: configuring loads the model and creates the outputs, activating starts listening."""

import dataclasses
import functools
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from lifecycle_msgs.srv import ChangeState
from rcl_interfaces.msg import SetParametersResult
from rcl_interfaces.srv import SetParameters, SetParametersAtomically
from rclpy.callback_groups import CallbackGroup, ReentrantCallbackGroup
from rclpy.clock import Clock, ClockType
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from rclpy.parameter import Parameter

from vrf_perception.errors import ConfigError, VrfError
from vrf_perception.geo import ObjectMap, Vehicle
from vrf_perception.live import Recovery, Scheduler
from vrf_perception.pipeline import Pipeline, unique_id_offset
from vrf_perception.ros.autopilots import VehicleReader, open_autopilot
from vrf_perception.ros.messages import make_header
from vrf_perception.ros.node.camera import CameraChannel
from vrf_perception.ros.node.changes import ChangeQueue
from vrf_perception.ros.node.diagnostics import (
    ERROR,
    OK,
    PERIOD,
    WARN,
    WINDOW_SECONDS,
    FirstReports,
    Status,
    status_message,
)
from vrf_perception.ros.node.parameters import changed_values, declare_parameters
from vrf_perception.ros.outputs.objects import ObjectsOutput
from vrf_perception.ros.topics import Topics
from vrf_perception.settings import ROWS, Settings
from vrf_perception.shared_detector import ModelInfo, SharedDetector

CAMERA_POLL_SECONDS = 0.1  # rclpy has no event for a new publisher, and a camera's frames are lost until it is noticed
SENSOR_POLL_SECONDS = 0.5


class DetectorNode(LifecycleNode):
    """Spin it with `DetectorExecutor`, so that an exception in a callback costs only that callback.

    Attributes:
        changes: where requests to change parameters wait their turn.
        settings: the parameters in force. A change replaces the whole table.
    """

    def __init__(self, make_detector: Callable[..., Any] | None = None, **options: Any) -> None:
        self._group = ReentrantCallbackGroup()
        super().__init__("detector", **options)
        self._make_detector = make_detector
        self._topics: list[Topics] = []
        self._cameras: list[CameraChannel] = []
        self._autopilot: VehicleReader | None = None
        self._objects: ObjectsOutput | None = None
        self._detector: SharedDetector | None = None
        self._scheduler: Scheduler | None = None
        self._recovery: Recovery | None = None
        self._announced: ModelInfo | None = None
        self._announcements = 0
        self._announcing = threading.Lock()  # the executor and a change of parameters both announce
        self._reports = FirstReports()
        self._changing = threading.RLock()  # parameters change on a thread of their own
        try:
            self.settings = declare_parameters(self)
        except ConfigError:
            super().destroy_node()
            raise
        self.add_on_set_parameters_callback(self._on_parameters)
        self.changes = ChangeQueue(self)
        for service in self.services:
            if service.srv_type in (SetParameters, SetParametersAtomically):
                self.changes.serve(service)
            if service.srv_type is ChangeState:
                service.callback = functools.partial(_answer_transition, service.callback)
        self._diagnostics = Topics(self).publisher(DiagnosticArray, "/diagnostics")
        steady = Clock(clock_type=ClockType.STEADY_TIME)  # simulated time may stand still
        self.create_timer(CAMERA_POLL_SECONDS, self._follow_cameras, clock=steady)
        self.create_timer(SENSOR_POLL_SECONDS, self._follow_sensors, clock=steady)
        self.create_timer(PERIOD, self._publish_diagnostics, clock=steady)

    @property
    def fault(self) -> str | None:
        """Why the node cannot go on, once that is so. Its process should then exit."""
        if (scheduler := self._scheduler) is None or (recovery := self._recovery) is None:
            return None
        return recovery.fault(self.settings.frame_timeout) or scheduler.fault or None

    @property
    def default_callback_group(self) -> CallbackGroup:
        """Reentrant, or a slow change of parameters would hold up every other callback."""
        return self._group

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        with self._changing:
            try:
                self._configure()
            except Exception as error:  # rclpy would swallow it without a word
                self.get_logger().error(_one_line(error))
                self._release()
                return TransitionCallbackReturn.FAILURE
        return TransitionCallbackReturn.SUCCESS

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        assert self._scheduler is not None
        self._scheduler.resume()
        for camera in self._cameras:
            camera.start(self._scheduler)
        if self._objects is not None:
            self._objects.set_active(True)
        self._follow_cameras()
        return TransitionCallbackReturn.SUCCESS

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._stop()
        return TransitionCallbackReturn.SUCCESS

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._release()
        return TransitionCallbackReturn.SUCCESS

    on_shutdown = on_error = on_cleanup

    def destroy_node(self) -> None:
        self._release()
        self.changes.close()
        super().destroy_node()

    def _configure(self) -> None:
        settings = _for_pipelines(self.settings)
        settings.check_together()
        self._topics = [Topics(self, namespace) for namespace in ("", *(settings.cameras or [""]))]
        own_topics, *camera_topics = self._topics
        if len({topics.resolve(settings.image_topic) for topics in camera_topics}) < len(camera_topics):
            raise ConfigError(f"cameras names one camera twice: {', '.join(settings.cameras)}")
        if settings.geolocation:
            self._autopilot = open_autopilot(own_topics, Vehicle(settings, self.get_namespace()))
        self._detector = SharedDetector(settings, self._make_detector, background=True)
        objects = ObjectMap(id_offset=unique_id_offset())
        if settings.geolocation:
            self._objects = ObjectsOutput(own_topics, objects, settings.objects_file, self._lowest_object_score)
        for index, topics in enumerate(camera_topics):
            pipeline = Pipeline(settings, self._detector, index, unique_id_offset(), objects)
            self._cameras.append(CameraChannel(topics, pipeline, self._autopilot))
        self._recovery = Recovery(self._detector)
        self._scheduler = Scheduler({camera.pipeline: camera for camera in self._cameras}, self._recovery)
        self._follow_sensors()
        self._announce(self._detector)

    def _stop(self) -> None:
        if self._scheduler is not None:
            self._scheduler.pause()
            if self._objects is not None:
                self._objects.set_active(False)
            for camera in self._cameras:
                camera.stop()

    def _release(self) -> None:
        with self._changing:
            self._stop()
            if self._scheduler is not None:
                self._scheduler.close()
                self._scheduler = self._recovery = None
            if self._objects is not None:
                self._objects.close()
                self._objects = None
            for topics in self._topics:
                topics.close()
            if self._detector is not None:
                self._detector.close()
            self._topics, self._cameras, self._autopilot, self._detector, self._announced = [], [], None, None, None

    def _lowest_object_score(self) -> float:
        assert self._detector is not None
        return self.settings.lowest_object_score(self._detector.info.threshold)

    def _announce(self, detector: SharedDetector) -> None:
        with self._announcing:
            if (model := detector.info) != self._announced:
                self._announced = model
                self._announcements += 1
                for camera in self._cameras:
                    camera.publishers.model(self.get_clock().now().nanoseconds, model, self._announcements)

    def _on_parameters(self, changes: list[Parameter]) -> SetParametersResult:
        if not (known := [change for change in changes if change.name in ROWS]):
            return SetParametersResult(successful=True)
        with self._changing:
            try:
                self._change(changed_values(known, self.settings))
            except Exception as error:
                self.get_logger().warning(f"refused a change of parameters: {_one_line(error)}")
                return SetParametersResult(successful=False, reason=_one_line(error))
        return SetParametersResult(successful=True)

    def _change(self, given: dict[str, Any]) -> None:
        settings = dataclasses.replace(self.settings, **given)
        if self._detector is not None:
            for name in given:
                if getattr(settings, name) != getattr(self.settings, name) and not ROWS[name].live:
                    raise ConfigError(f"{name} can change only while the node is unconfigured")
            settings.check_together()
            self._detector.apply(_for_pipelines(settings), [camera.pipeline for camera in self._cameras])
            self._announce(self._detector)
        self.settings = settings

    def _follow_cameras(self) -> None:
        if self._detector is not None and self._scheduler is not None and self._scheduler.active:
            self._announce(self._detector)
            for camera in self._cameras:
                camera.images.follow()

    def _follow_sensors(self) -> None:
        if self._autopilot is not None:
            for subscriber in self._autopilot.subscribers:
                subscriber.follow()

    def _publish_diagnostics(self) -> None:
        name = self.get_fully_qualified_name().lstrip("/")
        device = self._detector.info.device if self._detector else ""
        message = DiagnosticArray(header=make_header(self.get_clock().now().nanoseconds, ""))
        for part, status in self._statuses():
            message.status.append(status_message(f"{name}: {part}", device, status))
            if status.level == ERROR and self._reports.is_new(f"{part} {status.message}"):
                self.get_logger().warning(status.message)
        self._diagnostics.publish(message)

    def _statuses(self) -> Iterator[tuple[str, Status]]:
        if self._detector is None:
            yield "model", Status(WARN, "not configured")
            return
        info = self._detector.info
        values = {"model": info.description, "threshold": info.threshold, "rebuilds": self._detector.rebuilds}
        if self._scheduler is None or not self._scheduler.active:
            yield "model", Status(WARN, "not active", values)
            return
        if time.monotonic() - self._detector.rebuilt_at < WINDOW_SECONDS:
            yield "model", Status(WARN, "active; the detector was rebuilt after a fault", values)
        else:
            yield "model", Status(OK, "active", values)
        for camera in self._cameras:
            yield from camera.statuses()
        if (output := self._objects) is not None:
            counts = {"listed": output.listed, "stored": len(output.objects), "forgotten": output.objects.forgotten}
            yield (
                "objects",
                Status(ERROR if output.problem else OK, output.problem or f"{output.listed} objects", counts),
            )


def _answer_transition(change_state: Callable[[Any, Any], Any], request: Any, response: Any) -> Any:
    """Before Kilted, rclpy raises on a transition that the state does not allow, and the caller waits for ever."""
    try:
        return change_state(request, response)
    except RuntimeError:
        return ChangeState.Response(success=False)


def _for_pipelines(settings: Settings) -> Settings:
    """In the node `verify` works on tracks, so it turns tracking on."""
    return dataclasses.replace(settings, tracking=True) if settings.verify else settings


def _one_line(error: Exception) -> str:
    return " ".join((str(error) if isinstance(error, VrfError) else f"{type(error).__name__}: {error}").split())
