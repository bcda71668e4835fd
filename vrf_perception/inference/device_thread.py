"""The one thread of the process that works on CUDA devices, whichever detector the work is for.

While a CUDA graph is being captured, a replay, a synchronisation or a freed graph on any other thread breaks the
capture or fails itself. With one thread they cannot overlap. That thread also holds the cuDNN and cuBLAS handles and
cuDNN's plans, which torch keeps per thread. On a CPU, two threads of the same kind share out the cores during a build.
"""

import atexit
import contextlib
import functools
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from typing import Any, TypeVar

import torch
from torch.overrides import TorchFunctionMode

Result = TypeVar("Result")
TIME_SLICE = 0.002  # the fewest seconds that a long job runs between frames: about one frame on a large GPU
EXIT_TIMEOUT = 10.0  # seconds that an exiting process waits for a thread, which a hung device would hold for ever


class DeviceThread:
    """Runs jobs one at a time. Frames go first, and a long job can let them in between its operators."""

    def __init__(self, name: str) -> None:
        self._frames: deque[Callable[[], None]] = deque()
        self._others: deque[Callable[[], None]] = deque()
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()  # unlike a lock, it is safe in a finaliser
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._unstarted = [self._thread]  # started by the first job, so a process without a GPU never has it

    def post(self, device: torch.device, job: Callable[[], Result], frame: bool = False) -> "Future[Result]":
        """Queues the job. A job that is part of another job runs at once."""
        future: Future[Result] = Future()
        task = functools.partial(_complete, future, device, job)
        if threading.current_thread() is self._thread:
            task()
            return future
        with contextlib.suppress(IndexError):
            self._unstarted.pop().start()
        (self._frames if frame else self._others).append(task)
        self._wake.put(None)
        return future

    def between_jobs(self, call: Callable[[], None]) -> None:
        """Queues a call that nobody waits for. The garbage collector may do so on any thread, even in a capture."""
        self._others.append(call)
        self._wake.put(None)

    def interleaved(self, job: Callable[[], Result], check: Callable[[], None]) -> Result:
        """Runs a job on this thread, with the waiting frames and `check` in between its operators."""

        def pause() -> None:
            check()
            self._serve_frames()

        with _Interleaving(pause):
            return job()

    @contextlib.contextmanager
    def frames_only(self, device: torch.device) -> Iterator[None]:
        """Nothing is captured or freed during the block, so another library may load a model onto the device."""
        started, finished = threading.Event(), threading.Event()

        def serve() -> None:
            started.set()
            while not finished.is_set():
                self._serve_frames()
                self._wake.get()

        self.post(device, serve).add_done_callback(lambda _: started.set())
        try:
            started.wait()
            yield
        finally:
            finished.set()
            self._wake.put(None)

    def drain(self) -> None:
        """Waits for the queued jobs. A thread that is inside torch when the interpreter exits aborts the process."""
        if self._thread.is_alive():
            drained: Future[None] = Future()
            self.between_jobs(lambda: drained.set_result(None))
            wait([drained], EXIT_TIMEOUT)

    def _serve(self) -> None:
        while self._wake.get() is None:
            while self._frames or self._others:
                with contextlib.suppress(RuntimeError):  # a device that has failed cannot be tidied
                    (self._frames or self._others).popleft()()

    def _serve_frames(self) -> None:
        for _ in range(len(self._frames)):
            self._frames.popleft()()


def _complete(future: "Future[Result]", device: torch.device, job: Callable[[], Result]) -> None:
    try:
        with torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext(), torch.no_grad():
            result = job()
    except BaseException as error:  # raised again on the thread that waits
        future.set_exception(error)
    else:
        future.set_result(result)


class _Interleaving(TorchFunctionMode):
    """Calls `pause` between operators, during which torch switches this mode off.

    The job then runs for as long as the pause took. So a frame's time at most doubles, and frames cannot starve it.
    """

    def __init__(self, pause: Callable[[], None]) -> None:
        self._pause, self._due = pause, 0.0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (start := time.monotonic()) >= self._due:
            self._pause()
            self._due = (now := time.monotonic()) + max(TIME_SLICE, now - start)
        return func(*args, **(kwargs or {}))


DEVICE_THREAD = DeviceThread("cuda")
atexit.register(DEVICE_THREAD.drain)


def on_device(device: torch.device, job: Callable[[], Result], frame: bool = False) -> Result:
    """The job's result. For a CUDA device the device's thread runs it, and otherwise the caller's."""
    return DEVICE_THREAD.post(device, job, frame).result() if device.type == "cuda" else job()


@functools.cache
def half_of_the_cpu(name: str) -> DeviceThread:
    """A thread on which torch uses half of its usual threads, so that frames and a build can share the CPU.

    torch's threads wait for one another after every operator. If one of them has to share its core, the others wait
    for the scheduler each time, and a frame takes ten times as long.
    """
    threads, half = torch.get_num_threads(), DeviceThread(name)
    half.post(torch.device("cpu"), lambda: torch.set_num_threads(max(1, torch.get_num_threads() // 2))).result()
    torch.set_num_threads(threads)  # that call also changed the default of threads that are yet to start
    return half


class FreedOnDeviceThread:
    """An object whose attributes are destroyed on the device's thread, whichever thread drops it."""

    def __del__(self) -> None:
        DEVICE_THREAD.between_jobs(self.__dict__.clear)
