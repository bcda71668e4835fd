import dataclasses
import lzma
import os
from pathlib import Path

import pytest
import safetensors.torch
import torch

from vrf_perception.errors import ConfigError
from vrf_perception.networks.architecture import Architecture
from vrf_perception.networks.checkpoint import Checkpoint, find_checkpoint, shipped_weights

# What a version 1 file holds. Users keep such files, so this text never changes.
VERSION_1 = {
    "format": "vrf_perception",
    "version": "1",
    "architecture": '{"model": "mfa_yolo_n", "without": ["psap"], "dilations": [5, 3, 1], "offset_limit": null}',
    "class_names": '["boat", "b\\u00f8je"]',
    "threshold": "0.3",
    "training": '{"steps": 7}',
}


@pytest.fixture(scope="module")
def shipped():
    return find_checkpoint("mfa_yolo_n", None)[0]


def written(folder, metadata):
    safetensors.torch.save_file({"x": torch.ones(2)}, path := folder / "a.safetensors", metadata)
    return path


def test_version_1_opens_and_is_what_is_written(tmp_path):
    checkpoint = Checkpoint.load(written(tmp_path, VERSION_1))
    assert checkpoint.architecture == Architecture("mfa_yolo_n", ("psap",), (5, 3, 1))
    assert (checkpoint.class_names, checkpoint.threshold, checkpoint.training) == (("boat", "bøje"), 0.3, {"steps": 7})
    checkpoint.save(tmp_path / "b.safetensors")
    assert safetensors.safe_open(tmp_path / "b.safetensors", "pt").metadata() == VERSION_1 | {
        "digest": checkpoint.digest()
    }


def test_a_file_written_by_release_0_1_opens_whole(tmp_path):
    """Each tensor of the stored file is constant, so that it compresses: (its place in name order + 1) / 4096."""
    path = tmp_path / "old.safetensors"
    path.write_bytes(lzma.decompress(Path(__file__).with_name("format_1.safetensors.xz").read_bytes()))
    checkpoint = Checkpoint.load(path)
    assert checkpoint.architecture == Architecture("mfa_yolo_n", dilations=(5, 3, 1))
    assert (checkpoint.class_names, checkpoint.threshold, checkpoint.training) == (("boat", "bøje"), 0.3, {"steps": 7})
    for place, (name, tensor) in enumerate(sorted(checkpoint.network().state_dict().items())):
        assert (tensor == ((place + 1) / 4096 if tensor.is_floating_point() else 0)).all(), name


def test_saving_keeps_every_tensor(shipped, tmp_path):
    shipped.save(tmp_path / "copy.safetensors")
    torch.testing.assert_close(Checkpoint.load(tmp_path / "copy.safetensors").tensors, shipped.tensors, atol=0, rtol=0)
    assert [path.name for path in tmp_path.iterdir()] == ["copy.safetensors"]


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        (None, "not a vrf_perception checkpoint"),
        (VERSION_1 | {"version": "2"}, "upgrade"),
        (VERSION_1 | {"architecture": "{"}, "damaged metadata"),
        (VERSION_1 | {"threshold": "7"}, "damaged metadata"),
        (VERSION_1 | {"int8_ranges": '{"a": [[0, NaN, 0, 1]]}'}, "damaged metadata"),
        (VERSION_1 | {"int8_ranges": "[]"}, "damaged metadata"),
        (VERSION_1, "does not fit"),
    ],
)
def test_a_foreign_or_damaged_file_is_named_as_such(tmp_path, metadata, cause):
    with pytest.raises(ConfigError, match=cause):
        Checkpoint.load(written(tmp_path, metadata)).network()


def test_a_truncated_file_and_a_pickle_are_refused(tmp_path):
    (tmp_path / "half").write_bytes(shipped_weights("mfa_yolo_n").read_bytes()[:100_000])
    torch.save({"x": torch.ones(2)}, tmp_path / "best.pt")
    for name, cause in (("half", "corrupt"), ("best.pt", "is a pickle")):
        with pytest.raises(ConfigError, match=cause):
            Checkpoint.load(tmp_path / name)


@pytest.mark.parametrize("name", ["vrf_detr", "mfa_yolo_n", "mfa_yolo_n_thermal"])
def test_a_shipped_file_whose_last_tenth_is_zeros_is_refused(name, tmp_path):
    data = shipped_weights("mfa_yolo_n").with_stem(name).read_bytes()
    (tmp_path / "damaged").write_bytes(data[: len(data) * 9 // 10].ljust(len(data), b"\0"))
    with pytest.raises(ConfigError, match=r"corrupt.*digest"):
        Checkpoint.load(tmp_path / "damaged")


def test_a_file_name_in_latin_1_is_read(shipped, tmp_path):
    shipped.save(path := tmp_path / os.fsdecode(b"v\xe9lo.safetensors"))
    assert Checkpoint.load(path).int8_ranges == shipped.int8_ranges != {}


def test_thermal_names_the_shipped_thermal_weights():
    checkpoint, _ = find_checkpoint(None, "Thermal")
    assert checkpoint.class_names == ("person", "car", "bicycle", "other-vehicle")
    assert "HIT-UAV" in checkpoint.training["data"]
    with pytest.raises(ConfigError, match="holds mfa_yolo_n, not vrf_detr"):
        find_checkpoint("vrf_detr", "thermal")


def test_non_finite_weights_are_refused(shipped):
    tensors = shipped.tensors | {"head.level_scale": torch.tensor([1, torch.nan, 1])}
    with pytest.raises(ConfigError, match="level_scale is not finite"):
        dataclasses.replace(shipped, tensors=tensors).network()


def test_a_model_without_weights_says_how_to_get_some():
    with pytest.raises(ConfigError, match="vrf train DATA --model mfa_yolo_m"):
        find_checkpoint("MFA-YOLO-m", None)


def test_weights_name_their_own_model_and_refuse_another():
    path = shipped_weights("mfa_yolo_n")
    assert find_checkpoint(None, path)[0].architecture.model == "mfa_yolo_n"
    with pytest.raises(ConfigError, match="holds mfa_yolo_n, not vrf_detr"):
        find_checkpoint("vrf_detr", path)


def test_an_onnx_file_is_not_called_a_corrupt_checkpoint(tmp_path):
    (path := tmp_path / "best.onnx").write_bytes(b"\x08\x09")
    with pytest.raises(ConfigError, match="is an ONNX file"):
        Checkpoint.load(path)
