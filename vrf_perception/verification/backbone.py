"""Where DINOv2-small's weights come from: a folder that the user names, or the hub's cache, which is filled once."""

import contextlib
import hashlib
import logging
import os
from pathlib import Path

from vrf_perception.errors import ConfigError
from vrf_perception.installing import how_to_install

REPOSITORY = "facebook/dinov2-small"
REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
FILE = "model.safetensors"
SHA256 = "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"
FOLDER_VARIABLE = "VRF_BACKBONE"
HOW_TO_GET = (
    "run `vrf doctor --verify true` once with a network, "
    f"or save https://huggingface.co/{REPOSITORY}/resolve/{REVISION}/{FILE} in a folder and set {FOLDER_VARIABLE} to it"
)

log = logging.getLogger(__name__)


class NoBackboneError(ConfigError):
    """The weights cannot be had, or are not the pinned ones."""


def read_backbone(download: bool = True) -> bytes:
    """The content of the pinned file. The network is used only if no folder is named and the cache lacks the file."""
    folder = os.environ.get(FOLDER_VARIABLE)
    path = Path(folder, FILE).expanduser() if folder else _from_hub(download)
    try:
        content = path.read_bytes()
    except OSError as error:
        raise NoBackboneError(f"verify cannot read {path} ({error.strerror}): {HOW_TO_GET}") from None
    if hashlib.sha256(content).hexdigest() != SHA256:
        raise NoBackboneError(f"{path.resolve()} is damaged, or is not {REPOSITORY}: remove it, then {HOW_TO_GET}")
    return content


def _from_hub(download: bool) -> Path:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # the library reads it as it loads
    try:
        from huggingface_hub import hf_hub_download
    except ModuleNotFoundError:
        raise NoBackboneError(f"verify needs huggingface_hub: {how_to_install('huggingface_hub')}") from None
    with contextlib.suppress(OSError):
        return Path(hf_hub_download(REPOSITORY, FILE, revision=REVISION, local_files_only=True))
    if not download:
        raise NoBackboneError(f"{REPOSITORY} has not been fetched: {HOW_TO_GET}")
    log.info("fetching %s (88 MB) for verify; later runs need no network", REPOSITORY)
    try:
        return Path(hf_hub_download(REPOSITORY, FILE, revision=REVISION, token=False))
    except Exception as error:  # the types depend on the HTTP client of the library's version
        raise NoBackboneError(f"verify needs {REPOSITORY}, which could not be fetched: {HOW_TO_GET}") from error
