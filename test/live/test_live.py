import threading
import time
from pathlib import Path

import numpy as np
import pytest
from blob_node import FAULT, BlobDetector
from scenes import driving

from vrf_perception import LivePipeline, Pipeline, Settings
from vrf_perception.errors import InferenceError
from vrf_perception.shared_detector import SharedDetector


class Gated(BlobDetector):
    """Answers one frame each time the test lets it."""

    gate = threading.Semaphore(0)

    def batch(self, frames):
        assert self.gate.acquire(timeout=60)
        return super().batch(frames)


def pipeline(detector=BlobDetector, **values):
    settings = Settings(**{"frame_timeout": 60} | values)
    return Pipeline(settings, SharedDetector(settings, detector))


def repeat(call, until):
    """Calls it, as a camera that stands still would, until its result meets the condition."""
    for _ in range(6000):
        if until(result := call()):
            return result
        time.sleep(0.01)
    pytest.fail("the condition was never met")


def test_a_late_answer_is_carried_to_each_frame_until_the_detector_has_been_silent_too_long():
    buffer = driving(0)[0]

    def show(step):
        buffer[:] = driving(step)[0]  # as a capture that reads into one array does
        return live(buffer, step / 25)

    with LivePipeline(pipeline(Gated, tracking=True)) as live:
        assert [show(step) for step in range(8)] == [None] * 8
        Gated.gate.release()
        repeat(lambda: show(7), lambda tracks: tracks is not None)
        assert live.result.tracks.xyxy.tolist() == [list(driving(0)[1])]
        for step in range(8, 14):
            tracks = show(step)
            assert tracks.track_id.tolist() == [1] and tracks.xyxy[0] == pytest.approx(driving(step)[1], abs=2)
        live.pipeline.settings = Settings(tracking=True, frame_timeout=0.1)
        time.sleep(0.1)
        assert show(14) is None
        Gated.gate.release()


def test_a_fault_of_the_detector_is_raised_once():
    with LivePipeline(pipeline()) as live:
        live(driving(0, FAULT)[0], 0)
        with pytest.raises(InferenceError):
            repeat(lambda: live(driving(0)[0], 1), lambda boxes: False)
        assert repeat(lambda: live(driving(0)[0], 2), bool).track_id is None


def test_the_manuals_example_prints_tracks(capsys, monkeypatch):
    def frames():
        for number in range(6000):
            yield number / 25, driving(0)[0]
            if capsys.readouterr().out.startswith("[1] "):
                return
            time.sleep(0.01)
        pytest.fail("no track was printed")

    page = (Path(__file__).parents[2] / "docs" / "live_tracks.md").read_text(encoding="utf-8")
    monkeypatch.setattr(
        "vrf_perception.pipeline.SharedDetector", lambda settings: SharedDetector(settings, BlobDetector)
    )
    exec(page.split("```python\n")[1].partition("```")[0], {"frames": frames()})


def test_a_stream_gives_what_calls_give():
    frames = [(np.rot90(driving(step)[0]), step / 25) for step in range(3)]
    called, streamed = pipeline(tracking=True, rotation=90), pipeline(tracking=True, rotation=90)
    for frame, result in zip(frames, streamed.stream(frames), strict=True):
        assert len(result.tracks) == 1 and result.stamp == frame[1]
        np.testing.assert_array_equal(result.tracks.xyxy, called(*frame).tracks.xyxy)
