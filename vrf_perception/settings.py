"""The detector's settings: their names, defaults and limits, shared by the library, the CLI and the node."""

from collections.abc import Sequence
from pathlib import Path

from vrf_perception.errors import ConfigError

MODELS = ("vrf_detr", "mfa_yolo_n", "mfa_yolo_s", "mfa_yolo_m")
PRECISIONS = ("auto", "fp32", "fp16", "bf16")
BACKENDS = ("auto", "eager", "graph", "compiled", "openvino", "onnxruntime")
DEFAULT_MODEL = "vrf_detr"
DEFAULT_RESOLUTION = 960
RESOLUTION_RANGE = (64, 4096)
TILES_RANGE = (1, 6)
MAX_TILED_RESOLUTION = 8192
MAX_DETECTIONS = 500


def choose(name: str, value: str, options: Sequence[str]) -> str:
    """The option that `value` spells, in any case and with dashes or underscores."""
    spelled = str(value).strip().lower().replace("-", "_")
    if spelled not in options:
        raise ConfigError(f"unknown {name} {value!r}: choose from {', '.join(options)}")
    return spelled


def within(name: str, value: float, limits: tuple[float, float]) -> float:
    """`value`, if it is a number inside the inclusive limits."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        raise ConfigError(f"{name} must be a number, not {value!r}") from None
    if not limits[0] <= number <= limits[1]:
        raise ConfigError(f"{name} must be from {limits[0]} to {limits[1]}, not {value}")
    return number


def whole_within(name: str, value: float, limits: tuple[int, int]) -> int:
    """`value`, if it is a whole number inside the inclusive limits."""
    number = within(name, value, limits)
    if not number.is_integer():
        raise ConfigError(f"{name} must be a whole number, not {value}")
    return int(number)


def require_absent(output: Path) -> None:
    """A user's file is never overwritten."""
    if output.exists():
        raise ConfigError(f"{output} exists: remove it, or name another output")
