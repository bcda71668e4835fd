"""Imports of the optional runtimes. OpenVINO and ONNX Runtime report usage unless stopped before they load."""

import importlib
import importlib.util
import os
import sys
from types import ModuleType
from typing import cast

from vrf_perception.errors import ConfigError


def installed(*modules: str) -> bool:
    return all(importlib.util.find_spec(module) is not None for module in modules)


def import_openvino() -> ModuleType:
    sys.modules.setdefault("openvino_telemetry", cast(ModuleType, None))  # OpenVINO then uses its own silent stub
    return importlib.import_module("openvino")


def import_onnxruntime() -> ModuleType:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return importlib.import_module("onnxruntime")


def import_tensorrt() -> ModuleType:
    try:
        return importlib.import_module("tensorrt")
    except ModuleNotFoundError:
        raise ConfigError("it is not installed: JetPack has it, and elsewhere pip install tensorrt onnx") from None
