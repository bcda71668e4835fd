"""Keeps a detector on the fastest back end that is ready, and that has been seen to agree with plain fp32."""

import atexit
import contextlib
import functools
import logging
import math
import threading
import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from vrf_perception.errors import InferenceError, first_line, is_out_of_memory
from vrf_perception.inference.backends import Backend, Pending, Request
from vrf_perception.inference.build import Build, Cancelled
from vrf_perception.inference.device_thread import EXIT_TIMEOUT
from vrf_perception.inference.layout import FrameLayout, plan
from vrf_perception.inference.ranking import LAST_RESORT, BackendChoice, Factory
from vrf_perception.inference.selection import select
from vrf_perception.inference.startup_check import disagreement, probe_frame
from vrf_perception.inference.timing import fastest

log = logging.getLogger(__name__)

# Back ends kept in memory, by device: a dozen frame sizes, on a GPU each alone and in a batch or on a second lane.
CAPACITY = {"cpu": 12, "cuda": 24}
IDLE_FRAMES = 300  # a back end unused for so many frames, ten seconds of video, gives its place to a new size
RETRY_FRAMES = 300  # until a build that ran out of memory is tried again; the wait doubles each time
STAND_IN_RESOLUTION = 320  # pixels; eager torch runs the same code at every size, so it is checked at a quick one


@dataclass
class Ready:
    """A checked back end, and the number of the last frame that asked for it."""

    choice: BackendChoice
    backend: Backend
    last_used: int


class Tier:
    """For each request, a back end made by the first of `choices` that works.

    Choices that fail before any has worked are given up. A later failure, as for a huge frame, costs only its request.
    A lack of memory rules nothing out, since it may pass: the request is built again later.
    """

    def __init__(self, factory: Factory, choices: Sequence[BackendChoice]) -> None:
        self._factory, self.choices = factory, tuple(choices)
        self._ready: dict[Hashable, Ready] = {}
        self._checked: set[Hashable] = set()
        self._failed: set[Hashable] = set()
        self._thread: threading.Thread | None = None
        self._has_worked = False
        self._frame = 0
        self._short_of_memory: set[Hashable] = set()
        self._retry_at = math.inf  # the frame at which those requests are forgotten, and so built again
        self._retry_wait = RETRY_FRAMES

    def find(self, request: Request, frame: int) -> Ready | None:
        self._frame = frame
        if frame >= self._retry_at:
            self._forget_lack_of_memory()
        if ready := self._ready.get(self._key(request)):
            ready.last_used = frame
        return ready

    def discard(self, request: Request) -> None:
        self._ready.pop(self._key(request), None)

    def prepare(self, request: Request, build: Build) -> Ready:
        """Builds and checks a back end, in place of the least recently used one if memory is full."""
        if oldest := self._to_evict():
            self._ready.pop(oldest[0], None)
        make = functools.partial(self._checked_backend, request=request, build=build)
        unusable: list[BackendChoice] = []
        for index, choice in enumerate(self.choices):
            try:
                winner, backend = fastest(choice, make, self._factory, request, build)
            except Exception as error:  # each runtime and compiler has exceptions of its own
                problem = f"{choice} cannot be used: {first_line(error)}"
                if index + 1 < len(self.choices):
                    log.warning("%s. Trying %s.", problem, self.choices[index + 1])
                if is_out_of_memory(error):
                    self._retry_later(request)
                else:
                    unusable.append(choice)
                continue
            if not self._has_worked:
                self.choices = tuple(other for other in self.choices if other not in unusable)
                self._has_worked = True
            ready = self._ready[self._key(request)] = Ready(winner, backend, self._frame)
            return ready
        raise InferenceError(problem)

    def prepare_in_background(self, request: Request, build: Build) -> bool:
        """Starts on the request, unless it is busy with another. Returns whether a later frame may find it ready."""
        if self._failed and (not self._has_worked or self._key(request) in self._failed):
            return False
        if self._thread and self._thread.is_alive():
            return True
        if (oldest := self._to_evict()) and self._frame - oldest[1].last_used < IDLE_FRAMES:
            return False  # evicting what is in use would only have each size rebuilt in turn, for ever
        self._thread = threading.Thread(target=self._work, args=(request, build), name="build", daemon=True)
        _builds[self._thread] = build
        self._thread.start()
        return True

    def _work(self, request: Request, build: Build) -> None:
        try:
            with contextlib.suppress(Cancelled):
                ready = self._ready.get(self._key(request)) or self.prepare(request, build)
                log.info("%s is ready for %dx%d frames", ready.choice, *request.layout.source[::-1])
        except InferenceError as error:
            log.warning("%s. Staying on the next back end.", error)
            self._failed.add(self._key(request))

    def _retry_later(self, request: Request) -> None:
        self._short_of_memory.add(self._key(request))
        self._retry_at = self._frame + self._retry_wait

    def _forget_lack_of_memory(self) -> None:
        if self._thread and self._thread.is_alive():  # it may still be building the next choice
            return
        for key in self._short_of_memory:
            self._ready.pop(key, None)
            self._failed.discard(key)
        self._short_of_memory.clear()
        self._retry_at = math.inf
        self._retry_wait *= 2

    def _key(self, request: Request) -> Hashable:
        return self.choices[0].key(request, self._factory.device)

    def _to_evict(self) -> tuple[Hashable, Ready] | None:
        ready = self._ready.copy()
        full = len(ready) >= CAPACITY[self._factory.device.type]
        return min(ready.items(), key=lambda item: item[1].last_used) if full else None

    def _checked_backend(self, choice: BackendChoice, request: Request, build: Build) -> Backend:
        """Raises unless the back end agrees with fp32. Each input shape has code of its own, so each is compared."""
        device, layout = self._factory.device, request.layout
        backend, frame = self._factory.make(choice, request, build), probe_frame(layout)
        fast = build.on_device(device, lambda: backend.submit([frame] * request.batch, layout)())[-len(layout.views)]
        select(fast, 1)  # raises if it is not finite
        compared = choice, choice.shape(request, device)
        whole = layout._replace(views=layout.views[:1])
        if compared not in self._checked and (reference := self._factory.reference(choice, Request(whole), build)):
            plain = build.on_device(device, lambda: reference.submit([frame], whole)())[0]
            if problem := disagreement(plain, fast, choice.precision):
                raise InferenceError(problem)
            self._checked.add(compared)
        return backend


class Runner:
    """Answers each request on the best tier that is ready for it.

    Without `background` there is one tier, and a frame waits for it, so that results never depend on timing. With it
    there are up to three: the choices that take minutes to build, the others, and eager torch, which takes any shape.
    On a GPU, a choice that takes minutes is built only for the sizes of real frames.

    Attributes:
        choice: what answered the last request; before any, what is expected to.
        preparing: whether something faster is being built for that request.
    """

    def __init__(
        self, factory: Factory, choices: Sequence[BackendChoice], usual: FrameLayout, background: bool
    ) -> None:
        self._build, self._frames = Build(beside_frames=background), 0
        weakref.finalize(self, self._build.cancelled.set)
        at_start = replace(self._build, beside_frames=background and bool(_runners))
        background = background and factory.has_eager  # else nothing could answer meanwhile
        slow = [choice for choice in choices if background and choice.takes_minutes]
        quick = [choice for choice in choices if choice not in slow]
        tier = Tier(factory, quick)
        self._tiers = [tier]
        # An ONNX file has one input size, so its engine serves every camera.
        if factory.device.type == "cuda" and factory.has_eager and quick[0].takes_minutes:
            self.choice = quick[0]
        else:
            self.choice = tier.prepare(Request(usual), at_start).choice
        if background and tier.choices[0].backend != "eager":
            precision = next(choice.precision for choice in tier.choices if choice.precision != "int8")
            stand_ins = [BackendChoice("eager", p, stand_in=True) for p in dict.fromkeys((precision, "fp32"))]
            self._tiers.append(Tier(factory, [*stand_ins, LAST_RESORT]))
            self._tiers[-1].prepare(Request(plan(usual.source, STAND_IN_RESOLUTION)), at_start)
        if slow:
            self._tiers.insert(0, Tier(factory, slow))
        self.preparing = False
        _runners.add(self)

    def close(self) -> None:
        """Stops any build, without waiting for it."""
        self._build.cancelled.set()
        _runners.discard(self)

    def submit(self, frames: Sequence[np.ndarray], layout: FrameLayout, lane: int) -> Pending:
        self._frames, self.preparing = self._frames + 1, False
        together, alone = Request(layout, len(frames), lane), Request(layout, 1, lane)
        for index, tier in enumerate(self._tiers):
            ready = tier.find(together, self._frames)
            if not ready and tier is self._tiers[-1]:  # nothing else could answer meanwhile
                ready = tier.prepare(together, self._build)
            if ready:
                self.choice = ready.choice
                for interim in self._tiers[index + 1 : -1]:
                    interim.discard(together)
                return ready.backend.submit(frames, layout)
            ready = tier.find(alone, self._frames)
            self.preparing |= tier.prepare_in_background(together if ready else alone, self._build)
            if ready:
                self.choice, pending = ready.choice, [ready.backend.submit([frame], layout) for frame in frames]
                break
        return lambda: [candidates for collect in pending for candidates in collect()]


_runners: weakref.WeakSet[Runner] = weakref.WeakSet()  # while there is none, a new one has no frames to hold up
_builds: weakref.WeakKeyDictionary[threading.Thread, Build] = weakref.WeakKeyDictionary()


@atexit.register
def _stop_building() -> None:
    """A thread that is inside torch or a runtime when the interpreter exits would abort the process."""
    for thread, build in list(_builds.items()):
        build.cancelled.set()
        thread.join(EXIT_TIMEOUT)
