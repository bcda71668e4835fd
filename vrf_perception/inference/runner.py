"""Keeps a detector on the fastest back end that has been seen to agree with plain fp32."""

import logging
import threading
from collections.abc import Hashable, Sequence

import torch

from vrf_perception.errors import InferenceError
from vrf_perception.inference.backends import Backend
from vrf_perception.inference.backends.eager import EagerBackend
from vrf_perception.inference.layout import FrameLayout
from vrf_perception.inference.ranking import LAST_RESORT, BackendChoice
from vrf_perception.inference.scorer import plain_scorer
from vrf_perception.inference.selection import select
from vrf_perception.inference.startup_check import disagreement, probe_frame
from vrf_perception.networks.checkpoint import Checkpoint

log = logging.getLogger(__name__)


def first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300]


class Runner:
    """Tries `choices` in order, says why it passes one over, and checks again whenever a new shape is built."""

    def __init__(self, checkpoint: Checkpoint, device: torch.device, choices: Sequence[BackendChoice]) -> None:
        self._checkpoint, self._device, self._choices = checkpoint, device, list(choices)
        self._backend: Backend | None = None
        self._checked: set[Hashable] = set()

    @property
    def choice(self) -> BackendChoice:
        return self._choices[0]

    @property
    def hardware(self) -> str:
        return self._backend.hardware if self._backend else str(self._device)

    def prepare(self, batch: int, layout: FrameLayout) -> Backend:
        """The back end, built and checked for this input."""
        while True:
            shape = (batch * len(layout.views), layout.canvas) if self.choice.builds_per_shape else None
            if self._backend is not None and shape in self._checked:
                return self._backend
            if (problem := self._problem(batch, layout)) is None:
                self._checked.add(shape)
            elif len(self._choices) == 1:
                raise InferenceError(f"{self.choice} cannot be used: {problem}")
            else:
                log.warning("%s cannot be used: %s. Trying %s.", self.choice, problem, self._choices[1])
                self._choices, self._backend, self._checked = self._choices[1:], None, set()

    def _problem(self, batch: int, layout: FrameLayout) -> str | None:
        frame = probe_frame(layout)
        try:
            self._backend = self._backend or self.choice.build(self._checkpoint, self._device)
            fast = self._backend.submit([frame] * batch, layout)()[-len(layout.views)]
            select(fast, 1)  # raises if it is not finite
            if self.choice == LAST_RESORT:
                return None
            plain = EagerBackend(plain_scorer(self._checkpoint, self._device), self._device)
            return disagreement(plain.submit([frame], layout._replace(views=layout.views[:1]))()[0], fast)
        except Exception as error:  # each runtime and compiler has exceptions of its own
            return first_line(error)


class BackgroundRunner:
    """Answers on `ready` while a thread prepares `slow` for each new input, and on `slow` from then on."""

    def __init__(self, slow: Runner, ready: Runner) -> None:
        self._slow: Runner | None = slow
        self._ready = self._current = ready
        self._prepared: dict[tuple[int, FrameLayout], Backend] = {}
        self._thread: threading.Thread | None = None

    @property
    def choice(self) -> BackendChoice:
        return self._current.choice

    @property
    def hardware(self) -> str:
        return self._current.hardware

    def prepare(self, batch: int, layout: FrameLayout) -> Backend:
        slow, backend = self._slow, self._prepared.get((batch, layout))
        if slow is not None and backend is not None:
            self._current = slow
            return backend
        self._current, backend = self._ready, self._ready.prepare(batch, layout)
        if slow is not None and not (self._thread and self._thread.is_alive()):
            self._thread = threading.Thread(target=self._work, args=(slow, batch, layout), name="compile", daemon=True)
            self._thread.start()
        return backend

    def _work(self, slow: Runner, batch: int, layout: FrameLayout) -> None:
        try:
            self._prepared[batch, layout] = slow.prepare(batch, layout)
            log.info("%s is ready for %dx%d frames", slow.choice, *layout.source[::-1])
        except InferenceError as error:
            log.warning("%s. Staying on %s.", error, self._ready.choice)
            self._slow, self._prepared = None, {}
