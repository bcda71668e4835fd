"""Checks an installation, and gives the fix for each problem. It must run where torch or ROS is missing or broken."""

import contextlib
import importlib
import importlib.metadata
import importlib.util
import io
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
from vrf_perception.installing import how_to_install, major_version, on_system_python
from vrf_perception.ros import transport
from vrf_perception.ros.transport import losses, profiles, shared_memory
from vrf_perception.verification import backbone

MESSAGE_TYPES = {  # one message of each package; LabelInfo also proves that vision_msgs is version 4 or later
    "sensor_msgs": "Image",
    "diagnostic_msgs": "DiagnosticArray",
    "nav_msgs": "Odometry",
    "tf2_msgs": "TFMessage",
    "visualization_msgs": "ImageMarker",
    "vision_msgs": "LabelInfo",
    "vrf_msgs": "FrameTiming",
}
REQUIRED = ("cv2", "scipy.optimize", "safetensors", "simplejpeg", "pymap3d", "yaml")
OPTIONAL = {  # each module's extra in pyproject.toml, and its use
    "av": ("", "video"),
    "rosbags": ("eval", "a bag"),
    "hotcoco": ("eval", "scoring"),
    "motrics": ("eval", "scoring"),
}
JETSON_TORCH = "install NVIDIA's build instead (docs/jetson.md)"


@dataclass(frozen=True)
class Finding:
    verdict: Literal["ok", "warn", "FAIL"]
    subject: str
    detail: str
    fix: str = ""


def report(detector_options: Mapping[str, Any]) -> int:
    """Prints each finding as it is made. Returns 1 if the node would not run, else 0."""
    failed = _show(check_libraries()) or _show(check_inference(detector_options))  # the detector needs the libraries
    _show(check_backbone())
    return int(_show(check_ros()) or failed)


def _show(findings: Iterator[Finding]) -> bool:
    """Prints the findings, and returns whether any is a failure."""
    failed = False
    for finding in findings:
        print(f"{finding.verdict:<5} {finding.subject:<12} {finding.detail}", flush=True)
        if finding.fix:
            print(f"{'':<5} {'fix:':<12} {finding.fix}", flush=True)
        failed |= finding.verdict == "FAIL"
    return failed


def check_libraries() -> Iterator[Finding]:
    """The libraries beside torch, and the two that pip can leave in a state that breaks `colcon build`."""
    yield from _unusable({module: how_to_install(module.partition(".")[0]) for module in REQUIRED})
    for module, (extra, use) in OPTIONAL.items():
        if importlib.util.find_spec(module) is None:
            yield Finding("warn", module, f"it is missing, and {use} needs it", how_to_install(module, extra))
    setuptools, packaging = major_version("setuptools"), major_version("packaging")
    if major_version("colcon-core") is not None and setuptools and packaging:
        fix = how_to_install("setuptools") if on_system_python() else "pip install 'setuptools<80' 'packaging>=24.2'"
        if setuptools >= 71 and packaging < 22:  # from 71, setuptools prefers that copy to its own
            yield Finding("warn", "colcon", f"setuptools {setuptools} cannot build beside packaging {packaging}", fix)
        elif setuptools >= 80:
            yield Finding("warn", "colcon", f"it does not support setuptools {setuptools}", fix)


def check_inference(options: Mapping[str, Any]) -> Iterator[Finding]:
    if missing := list(_unusable({"torch": f"{how_to_install('torch')}; on a Jetson, {JETSON_TORCH}"})):
        yield from missing
        return
    import torch

    from vrf_perception.inference.devices import cuda_problem, on_jetson

    if torch.__version__ < "2.3.0a0":  # torch compares it as a version
        yield Finding(
            "FAIL", "torch", f"{torch.__version__} is too old", f"pip install 'torch>=2.3'; on a Jetson, {JETSON_TORCH}"
        )
        return
    try:
        torch.from_numpy(np.zeros(1))
    except RuntimeError:
        yield Finding("FAIL", "torch", f"it cannot use NumPy {np.__version__}", _numpy_fix())
        return
    yield Finding("ok", "torch", f"{torch.__version__}, NumPy {np.__version__}, Python {sys.version.split()[0]}")

    if problem := cuda_problem():
        yield Finding("FAIL" if on_jetson() else "warn", "CUDA", "not usable: the CPU is used", problem)
    else:
        yield Finding("ok", "CUDA", f"{torch.version.cuda} on {torch.cuda.get_device_name()}")
    yield from _check_precision(options)


def _check_precision(options: Mapping[str, Any]) -> Iterator[Finding]:
    """Builds the detector, whose start-up compares the chosen precision and back end with fp32."""
    log, records = logging.getLogger("vrf_perception"), logging.handlers.BufferingHandler(capacity=1000)
    records.setLevel(logging.WARNING)
    log.addHandler(records)
    propagate, log.propagate = log.propagate, False
    try:
        detector = vrf_perception.Detector(**options)
        detector(np.zeros((1080, 1920, 3), np.uint8))  # a back end that takes minutes is built only for a frame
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
        yield Finding("warn", "back end", "plain torch is the slowest on a CPU", how_to_install("openvino", "cpu"))
    detector.close()


def check_backbone() -> Iterator[Finding]:
    """Whether `verify` would work without a network. It fetches nothing."""
    try:
        backbone.read_backbone(download=False)
    except backbone.NoBackboneError as error:
        yield Finding("warn", "verify", "people cannot be verified without a network", str(error))
    else:
        yield Finding("ok", "verify", f"{backbone.REPOSITORY} is here, and needs no network")


def check_ros() -> Iterator[Finding]:
    source = "source /opt/ros/DISTRO/setup.bash; without ROS 2, run make setup and use scripts/in-env"
    if missing := list(_unusable({"rclpy": source})):
        yield from missing
        return
    from rclpy.type_support import check_is_valid_msg_type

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
    middleware = transport.middleware()
    yield Finding("ok", "ROS 2", f"{middleware} with {', '.join(usable)}")
    if middleware == profiles.FAST_DDS:
        yield from check_fast_dds()
    elif middleware == profiles.CYCLONE:
        yield from check_cyclone()
    else:
        yield Finding("warn", "DDS profile", f"none is shipped for {middleware}, which is untested")


def check_fast_dds() -> Iterator[Finding]:
    """Whether a camera started from this shell could send large frames."""
    variable, fix = transport.profile_variable(), losses.export_profile()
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
            if segment < shared_memory.LARGE_BYTES:
                yield Finding("warn", "DDS profile", f"{path} has no shared-memory segment for two 4K frames", fix)
            else:
                yield Finding("ok", "DDS profile", f"{path}, with a segment of {segment >> 20} MiB")
    shared_memory.reclaim()  # as the node would
    if not shared_memory.has_room():
        detail = f"{shared_memory.free_bytes() >> 20} MiB free is too little for the camera's segment and the node's"
        yield Finding("warn", str(shared_memory.FOLDER), detail, losses.ENLARGE_SHARED_MEMORY)


def check_cyclone() -> Iterator[Finding]:
    """Whether the kernel grants the receive buffer that the node asks for."""
    limit = losses.kernel_limit()
    if limit is not None and limit >= losses.RECEIVE_BUFFER_BYTES:
        yield Finding("ok", "DDS profile", f"the node applies {profiles.cyclone_profile_path()} itself")
    else:
        size = "an unknown size" if limit is None else f"{limit >> 10} KiB"
        detail = f"the kernel limits receive buffers to {size}, so larger best-effort frames may be lost"
        yield Finding("warn", "DDS profile", detail, losses.RAISE_KERNEL_LIMIT)


def _unusable(fixes: Mapping[str, str]) -> Iterator[Finding]:
    """Imports each module, and reports those that fail with the given fix, unless NumPy is at fault."""
    for module, fix in fixes.items():
        try:
            with contextlib.redirect_stderr(io.StringIO()):  # NumPy prints a page about a module built for NumPy 1
                importlib.import_module(module)
        except Exception as error:  # a missing shared library is an OSError
            cause = " ".join(str(error).split())[:200]
            if "numpy" in cause.lower():
                cause, fix = f"it was not built for NumPy {np.__version__} ({cause})", _numpy_fix()
            yield Finding("FAIL", module.partition(".")[0], f"it cannot be imported: {cause}", fix)


def _numpy_fix() -> str:
    versions = [found.version for found in importlib.metadata.distributions(name="numpy")]  # in import order
    if len(set(versions)) > 1:
        uninstall = "PIP_BREAK_SYSTEM_PACKAGES=1 pip uninstall numpy"
        return f"pip's NumPy hides the system's {versions[-1]}: {uninstall}; then, {how_to_install('onnx', 'cpu')}"
    return "pip install 'numpy<2'" if np.__version__ >= "2" else "pip install --upgrade numpy"
