"""The thread that takes each camera's newest frame through the detector."""

import logging
import threading
import time

import cv2

from vrf_perception import pipeline
from vrf_perception.errors import DataError
from vrf_perception.ros.node.camera import Arrival, CameraChannel
from vrf_perception.shared_detector import SharedDetector

log = logging.getLogger("vrf_perception")

MAX_FAULTS_IN_A_ROW = 3  # if rebuilding the detector twice has not helped, only a new process may


class Worker:
    """Keeps at most one waiting frame per camera, so that output never trails a camera that is faster than it.

    Attributes:
        fault: why the thread has ended, if it met a fault that it could not mend.
    """

    def __init__(self, detector: SharedDetector) -> None:
        self.fault: str | None = None
        self._detector = detector
        self._changed = threading.Condition()
        self._waiting: dict[CameraChannel, Arrival] = {}
        self._served_at: dict[CameraChannel, float] = {}
        self._stopping = False
        self._faults_in_a_row = 0
        self._thread = threading.Thread(target=self._run, name="detector", daemon=True)
        self._thread.start()

    def submit(self, camera: CameraChannel, arrival: Arrival) -> bool:
        """Returns whether the frame replaced an older one."""
        with self._changed:
            replaced = camera in self._waiting
            self._waiting[camera] = arrival
            self._changed.notify()
        return replaced

    def stop(self) -> None:
        """Returns once nothing more will be published."""
        with self._changed:
            self._stopping = True
            self._changed.notify()
        self._thread.join()
        for camera in self._waiting:
            camera.health.dropped += 1

    def _run(self) -> None:
        try:
            while batch := self._next_batch():
                self._process(batch)
        except Exception as error:
            self.fault = f"the detector cannot go on: {error}"

    def _next_batch(self) -> dict[CameraChannel, Arrival]:
        """On a GPU, all waiting frames run as one batch. On a CPU, cameras are served round-robin."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._stopping)
            if self._stopping:
                return {}
            cameras = list(self._waiting)
            if not self._detector.info.device.startswith("cuda"):
                cameras = [min(cameras, key=lambda camera: self._served_at.get(camera, 0))]
                self._served_at[cameras[0]] = time.monotonic()
            return {camera: self._waiting.pop(camera) for camera in cameras}

    def _process(self, batch: dict[CameraChannel, Arrival]) -> None:
        frames = {}
        for camera, arrival in batch.items():
            try:
                frames[camera] = camera.decode(arrival)
            except (DataError, cv2.error, MemoryError) as error:
                camera.refuse(arrival, str(error).strip() or repr(error))
        if not frames:
            return
        try:
            results = pipeline.detect([camera.pipeline for camera in frames], *zip(*frames.values(), strict=True))
        except Exception as error:
            fault = str(error) or repr(error)
        else:
            self._faults_in_a_row = 0
            for step in (CameraChannel.publish, CameraChannel.finish):
                for camera, result in zip(frames, results, strict=True):
                    step(camera, batch[camera], result)
            return
        # Outside the handler, whose traceback would keep the old detector's tensors alive.
        for camera in frames:
            camera.refuse(batch[camera], fault)
        self._faults_in_a_row += 1
        if self._faults_in_a_row >= MAX_FAULTS_IN_A_ROW:
            raise RuntimeError(f"{MAX_FAULTS_IN_A_ROW} faults in a row, the last being: {fault}")
        log.warning("rebuilding the detector")
        self._detector.rebuild()
