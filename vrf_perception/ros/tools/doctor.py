"""Checks an installation, and gives the fix for each problem. It must run where torch or ROS is missing or broken."""

import importlib
import logging
import logging.handlers
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from xml.etree import ElementTree

import numpy as np

import vrf_perception
from vrf_perception.errors import VrfError
from vrf_perception.ros import transport

MESSAGE_TYPES = {  # one message of each package; LabelInfo also proves that vision_msgs is version 4 or later
    "sensor_msgs": "Image",
    "diagnostic_msgs": "DiagnosticArray",
    "nav_msgs": "Odometry",
    "tf2_msgs": "TFMessage",
    "visualization_msgs": "ImageMarker",
    "vision_msgs": "LabelInfo",
    "vrf_msgs": "FrameTiming",
}
TORCH_FIX = "pip install 'torch>=2.3'; on a Jetson, install NVIDIA's build instead (docs/jetson.md)"
FRAME_BYTES_4K = 3840 * 2160 * 3


@dataclass(frozen=True)
class Finding:
    verdict: Literal["ok", "warn", "FAIL"]
    subject: str
    detail: str
    fix: str = ""


def report(detector_options: Mapping[str, Any]) -> int:
    """Prints each finding as it is made. Returns 1 if the node would not run, else 0."""
    failed = False
    for check in (check_inference(detector_options), check_ros()):
        for finding in check:
            print(f"{finding.verdict:<5} {finding.subject:<12} {finding.detail}", flush=True)
            if finding.fix:
                print(f"{'':<5} {'fix:':<12} {finding.fix}", flush=True)
            failed |= finding.verdict == "FAIL"
    return int(failed)


def check_inference(options: Mapping[str, Any]) -> Iterator[Finding]:
    missing = list(
        _missing({"torch": TORCH_FIX, "cv2": "apt install python3-opencv", "safetensors": "pip install safetensors"})
    )
    if missing:
        yield from missing
        return
    import torch

    from vrf_perception.inference.devices import on_jetson, why_no_cuda

    if torch.__version__ < "2.3.0a0":  # torch compares it as a version
        yield Finding("FAIL", "torch", f"{torch.__version__} is too old", TORCH_FIX)
        return
    try:
        torch.from_numpy(np.zeros(1))
    except RuntimeError:
        yield Finding("FAIL", "torch", f"it cannot use NumPy {np.__version__}", "pip install 'numpy<2'")
        return
    yield Finding("ok", "torch", f"{torch.__version__}, NumPy {np.__version__}, Python {sys.version.split()[0]}")

    if torch.cuda.is_available():
        yield Finding("ok", "CUDA", f"{torch.version.cuda} on {torch.cuda.get_device_name()}")
    else:
        yield Finding("FAIL" if on_jetson() else "warn", "CUDA", "not available: the CPU is used", why_no_cuda())
    yield from _check_precision(options)


def _check_precision(options: Mapping[str, Any]) -> Iterator[Finding]:
    """Builds the detector, whose start-up compares the chosen precision and back end with fp32."""
    log, records = logging.getLogger("vrf_perception"), logging.handlers.BufferingHandler(capacity=1000)
    records.setLevel(logging.WARNING)
    log.addHandler(records)
    propagate, log.propagate = log.propagate, False
    try:
        detector = vrf_perception.Detector(**options)
    except VrfError as error:
        yield Finding("FAIL", "detector", "it cannot be built", str(error))
        return
    finally:
        log.removeHandler(records)
        log.propagate = propagate
    for record in records.buffer:
        fix = f"to start without this, set backend {detector.backend} and precision {detector.precision}"
        yield Finding("warn", "precision", record.getMessage(), fix)
    yield Finding("ok", "precision", detector.description)
    if options.get("backend", "auto") == "auto" and (detector.device, detector.backend) == ("cpu", "eager"):
        yield Finding(
            "warn", "back end", "plain torch is the slowest on a CPU", "in the checkout, pip install '.[cpu]'"
        )
    detector.close()


def check_ros() -> Iterator[Finding]:
    source = "source /opt/ros/DISTRO/setup.bash; without ROS 2, run make setup and use scripts/in-env"
    if missing := list(_missing({"rclpy": source})):
        yield from missing
        return
    from rclpy.type_support import check_is_valid_msg_type
    from rclpy.utilities import get_rmw_implementation_identifier

    usable = []
    for package, name in MESSAGE_TYPES.items():
        try:
            check_is_valid_msg_type(getattr(importlib.import_module(f"{package}.msg"), name))
            usable.append(package)
        except Exception as error:
            fix = f"apt install ros-{os.environ.get('ROS_DISTRO', 'DISTRO')}-{package.replace('_', '-')}"
            if package == "vrf_msgs":
                fix = "colcon build, then source install/setup.bash; or make setup"
            yield Finding("FAIL", package, f"{name} cannot be loaded: {error}", fix)
    middleware = get_rmw_implementation_identifier()
    yield Finding("ok", "ROS 2", f"{middleware} with {', '.join(usable)}")
    if "fastrtps" in middleware:
        yield from check_profile()
    else:
        fix = "if large frames are lost, enlarge its buffers and net.core.rmem_max"
        yield Finding("warn", "DDS profile", f"the shipped one is for Fast DDS, and {middleware} is untested", fix)


def check_profile() -> Iterator[Finding]:
    """Whether a camera started from this shell could send large frames."""
    variable, fix = transport.profile_variable(), transport.cure_for_loss()
    # Kilted still reads the older variable; older releases know only that one.
    path = os.environ.get(variable) or os.environ.get(transport.PROFILE_VARIABLES[1])
    if not path:
        yield Finding("warn", "DDS profile", "none is set, so best-effort frames over 0.5 MB are lost", fix)
    else:
        try:
            sizes = ElementTree.parse(Path(path)).iterfind(".//{*}segment_size")
            segment = max((int(size.text or 0) for size in sizes), default=0)
        except (OSError, ValueError, ElementTree.ParseError) as error:
            yield Finding("FAIL", "DDS profile", f"{path} cannot be read: {error}", fix)
        else:
            if segment < 2 * FRAME_BYTES_4K:
                yield Finding("warn", "DDS profile", f"{path} has no shared-memory segment for two 4K frames", fix)
            else:
                yield Finding("ok", "DDS profile", f"{path}, with a segment of {segment >> 20} MiB")
    if not transport.has_room_for_segment():
        fix = "run `fastdds shm clean`, or start the container with --ipc=host or --shm-size=1g"
        yield Finding("warn", str(transport.SHARED_MEMORY), "it has no room for the profile's segments", fix)


def _missing(fixes: Mapping[str, str]) -> Iterator[Finding]:
    for module, fix in fixes.items():
        try:
            importlib.import_module(module)
        except Exception as error:  # a missing shared library is an OSError
            yield Finding("FAIL", module, f"it cannot be imported: {' '.join(str(error).split())[:200]}", fix)
