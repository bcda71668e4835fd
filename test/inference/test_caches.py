import dataclasses

import numpy as np
import pytest

from vrf_perception import Detector
from vrf_perception.inference import caches, ranking
from vrf_perception.inference.runtimes import installed
from vrf_perception.networks.checkpoint import find_checkpoint


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "vrf_perception" / "engines"


def test_a_result_is_built_once_and_again_if_it_is_damaged(folder):
    assert caches.cached_on_disk("engines", "a", lambda: b"first") == b"first"
    assert caches.cached_on_disk("engines", "a", lambda: b"second") == b"first"
    next(folder.iterdir()).write_bytes(b"fir")
    assert caches.cached_on_disk("engines", "a", lambda: b"third") == b"third"


def test_the_folder_is_bounded(folder):
    for key in range(caches.FILES + 3):
        caches.cached_on_disk("engines", str(key), bytes)
    assert len(list(folder.iterdir())) == caches.FILES


def test_without_a_writable_home_the_temporary_folder_serves_and_without_that_nothing_is_kept(folder, monkeypatch):
    folder.parent.write_text("a file in the folder's place")
    for temporary, second in ((folder.parents[1] / "tmp", b"first"), (folder.parent, b"second")):
        monkeypatch.setattr("tempfile.tempdir", str(temporary))
        assert caches.cached_on_disk("engines", "a", lambda: b"first") == b"first"
        assert caches.cached_on_disk("engines", "a", lambda: b"second") == second


def test_a_read_only_cache_is_still_read(folder, monkeypatch):
    caches.cached_on_disk("engines", "a", lambda: b"shipped in the image")
    monkeypatch.setattr("tempfile.tempdir", str(folder.parents[1]))
    monkeypatch.setattr("os.access", lambda path, mode: path != folder)  # permissions would not stop root
    assert caches.cached_on_disk("engines", "a", bytes) == b"shipped in the image"
    assert caches.cached_on_disk("engines", "b", lambda: b"new") == caches.cached_on_disk("engines", "b", bytes)
    assert len(list(folder.iterdir())) == 1


@pytest.mark.skipif(not installed("openvino", "onnx"), reason="needs OpenVINO")
def test_a_restart_reuses_the_engine_and_other_weights_do_not(scene, monkeypatch):
    builds, build = [], ranking.scorer_as_onnx
    monkeypatch.setattr(ranking, "scorer_as_onnx", lambda *args, **kwargs: builds.append(1) or build(*args, **kwargs))
    shipped = find_checkpoint("mfa_yolo_n", None)[0]
    bias = {"head.class_out.bias": shipped.tensors["head.class_out.bias"] + 0.1}
    first, again, other = (
        Detector(resolution=256, device="cpu", backend="openvino", weights=weights)(scene.bgr)
        for weights in (shipped, shipped, dataclasses.replace(shipped, tensors=shipped.tensors | bias))
    )
    assert len(builds) == 2
    np.testing.assert_array_equal(again.scores, first.scores)
    assert other.confidence[0] > first.confidence[0]
