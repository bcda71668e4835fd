"""Imports point one way, and the heavy ones stay where they belong."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "vrf_perception"
LAYERS = [
    {"errors", "detections", "class_names", "stamps", "installing", "threads"},
    {"files", "settings"},
    {"media", "networks"},
    {"datasets", "simulation", "tracking", "geo"},
    {"verification"},
    {"inference", "messages"},
    {"bags", "shared_detector"},
    {"pipeline"},
    {"live"},
    {"annotate", "evaluation", "survey"},
    {"training"},
    {"ros"},
    {"benchmark"},
    {"cli"},
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names}


@pytest.fixture(scope="module")
def imports():
    """(file, its part of the package, the imported name split at its dots)"""
    found = []
    for path in sorted(set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}):
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                found += [(path.name, part, f"{prefix}{alias.name}".split(".")) for alias in node.names]
    return found


def test_imports_point_down(imports):
    own = [
        (file, part, name[1])
        for file, part, name in imports
        if name[0] == "vrf_perception" and name[1:2] not in ([], [part])
    ]
    assert len(own) > 100
    assert [(file, part, target) for file, part, target in own if LEVEL[target] >= LEVEL[part]] == []


@pytest.mark.parametrize(
    ("library", "parts"),
    [
        ("rclpy", {"ros"}),
        ("torch", {"networks", "verification", "inference", "training", "ros", "benchmark", "doctor"}),
        ("torchvision", {"training"}),
        ("cv_bridge", set()),
        ("ultralytics", set()),
        ("pickle", {"inference"}),  # for the pipe to its own child process; no file is ever unpickled
        ("openvino", set()),  # both load through inference.runtimes, which turns their usage reports off
        ("onnxruntime", set()),
        ("tensorrt", set()),
    ],
)
def test_a_library_is_imported_only_where_it_belongs(imports, library, parts):
    assert {part for _, part, name in imports if name[0] == library} <= parts
