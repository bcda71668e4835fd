"""One training step, from the cached images to the updated weights, in the fastest form that the machine allows."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from vrf_perception.errors import first_line
from vrf_perception.inference.backends.inductor import COMPILER_OPTIONS
from vrf_perception.training.batch import Batch
from vrf_perception.training.objective import Objective
from vrf_perception.training.optimizer import Optimizer
from vrf_perception.training.processes import Processes

WARM_UP_STEPS = 3  # eager steps before a CUDA graph is captured
# Loss scaling for fp16: the scale halves on an overflow, and doubles in 1,000 steps without one.
FIRST_SCALE, MIN_SCALE, SCALE_GROWTH = 1024.0, 1e-3, 2 ** (1 / 1000)
STEP_OPTIONS = COMPILER_OPTIONS | {"triton.mix_order_reduction": False}

log = logging.getLogger("vrf_perception")


class Step:
    """Calling it queues work and returns. Only `losses` waits for the device.

    Attributes:
        form: how it runs, in words.
    """

    def __init__(
        self, objective: Objective, optimizer: Optimizer, pixels: Tensor, example: Batch, processes: Processes
    ) -> None:
        self.objective, self.optimizer, self.pixels, self.processes = objective, optimizer, pixels, processes
        self.form = "eager"
        self._batch = example.copied_to(pixels.device)
        self._rate = torch.zeros((), device=pixels.device)
        self._scale = torch.full_like(self._rate, FIRST_SCALE)
        self._statistics = [buffer for buffer in objective.buffers() if buffer.is_floating_point()]
        self._totals: dict[str, Tensor] = {}
        self._count = 0
        self._run: Callable[[], None] = self._compute

    def __call__(self, batch: Batch, rate: float) -> None:
        for target, source in zip(self._batch.tensors(), batch.tensors(), strict=True):
            target.copy_(source.pin_memory() if target.is_cuda else source, non_blocking=True)
        self._rate.fill_(rate)
        self._run()
        self._count += 1

    def losses(self) -> dict[str, float]:
        """Each term's mean since the last call."""
        means = (torch.stack(list(self._totals.values())) / self._count).tolist()
        self._forget_losses()
        return dict(zip(self._totals, means, strict=True))

    def state(self) -> dict[str, Tensor]:
        """Every tensor that a step changes; not copies."""
        remembered = {f"optimizer.{name}": tensor for name, tensor in self.optimizer.state.items()}
        return self.objective.state_dict() | remembered | {"loss_scale": self._scale}

    def speed_up(self, compiled: bool, graph: bool) -> None:
        """Tries each, says so where one cannot be had, and leaves the state as it was."""
        before = {name: tensor.clone() for name, tensor in self.state().items()}
        with self._on_a_side_stream():
            if compiled and not self._attempt(self._compile, "compiled"):
                self.objective.run_stages_through(lambda stage: stage)
            if graph:
                self._attempt(self._capture, "captured in a CUDA graph")
        for name, tensor in self.state().items():
            tensor.copy_(before[name])
        self._forget_losses()

    def release(self) -> None:
        """Drops the graph, whose collectives would keep the process group from closing."""
        self._run = self._compute

    def gradient(self) -> tuple[dict[str, Tensor], Tensor]:
        """The current batch's loss terms and flat gradient, in this process alone."""
        terms = self.objective(self.pixels, self._batch)
        loss = torch.stack(list(terms.values())).sum()
        scaled = self.objective.dtype == torch.float16
        gradients = torch.autograd.grad(loss * self._scale if scaled else loss, self.optimizer.parameters)
        gradient = self.optimizer.flatten(gradients)
        return {name: term.detach() for name, term in terms.items()}, gradient / self._scale if scaled else gradient

    def _compute(self) -> None:
        terms, gradient = self.gradient()
        losses, rate = torch.stack(list(terms.values())), self._rate
        if self.processes.count > 1:  # one message a step; norm statistics go too, so that every copy stays the same
            parts = [gradient, losses, *self._statistics]
            message = torch.cat(parts)
            self.processes.average(message)
            torch._foreach_copy_(parts, message.split([len(part) for part in parts]))
        if self.objective.dtype == torch.float16:  # an overflow skips the step and halves the scale
            skipped = ~gradient.norm().isfinite() & (self._scale > MIN_SCALE)
            gradient, rate = gradient.masked_fill(skipped, 0), rate * ~skipped
            self._scale.mul_(torch.where(skipped, 0.5, SCALE_GROWTH))
        self.optimizer.step(gradient, rate)
        self._totals = self._totals or {name: torch.zeros_like(self._rate) for name in terms}
        torch._foreach_add_(list(self._totals.values()), losses.unbind())

    def _forget_losses(self) -> None:
        for total in self._totals.values():
            total.zero_()
        self._count = 0

    def _attempt(self, build: Callable[[], None], form: str) -> bool:
        try:
            build()
        except torch.cuda.OutOfMemoryError:
            raise
        except Exception as error:  # a missing Triton or C compiler, or a driver's refusal, can raise anything
            log.warning("the step cannot be %s, so training will be slower (%s)", form, first_line(error))
            return False
        self.form = form if self.form == "eager" else f"{self.form} and {form}"
        return True

    def _compile(self) -> None:
        from torch._inductor import list_options

        log.info("compiling the step, which takes minutes the first time; --backend graph starts at once")
        options = {name: value for name, value in STEP_OPTIONS.items() if name in list_options()}
        self.objective.run_stages_through(partial(torch.compile, fullgraph=True, dynamic=False, options=options))
        terms, gradient = self.gradient()
        checked = torch.stack(list(terms.values())) if self.objective.dtype == torch.float16 else gradient
        if not checked.isfinite().all():
            raise ArithmeticError("its result is not finite")

    def _capture(self) -> None:
        for _ in range(WARM_UP_STEPS):  # cuDNN's choices and NCCL's set-up cannot be captured
            self._compute()
        graph = torch.cuda.CUDAGraph()
        # The image cache's readers pin memory meanwhile, which the default mode would count as an error.
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream(), capture_error_mode="thread_local"):
            self._compute()
        self._run = graph.replay

    @contextlib.contextmanager
    def _on_a_side_stream(self) -> Iterator[None]:
        """The default stream cannot be captured, and autograd remembers the stream of each parameter's first use."""
        if not self.pixels.is_cuda:
            yield
            return
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            yield
        torch.cuda.synchronize()
