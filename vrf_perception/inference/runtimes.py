"""Imports of the optional inference runtimes. Both report usage to their makers unless stopped before they load."""

import importlib
import importlib.util
import os
import sys
from types import ModuleType
from typing import cast


def installed(*modules: str) -> bool:
    return all(importlib.util.find_spec(module) is not None for module in modules)


def import_openvino() -> ModuleType:
    sys.modules.setdefault("openvino_telemetry", cast(ModuleType, None))  # OpenVINO then uses its own silent stub
    return importlib.import_module("openvino")


def import_onnxruntime() -> ModuleType:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return importlib.import_module("onnxruntime")
