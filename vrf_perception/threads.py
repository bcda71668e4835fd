"""The one way to start a thread that must last, so that none can fail in silence."""

import logging
import threading
import time
import traceback
from collections.abc import Callable

log = logging.getLogger("vrf_perception")

RESTART_SECONDS = 0.1  # before a failed thread runs again, so that a lasting fault does not take a whole core


def supervised(name: str, run: Callable[[], None], on_fault: Callable[[str], None] | None = None) -> threading.Thread:
    """Starts a daemon thread that ends only when `run` returns. If `run` raises, it is called again.

    The exception is logged, unless it repeats the one before. `on_fault` gets it as one line, on the same thread.
    """

    def keep_running() -> None:
        fault = ""
        while True:
            try:
                if fault and on_fault:
                    on_fault(fault)
                return run()
            except Exception as error:
                previous, fault = fault, f"the {name} thread failed: {error!r}"
                if fault != previous:
                    log.error("the %s thread failed: %s", name, traceback.format_exc())
            time.sleep(RESTART_SECONDS)

    thread = threading.Thread(target=keep_running, name=name, daemon=True)
    thread.start()
    return thread
