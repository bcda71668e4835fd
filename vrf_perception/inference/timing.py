"""Finds which of several ways to run a network is the fastest on this GPU, by timing them on it."""

import functools
import logging
import time
from collections.abc import Callable, Mapping

import numpy as np
import torch

from vrf_perception.errors import first_line, is_out_of_memory
from vrf_perception.inference.backends import Backend, Request
from vrf_perception.inference.build import Build
from vrf_perception.inference.device_thread import on_device
from vrf_perception.inference.devices import hardware_name
from vrf_perception.inference.layout import FrameLayout
from vrf_perception.inference.ranking import BackendChoice, Factory
from vrf_perception.inference.startup_check import probe_frame

log = logging.getLogger(__name__)

ROUNDS = 20  # frames that each rival runs


def fastest(
    choice: BackendChoice, make: Callable[[BackendChoice], Backend], factory: Factory, request: Request, build: Build
) -> tuple[BackendChoice, Backend]:
    """The fastest of the choice's rivals, and its back end. The winner is cached, so a later start makes no other."""
    rivals = choice.rivals
    if len(rivals) == 1:
        return choice, make(choice)
    made: dict[BackendChoice, Backend] = {}

    def race() -> bytes:
        for rival in rivals:
            try:
                made[rival] = make(rival)
            except Exception as error:
                # A lack of memory may pass, so it must not decide a race whose result is kept.
                if is_out_of_memory(error) or (rival == rivals[-1] and not made):
                    raise
                log.warning("%s cannot be used: %s", rival.with_form, first_line(error))
        seconds = _best_times(made, factory.device, request, build)
        log.info("timed %s", ", ".join(f"{rival.with_form}: {1000 * best:.2f} ms" for rival, best in seconds.items()))
        return bytes([rivals.index(min(seconds, key=seconds.__getitem__))])

    key = repr((factory.fingerprint, hardware_name(factory.device), request.shape, rivals))
    winner = rivals[build.cached("fastest", key, race, tunes_an_engine=choice.backend == "tensorrt")[0]]
    if winner.precision != choice.precision:
        log.warning("%s is used, since %s did not beat it on this GPU", winner, choice)
    return winner, made[winner] if winner in made else make(winner)


def _best_times(
    backends: Mapping[BackendChoice, Backend], device: torch.device, request: Request, build: Build
) -> dict[BackendChoice, float]:
    """Each one's shortest time. They take turns, so that a change of the GPU's clock or load favours none."""
    times: dict[BackendChoice, list[float]] = {choice: [] for choice in backends}
    frames = [probe_frame(request.layout)] * request.batch
    for _ in range(ROUNDS):
        build.check()
        for choice, backend in backends.items():
            trial = functools.partial(_time_alone, backend, frames, request.layout)
            times[choice].append(on_device(device, trial))
    return {choice: min(seconds) for choice, seconds in times.items()}


def _time_alone(backend: Backend, frames: list[np.ndarray], layout: FrameLayout) -> float:
    """Seconds for one request. It is one job of the device's thread, so live frames run only before and after it."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    backend.submit(frames, layout)()
    return time.perf_counter() - start
