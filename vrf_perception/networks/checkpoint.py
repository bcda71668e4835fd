"""The checkpoint format: one safetensors file that describes itself. Nothing is ever unpickled.

Version 1 has these metadata keys: `format` ("vrf_perception"), `version`, and, as JSON, `architecture`,
`class_names`, `threshold` and `training`. A file may also have `digest` and, as JSON, `int8_ranges`.
Matrices are stored in fp16 and vectors in fp32.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
import math
import os
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import safetensors.torch
import torch
from torch import Tensor, nn

from vrf_perception import settings
from vrf_perception.errors import ConfigError
from vrf_perception.files import replacing, shipped_file
from vrf_perception.networks.architecture import Architecture

FORMAT, VERSION = "vrf_perception", 1
LONGEST_HEADER = 100_000_000  # bytes; safetensors' own limit
NAMED_WEIGHTS = {"thermal": "mfa_yolo_n_thermal"}  # shipped files that `weights` can name


class Int8Range(NamedTuple):
    """The calibrated range of a layer's input, and of its output before the activation. Each includes zero."""

    input_low: float
    input_high: float
    output_low: float
    output_high: float


Int8Ranges = dict[str, list[Int8Range]]  # by layer, one for each time that a forward pass uses it


@dataclass(frozen=True, eq=False)
class Checkpoint:
    architecture: Architecture
    class_names: tuple[str, ...]
    threshold: float
    tensors: dict[str, Tensor]
    training: dict[str, Any] = field(default_factory=dict)
    int8_ranges: Int8Ranges = field(default_factory=dict)  # empty until `vrf calibrate`

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Checkpoint:
        path = Path(path).expanduser()
        if not path.is_file():
            raise ConfigError(f"no checkpoint file at {path}")
        if path.suffix.lower() in (".pt", ".pth"):
            command = f"yolo export model={shlex.quote(str(path))} format=onnx"
            raise ConfigError(
                f"{path} is a pickle, which can run code, so it is never opened: use the file from `{command}`"
            )
        if path.suffix.lower() == ".onnx":
            raise ConfigError(f"{path} is an ONNX file, which only detects: this needs a .safetensors checkpoint")
        try:
            with path.open("rb") as file:  # opened once, since training may replace the file at any moment
                metadata = _read_metadata(file)
                file.seek(0)
                tensors = safetensors.torch.load(file.read())  # safetensors itself opens only names in UTF-8
        except (safetensors.SafetensorError, OSError, AttributeError, KeyError, ValueError) as error:
            raise ConfigError(f"{path} is corrupt, or is not a safetensors file ({error})") from None
        if metadata.get("format") != FORMAT:
            raise ConfigError(f"{path} is not a vrf_perception checkpoint; `vrf train` writes them")
        if metadata.get("version") != str(VERSION):
            raise ConfigError(f"{path} has format version {metadata.get('version')}: upgrade vrf_perception to read it")
        if "digest" in metadata and metadata["digest"] != _digest(tensors):
            raise ConfigError(f"{path} is corrupt: its tensors do not match their stored digest; copy it again")
        try:
            return cls(
                Architecture(**json.loads(metadata["architecture"])),
                tuple(json.loads(metadata["class_names"])),
                settings.within("threshold", json.loads(metadata["threshold"]), (0, 1)),
                tensors,
                json.loads(metadata["training"]),
                _parse_ranges(metadata.get("int8_ranges", "{}")),
            )
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ConfigError(f"{path} has damaged metadata ({error!r})") from None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the whole file or nothing."""
        described = {
            "architecture": dataclasses.asdict(self.architecture),
            "class_names": self.class_names,
            "threshold": self.threshold,
            "training": self.training,
        } | ({"int8_ranges": self.int8_ranges} if self.int8_ranges else {})
        metadata = {"format": FORMAT, "version": str(VERSION)} | {k: json.dumps(v) for k, v in described.items()}
        tensors = {k: (v.half() if v.dim() > 1 else v).detach().cpu().contiguous() for k, v in self.tensors.items()}
        with replacing(Path(path)) as draft:
            draft.write_bytes(safetensors.torch.save(tensors, metadata | {"digest": _digest(tensors)}))

    def digest(self) -> str:
        """Identifies the tensors."""
        return _digest(self.tensors)

    def network(self) -> nn.Module:
        """The trained network: fp32, on the CPU, in evaluation mode."""
        with torch.random.fork_rng(devices=[]):  # loading leaves the caller's random numbers alone
            network = self.architecture.build(len(self.class_names))
        wanted = {name: tensor.shape for name, tensor in network.state_dict().items()}
        found = {name: tensor.shape for name, tensor in self.tensors.items()}
        if wrong := sorted(name for name in wanted | found if wanted.get(name) != found.get(name)):
            raise ConfigError(
                f"the checkpoint does not fit {self.architecture.model} with {len(self.class_names)} classes: "
                f"{len(wrong)} tensors differ, the first being {wrong[0]}"
            )
        if damaged := next((name for name, tensor in self.tensors.items() if not tensor.isfinite().all()), None):
            raise ConfigError(f"the checkpoint is corrupt: {damaged} is not finite")
        network.load_state_dict(self.tensors)
        return network.eval()


def _read_metadata(file: BinaryIO) -> dict[str, str]:
    """Reads only the header, so that a large file of another kind is refused at once."""
    if (length := int.from_bytes(file.read(8), "little")) > LONGEST_HEADER:
        raise ValueError("it has no header")
    return json.loads(file.read(length)).get("__metadata__") or {}


def _digest(tensors: dict[str, Tensor]) -> str:
    content = hashlib.sha256()
    for _, tensor in sorted(tensors.items()):
        content.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().tobytes())
    return content.hexdigest()[:16]


def _parse_ranges(text: str) -> Int8Ranges:
    ranges = {layer: [Int8Range(*use) for use in uses] for layer, uses in json.loads(text).items()}
    for layer, uses in ranges.items():
        if not all(-math.inf < low <= 0 <= high < math.inf for use in uses for low, high in (use[:2], use[2:])):
            raise ValueError(f"the INT8 range of {layer} is {uses}")
    return ranges


def shipped_weights(model: str) -> Path:
    """The file of a model's shipped weights."""
    model = settings.choose("model", model, settings.MODELS)
    if (path := shipped_file(f"models/{model}.safetensors")).is_file():
        return path
    raise ConfigError(
        f"{model} ships without weights: train some with `vrf train DATA --model {model}`, "
        "and pass the result as `weights` (--weights FILE, weights:=FILE)"
    )


def find_checkpoint(model: str | None, weights: str | os.PathLike[str] | None) -> tuple[Checkpoint, Path]:
    """The checkpoint that a user's `model` and `weights` ask for, and its file.

    `weights` is a path or one of `NAMED_WEIGHTS`. A file with such a name is reached as `./thermal`.
    """
    model = settings.choose("model", model, settings.MODELS) if model else None
    if name := NAMED_WEIGHTS.get(str(weights).strip().lower()):
        path = shipped_file(f"models/{name}.safetensors")
    else:
        path = Path(weights).expanduser() if weights else shipped_weights(model or settings.DEFAULT_MODEL)
    checkpoint = Checkpoint.load(path)
    if model not in (None, checkpoint.architecture.model):
        raise ConfigError(f"{path} holds {checkpoint.architecture.model}, not {model}: leave the model unset")
    return checkpoint, path
