"""Calls a function in a child process of low priority, which cannot outlive this process.

Tracing and compiling hold the GIL for seconds and set global state in torch, so on a thread they would stall frames.
This file is also the child's program, and therefore imports only the standard library.
"""

import contextlib
import os
import pickle  # only over the pipes between this process and its own child
import select
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

NICENESS = 10  # a tenth of a contended core: frames go first, and a busy node still gets its build
POLL_INTERVAL = 0.05  # seconds between looks at whether the result is still wanted


def call_in_child(function: Callable[[], bytes], check: Callable[[], None]) -> bytes:
    """What the picklable `function` returns. `check` is called while waiting, and stops the child by raising."""
    with subprocess.Popen([sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdin is not None and child.stdout is not None
        pickle.dump((sys.path, pickle.dumps(function)), child.stdin)
        child.stdin.flush()
        while not select.select([child.stdout], [], [], POLL_INTERVAL)[0]:
            check()
        try:
            result = pickle.load(child.stdout)
        except (EOFError, pickle.UnpicklingError):
            result = "the process that builds it died, perhaps for lack of memory"
    if isinstance(result, str):
        raise RuntimeError(result)
    return result


def _work(path: list[str], function: bytes) -> None:
    with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as answer:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # whatever a compiler prints must not reach the answer
        sys.path[:], os.environ["OMP_NUM_THREADS"] = path, "1"
        try:
            result = pickle.loads(function)()
        except Exception as error:
            result = str(error).strip() or type(error).__name__
        pickle.dump(result, answer)


def _supervise() -> None:
    """Forks the worker, and kills it and its compilers once the parent's pipe closes, however the parent ended."""
    os.setpgid(0, 0)  # a signal to the parent's group must leave this process alive to clean up
    os.nice(NICENESS)
    with contextlib.suppress(OSError):  # if memory runs out, Linux is to kill the build and not the detector
        Path("/proc/self/oom_score_adj").write_text("1000")
    try:
        job = pickle.load(sys.stdin.buffer)
    except (EOFError, pickle.UnpicklingError):  # the parent has died already
        return
    if (worker := os.fork()) == 0:
        os.setpgid(0, 0)
        _work(*job)
        return
    with contextlib.suppress(OSError):
        os.setpgid(worker, worker)  # both set it, since either may run first
    os.close(sys.stdout.fileno())
    sys.stdin.buffer.read()
    os.killpg(worker, signal.SIGKILL)
    os.waitpid(worker, 0)


if __name__ == "__main__":
    _supervise()
