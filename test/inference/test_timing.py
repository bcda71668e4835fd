"""The choice among rivals by their time on the device. A scripted clock stands in for the times of a real GPU."""

import types

import numpy as np
import pytest
import torch

from vrf_perception import Detector
from vrf_perception.inference import timing
from vrf_perception.inference.backends import Request
from vrf_perception.inference.build import Build
from vrf_perception.inference.device_thread import DEVICE_THREAD
from vrf_perception.inference.layout import plan
from vrf_perception.inference.ranking import BackendChoice, rank_backends
from vrf_perception.networks.optimize import GRAPH_FORMS

CUDA = torch.device("cuda", 0)
GRAPH = BackendChoice("graph", "fp16")
INT8 = rank_backends("auto", "int8", CUDA, False)[0]


@pytest.fixture
def race(gpu, monkeypatch, tmp_path):
    """Races back ends that take the given times, or raise the given errors. Gives the winner and how many were made."""
    clock = types.SimpleNamespace(now=0)
    monkeypatch.setattr(timing, "time", types.SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def run(choice, outcomes, weights="shipped", resolution=64, beside_frames=False):
        made = []

        def make(rival):
            outcome = outcomes[choice.rivals.index(rival)]
            if isinstance(outcome, Exception):
                raise outcome

            def wait():
                clock.now += outcome

            made.append(types.SimpleNamespace(submit=lambda frames, layout: wait, choice=rival))
            return made[-1]

        factory = types.SimpleNamespace(device=CUDA, fingerprint=weights)
        request = Request(plan((90, 160), resolution))
        winner, backend = timing.fastest(choice, make, factory, request, Build(beside_frames))
        assert backend.choice == winner
        return winner, len(made)

    return run


def test_the_winner_is_kept_until_the_weights_the_shape_or_the_gpu_change(race, monkeypatch):
    first, second, third = GRAPH.rivals
    assert race(GRAPH, [3, 1, 2]) == (second, 3)
    assert race(GRAPH, [1, 2, 3]) == (second, 1)
    assert race(GRAPH, [1, 2, 3], weights="others") == (first, 3)
    assert race(GRAPH, [3, 2, 1], resolution=128) == (third, 3)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Orin")
    assert race(GRAPH, [1, 2, 3]) == (first, 3)


@pytest.mark.parametrize(("times", "precision"), [([1, 2], "int8"), ([2, 1], "fp16")])
def test_int8_is_kept_only_where_it_wins(race, times, precision, caplog):
    assert race(INT8, times)[0][:2] == ("tensorrt", precision)
    assert ("tensorrt in int8 did not beat it" in caplog.text) == (precision == "fp16")


def test_int8_is_not_raced_if_tensorrt_is_named_or_on_a_cpu():
    for backend, device in (("tensorrt", CUDA), ("auto", torch.device("cpu"))):
        assert [rival.precision for rival in rank_backends(backend, "int8", device, True)[0].rivals] == ["int8"]


def test_engines_that_were_tuned_beside_frames_decide_nothing_for_later(race):
    assert race(INT8, [2, 1], beside_frames=True)[0].precision == "fp16"
    assert race(INT8, [1, 2])[0].precision == "int8"
    assert race(INT8, [2, 1], beside_frames=True) == (INT8, 1)


def test_a_rival_that_fails_is_left_out_and_a_lack_of_memory_decides_nothing(race, caplog):
    broken = RuntimeError("no kernel")
    with pytest.raises(RuntimeError, match="no kernel"):
        race(GRAPH, [broken] * 3)
    with pytest.raises(RuntimeError, match="out of memory"):
        race(GRAPH, [1, RuntimeError("CUDA out of memory"), 3])
    assert race(GRAPH, [broken, 2, 3]) == (GRAPH.rivals[1], 2)
    assert "graph in fp16 as cuda cannot be used: no kernel" in caplog.text


def test_a_detector_times_each_form_once_and_breaks_no_rule(gpu, monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("vrf_perception.inference.ranking.DTYPES", {"fp16": torch.float32})  # a CPU's fp16 is slow
    monkeypatch.setattr("vrf_perception.inference.detector.USUAL_FRAME", (90, 160))
    monkeypatch.setattr(timing, "ROUNDS", 1)
    for captures in (3, 4):
        with caplog.at_level("INFO"):
            detector = Detector("mfa_yolo_n", 64, device="cuda")
        DEVICE_THREAD.drain()  # frees the losers' graphs, which the winner's must survive
        detector(np.zeros((90, 160, 3), np.uint8))
        assert detector.description.endswith("graph in fp16 on cuda:0")
        assert (gpu.captures, gpu.violations) == (captures, [])
    assert [caplog.text.count(f"as {form}:") for form in GRAPH_FORMS] == [1, 1, 1]
