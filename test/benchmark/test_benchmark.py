import json

import pytest

from vrf_perception.benchmark import rates
from vrf_perception.benchmark.measure import time_frames
from vrf_perception.benchmark.subjects import Library, Sample
from vrf_perception.benchmark.text import as_text
from vrf_perception.cli import main
from vrf_perception.simulation import sample_frame

OPTIONS = {"model": "mfa_yolo_n", "resolution": 448, "backend": "eager", "device": "cpu"}


def test_the_library_and_the_node_are_timed_on_the_same_frames(capsys, monkeypatch):
    monkeypatch.setattr(rates, "MOST_PROBES", 0)
    monkeypatch.setattr(rates, "FIRST_RATE", 5)
    options = [f"--{name}={value}" for name, value in OPTIONS.items()]
    options += ["--frames", "640x360", "--runs", "2", "--encodings", "h264", "--seconds", "0.1"]
    assert main(["benchmark", *options, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    library, node = (report["interfaces"][name] for name in ("library", "node"))
    sparse, crowded = (row["objects"] for row in library["rows"])
    assert [row["objects"] for row in node["rows"]] == [sparse, crowded]
    assert crowded > 3 * sparse
    assert {"transport", "network", "publish"} <= node["rows"][0]["stage_ms"].keys()
    assert node["peak_memory_mb"]["host"] > 100
    (sustained,) = report["sustained"]
    assert sustained["encoding"] == "h264" and sustained["objects"]["detections"] > 0
    assert as_text(report).count("640x360") == 5
    assert "The node was not measured" in as_text(report | {"sustained": []})


def test_warm_up_is_left_out_of_the_percentiles():
    class Scripted:
        times = iter([900, 900, 900, *range(101)])

        def sample(self, frame):
            return Sample(next(self.times), 1, {})

        def throughput(self, frames):
            return {}

    row = time_frames(Scripted(), [None], 101)
    assert (row["p50_ms"], row["p99_ms"], row["frames_per_second"]["in turn"]) == pytest.approx((50, 99, 20))


def test_a_gpu_is_also_timed_streamed_and_batched():
    library = Library(OPTIONS | {"resolution": 64})
    library.on_gpu = True
    assert list(library.throughput([sample_frame(128, 72)] * 3)) == ["streamed", "batched"]
