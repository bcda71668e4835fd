"""The lifecycle node: configuring loads the model and creates the outputs, activating starts listening."""

import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from lifecycle_msgs.srv import ChangeState
from rcl_interfaces.msg import SetParametersResult
from rclpy.callback_groups import CallbackGroup, ReentrantCallbackGroup
from rclpy.clock import Clock, ClockType
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from rclpy.parameter import Parameter

import vrf_perception
from vrf_perception.errors import ConfigError, VrfError
from vrf_perception.ros import parameters
from vrf_perception.ros.camera import Camera, Job
from vrf_perception.ros.engine import Engine, ModelInfo
from vrf_perception.ros.health import FirstReports, status_message
from vrf_perception.ros.messages import OUTPUT_QOS, make_header
from vrf_perception.ros.stage import ERROR, OK, WARN, Ports, Status
from vrf_perception.ros.worker import Worker

FOLLOW_PERIOD = 0.1
DIAGNOSTICS_PERIOD = 1.0


class DetectorNode(LifecycleNode):
    """Spin it with `DetectorExecutor`, so that frames are answered during a change of model.

    Attributes:
        values: the parameters in force.
        fault: why the node cannot go on, once that is so. Its process should then exit.
    """

    def __init__(self, make_detector: Callable[..., Any] | None = None, **options: Any) -> None:
        self._group = ReentrantCallbackGroup()
        super().__init__("detector", **options)
        self.fault: str | None = None
        self._make_detector = make_detector
        self._ports: list[Ports] = []
        self._cameras: list[Camera] = []
        self._engine: Engine | None = None
        self._worker: Worker | None = None
        self._announced: ModelInfo | None = None
        self._announcements = 0
        self._reports = FirstReports()
        self._changing = threading.RLock()  # parameters change on a thread of their own
        try:
            self.values = parameters.declare_parameters(self)
        except ConfigError:
            super().destroy_node()
            raise
        self.add_on_set_parameters_callback(self._on_parameters)
        for service in self.services:
            if service.srv_type is ChangeState:
                service.callback = functools.partial(_answer_transition, service.callback)
        self._diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", OUTPUT_QOS)
        steady = Clock(clock_type=ClockType.STEADY_TIME)  # simulated time may stand still
        self.create_timer(FOLLOW_PERIOD, self._follow_cameras, clock=steady)
        self.create_timer(DIAGNOSTICS_PERIOD, self._publish_diagnostics, clock=steady)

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
        assert self._engine is not None
        self._worker = Worker(self._engine, self._give_up)
        for camera in self._cameras:
            camera.start()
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
        super().destroy_node()

    def _configure(self) -> None:
        parameters.check_together(self.values)
        for index, namespace in enumerate(self.values["cameras"] or [""]):
            self._ports.append(Ports(self, self.values, namespace, index))
        if len({ports.image_topic for ports in self._ports}) < len(self._ports):
            raise ConfigError(f"cameras names one camera twice: {', '.join(self.values['cameras'])}")
        self._cameras = [Camera(ports, self._submit) for ports in self._ports]
        score_floor = min(stage.score_floor for camera in self._cameras for stage in camera.stages)
        self._engine = Engine(self._make_detector or vrf_perception.Detector, self.values, score_floor)
        self._announce(self._engine)

    def _stop(self) -> None:
        if self._worker is not None:
            self._worker.stop()
            self._worker = None
            for camera in self._cameras:
                camera.stop()

    def _release(self) -> None:
        with self._changing:
            self._stop()
            for ports in self._ports:
                ports.close()
            self._ports, self._cameras, self._announced = [], [], None
            if self._engine is not None:
                self._engine.close()
                self._engine = None

    def _submit(self, job: Job) -> bool:
        return self._worker is None or self._worker.submit(job)

    def _give_up(self, fault: str) -> None:
        self.fault = fault

    def _announce(self, engine: Engine) -> None:
        if engine.info != self._announced:
            self._announced = engine.info
            self._announcements += 1
            for camera in self._cameras:
                camera.announce(engine.info, self._announcements)

    def _on_parameters(self, changes: list[Parameter]) -> SetParametersResult:
        with self._changing:
            try:
                self._change({c.name: c.value for c in changes if c.name in parameters.BY_NAME})
            except Exception as error:
                self.get_logger().warning(f"refused a change of parameters: {_one_line(error)}")
                return SetParametersResult(successful=False, reason=_one_line(error))
        return SetParametersResult(successful=True)

    def _change(self, given: dict[str, Any]) -> None:
        values = self.values | {name: parameters.BY_NAME[name].parse(value) for name, value in given.items()}
        if self._engine is not None:
            for name in given:
                if values[name] != self.values[name] and not parameters.BY_NAME[name].live:
                    raise ConfigError(f"{name} can change only while the node is unconfigured")
            parameters.check_together(values)
            self._engine.apply(values)
            self._announce(self._engine)
        self.values.update(values)

    def _follow_cameras(self) -> None:
        if self._engine is not None and self._worker is not None:
            self._announce(self._engine)
            for camera in self._cameras:
                camera.intake.follow()

    def _publish_diagnostics(self) -> None:
        name = self.get_fully_qualified_name().lstrip("/")
        device = self._engine.info.device if self._engine else ""
        message = DiagnosticArray(header=make_header(self.get_clock().now().nanoseconds, ""))
        for part, status in self._statuses():
            message.status.append(status_message(f"{name}: {part}", device, status))
            if status.level == ERROR and self._reports.is_new(f"{part} {status.message}"):
                self.get_logger().warning(status.message)
        self._diagnostics.publish(message)

    def _statuses(self) -> Iterator[tuple[str, Status]]:
        if self._engine is None:
            yield "model", Status(WARN, "not configured")
            return
        info = self._engine.info
        values = {"model": info.description, "threshold": info.threshold, "rebuilds": self._engine.rebuilds}
        if self._worker is None:
            yield "model", Status(WARN, "not active", values)
            return
        yield "model", Status(OK, "active", values)
        for camera in self._cameras:
            yield from camera.statuses()


def _answer_transition(change_state: Callable[[Any, Any], Any], request: Any, response: Any) -> Any:
    """Before Kilted, rclpy raises on a transition that the state does not allow, and the caller waits for ever."""
    try:
        return change_state(request, response)
    except RuntimeError:
        return ChangeState.Response(success=False)


def _one_line(error: Exception) -> str:
    return " ".join((str(error) if isinstance(error, VrfError) else f"{type(error).__name__}: {error}").split())
