"""The command that installs a missing dependency without breaking the environment that this process runs in."""

import importlib.metadata
import os
import sys

# Ubuntu 24.04's pip needs the variable, and 22.04's would refuse it as an option.
_PIP = "PIP_BREAK_SYSTEM_PACKAGES=1 pip install --user"
# apt's OpenCV and SciPy work only with apt's NumPy, so pip must find versions that accept it.
_KEEP_NUMPY = "numpy==$(python3 -c 'import numpy; print(numpy.__version__)')"
WORKSPACE_COMMAND = f"{_PIP} -r src/vrf_perception/scripts/requirements.txt {_KEEP_NUMPY}"
# These two ask for a newer NumPy than Ubuntu 22.04's, but run on it.
SCORING_COMMAND = f"{_PIP} --no-deps hotcoco motrics"
APT_PACKAGES = {
    "cv2": "opencv",
    "PIL": "pil",
    **{name: name for name in ("jinja2", "numpy", "rasterio", "scipy", "tqdm", "yaml")},
}


def major_version(distribution: str) -> int | None:
    """That of the copy which an import would find, or None if there is none."""
    return next((int(one.version.split(".")[0]) for one in importlib.metadata.distributions(name=distribution)), None)


def on_system_python() -> bool:
    """Whether this is the Python of a ROS from apt, where `pip install .` would replace NumPy and OpenCV."""
    return bool(os.environ.get("ROS_DISTRO")) and sys.prefix == sys.base_prefix


def how_to_install(module: str, extra: str = "") -> str:
    """`extra` is the one in pyproject.toml that holds the module, if any."""
    if not on_system_python():
        return f"in the checkout, run pip install '.[{extra}]'" if extra else "in the checkout, run pip install ."
    if module in APT_PACKAGES:
        return f"sudo apt install python3-{APT_PACKAGES[module]}"
    if module in ("hotcoco", "motrics"):
        return SCORING_COMMAND
    if module == "onnxruntime":
        return f"{_PIP} {module} {_KEEP_NUMPY}"
    return f"in the workspace, run {WORKSPACE_COMMAND}"
