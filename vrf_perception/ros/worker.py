"""The thread that runs the detector on each camera's newest frame."""

import itertools
import logging
import threading
from collections.abc import Callable

import cv2

from vrf_perception.errors import DataError
from vrf_perception.ros.camera import Camera, Job
from vrf_perception.ros.engine import Engine

log = logging.getLogger("vrf_perception")

MAX_FAULTS_IN_A_ROW = 3


class Worker:
    """Keeps one waiting frame a camera. `give_up` is called, from its thread, with a fault that it cannot mend."""

    def __init__(self, engine: Engine, give_up: Callable[[str], None]) -> None:
        self._engine, self._give_up = engine, give_up
        self._changed = threading.Condition()
        self._waiting: dict[Camera, Job] = {}
        self._last_turn: dict[Camera, int] = {}
        self._turns = itertools.count()
        self._stopping = False
        self._faults_in_a_row = 0
        self._thread = threading.Thread(target=self._run, name="detector", daemon=True)
        self._thread.start()

    def submit(self, job: Job) -> bool:
        """Returns whether the frame replaced an older one."""
        with self._changed:
            replaced = job.camera in self._waiting
            self._waiting[job.camera] = job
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
            while jobs := self._next_jobs():
                self._process(jobs)
        except Exception as error:
            self._give_up(f"the detector cannot go on: {error}")

    def _next_jobs(self) -> list[Job]:
        """On a GPU every waiting frame, as a batch. On a CPU that of the camera which was served longest ago."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._stopping)
            if self._stopping:
                return []
            cameras = list(self._waiting)
            if not self._engine.info.device.startswith("cuda"):
                cameras = [min(cameras, key=lambda camera: self._last_turn.get(camera, -1))]
                self._last_turn[cameras[0]] = next(self._turns)
            return [self._waiting.pop(camera) for camera in cameras]

    def _process(self, jobs: list[Job]) -> None:
        decoded, pictures = [], []
        for job in jobs:
            try:
                pictures.append(job.camera.decode(job))
                decoded.append(job)
            except (DataError, cv2.error, MemoryError) as error:
                job.camera.refuse(job, str(error).strip() or repr(error))
        if not decoded:
            return
        try:
            results, info, stage_ms = self._engine.detect(pictures)
        except Exception as error:
            fault = str(error) or repr(error)
        else:
            self._faults_in_a_row = 0
            frames = [job.camera.answer(job, found, info) for job, found in zip(decoded, results, strict=True)]
            for job, frame in zip(decoded, frames, strict=True):
                job.camera.finish(job, frame, stage_ms)
            return
        self._recover(decoded, fault)  # outside the handler, whose traceback would keep the old tensors alive

    def _recover(self, jobs: list[Job], fault: str) -> None:
        for job in jobs:
            job.camera.refuse(job, fault)
        self._faults_in_a_row += 1
        if self._faults_in_a_row >= MAX_FAULTS_IN_A_ROW:
            raise RuntimeError(f"{MAX_FAULTS_IN_A_ROW} faults in a row, the last being: {fault}")
        log.warning("rebuilding the detector")
        self._engine.rebuild()
