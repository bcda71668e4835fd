"""The scheduler's order of work. Each step waits for the test's permission, so no test is timed."""

import contextlib
import queue
import threading
import time

import pytest
from blob_node import FAULT, BlobDetector, picture

from vrf_perception import Pipeline, Settings
from vrf_perception.errors import DataError, InferenceError
from vrf_perception.live import Scheduler, scheduler
from vrf_perception.media.frame import Frame
from vrf_perception.pipeline import Listener
from vrf_perception.shared_detector import SharedDetector

PATIENCE = 60
BOX = (10, 20, 50, 40, (0, 0, 255))


class Gate:
    """A step that says which frame has reached it, and holds that frame until it is let through."""

    def __init__(self):
        self._reached, self._permits = queue.Queue(), threading.Semaphore(0)

    def __call__(self, number):
        self._reached.put(number)
        assert self._permits.acquire(timeout=PATIENCE)

    def reached(self, timeout=PATIENCE):
        with contextlib.suppress(queue.Empty):
            return self._reached.get(timeout=timeout)

    def let_through(self, frames=1):
        self._permits.release(frames)


class Bench(Listener):
    """One camera, whose network and whose finishing each have a gate."""

    def __init__(self, fills_cpu=False):
        self.network, self.finisher, self.heard, self.decoded, self.drops = Gate(), Gate(), [], {}, 0
        bench, settings = self, Settings(tracking=True)

        class Gated(BlobDetector):
            def batch(self, frames):
                bench.network(int(frames[0][-1, -1, 0]))
                return super().batch(frames)

        Gated.fills_cpu = fills_cpu
        self.pipeline = Pipeline(settings, SharedDetector(settings, Gated))
        self.scheduler = Scheduler({self.pipeline: self})
        self.scheduler.resume()

    def send(self, number, order=None, readable=True):
        def decode():
            self.decoded[number] = threading.current_thread().name
            time.sleep(2 * scheduler.LEAST_DECODE_SECONDS)
            if not readable:
                raise DataError("unreadable")
            bgr = picture(BOX, order=order)
            bgr[-1, -1, 0] = number
            return bgr

        self.scheduler.submit(self.pipeline, Frame(number / 10, decode, number=number))

    def run(self, *numbers):
        """Takes frames all the way, one at a time."""
        for number in numbers:
            self.send(number)
            for gate in (self.network, self.finisher):
                assert gate.reached() == number
                gate.let_through()
            self.scheduler.drain()

    def detected(self, result):
        self.heard.append(("detected", result.frame.number))

    def finished(self, result):
        self.finisher(result.frame.number)
        self.heard.append(("finished", result.frame.number, len(result.tracks)))

    def failed(self, frame, error):
        self.heard.append(("failed", frame.number, type(error)))

    def dropped(self):
        self.drops += 1

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.network.let_through(100)
        self.finisher.let_through(100)
        self.scheduler.close()


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def test_the_next_frames_detections_go_out_while_this_one_is_finished_and_a_slow_finisher_holds_the_network_back():
    with Bench() as bench:
        bench.network.let_through(100)
        bench.send(1)
        assert bench.finisher.reached() == 1
        bench.send(2)
        wait_for(lambda: ("detected", 2) in bench.heard)
        for number in range(3, 10):
            bench.send(number)
        assert bench.heard == [("detected", 1), ("detected", 2)]
        bench.finisher.let_through(100)
        bench.scheduler.drain()
    assert [event[1:] for event in bench.heard if event[0] == "finished"] == [(1, 1), (2, 1), (9, 1)]
    assert bench.drops == 6


def test_a_frame_is_decoded_beside_the_network_and_gives_way_to_a_newer_one_if_the_network_is_late():
    with Bench() as bench:
        bench.run(1)
        bench.send(2)
        assert bench.network.reached() == 2
        bench.send(3)
        wait_for(lambda: 3 in bench.decoded)
        for number in (4, 5):
            bench.send(number)
        time.sleep(0.3)
        bench.finisher.let_through(100)
        bench.network.let_through()
        assert bench.network.reached() == 5
    assert bench.decoded == {1: "detector", 2: "detector", 3: "decoder", 5: "detector"}


def test_nothing_runs_beside_a_network_that_fills_the_cpu():
    with Bench(fills_cpu=True) as bench:
        bench.run(1)
        bench.send(2)
        assert bench.network.reached() == 2
        bench.send(3)
        bench.network.let_through()
        assert bench.finisher.reached() == 2
        assert bench.network.reached(timeout=0.1) is None and 3 not in bench.decoded
        bench.finisher.let_through()
        assert bench.network.reached() == 3


def test_failures_are_told_in_the_frames_order_and_cost_only_their_frames():
    with Bench() as bench:
        bench.network.let_through(100)
        bench.send(1)
        assert bench.finisher.reached() == 1
        bench.send(2, readable=False)
        wait_for(lambda: 2 in bench.decoded)
        bench.finisher.let_through(100)
        for number, order in ((3, FAULT), (4, None)):
            bench.scheduler.drain()
            bench.send(number, order)
        bench.scheduler.drain()
    told = [event for event in bench.heard if event[0] != "detected"]
    assert told == [("finished", 1, 1), ("failed", 2, DataError), ("failed", 3, InferenceError), ("finished", 4, 1)]


def test_a_pause_does_not_wait_for_the_network_and_its_frame_is_never_told():
    with Bench() as bench:
        bench.send(1)
        assert bench.network.reached() == 1
        bench.send(2)
        bench.scheduler.pause()
        bench.send(3)
        bench.scheduler.resume()
        bench.network.let_through()
        bench.scheduler.drain()
        assert (bench.heard, bench.drops) == ([], 3)


def test_a_listener_that_raises_on_the_networks_thread_is_a_fault_and_frames_go_on(monkeypatch, caplog):
    with Bench() as bench:
        with monkeypatch.context() as patch:
            patch.setattr(bench, "detected", lambda result: 1 / 0)
            bench.send(1)
            assert bench.network.reached() == 1
            bench.network.let_through()
            wait_for(lambda: bench.scheduler.fault)
        bench.run(2)
    assert "ZeroDivisionError" in bench.scheduler.fault and "the detector thread failed" in caplog.text


@pytest.mark.parametrize(
    "change", [{"threshold": 0.9}, {"threshold": 0.9, "resolution": 640}], ids=["tuned", "rebuilt"]
)
def test_a_frame_keeps_the_settings_that_it_was_detected_with(change):
    with Bench() as bench:
        results, pipeline = [], bench.pipeline
        bench.tracked = results.append
        bench.send(1)
        assert bench.network.reached() == 1
        settings = Settings(tracking=True, rotation=180, coast_seconds=0, **change)
        changing = threading.Thread(target=pipeline.detector.apply, args=(settings, [pipeline]))
        changing.start()
        bench.finisher.let_through(100)
        bench.network.let_through(100)
        changing.join()
        bench.send(2)
        bench.scheduler.drain()
    seen = [(each.model.threshold, each.settings.rotation, each.settings.coast_seconds) for each in results]
    assert seen == [(0.5, (0,), 0.5), (0.9, (180,), 0)]
