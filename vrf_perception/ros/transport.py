"""DDS settings for large frames, and private ROS domains for the tools that start their own node."""

import contextlib
import ctypes
import importlib.metadata
import os
import random
import shutil
import socket
from collections.abc import Iterator
from pathlib import Path

from vrf_perception.errors import ConfigError
from vrf_perception.files import shipped_file

PROFILE_VARIABLES = ("FASTDDS_DEFAULT_PROFILES_FILE", "FASTRTPS_DEFAULT_PROFILES_FILE")  # Kilted and later; earlier
SEGMENT_BYTES = 128 * 2**20  # segment_size in config/fastdds.xml: five 4K frames
SHARED_MEMORY = Path("/dev/shm")

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # option numbers in glibc's malloc.h


def profile_path() -> Path:
    return shipped_file("config/fastdds.xml")


def profile_variable() -> str:
    """The variable from which this ROS 2 reads a Fast DDS profile. Kilted, with rclpy 9, warns about the old one."""
    versions = [int(rclpy.version.split(".")[0]) for rclpy in importlib.metadata.distributions(name="rclpy")]
    return PROFILE_VARIABLES[0] if versions and versions[0] >= 9 else PROFILE_VARIABLES[1]


def cure_for_loss() -> str:
    return f"start the camera with the DDS profile: export {profile_variable()}={profile_path()}"


def has_room_for_segment() -> bool:
    return SHARED_MEMORY.is_dir() and shutil.disk_usage(SHARED_MEMORY).free >= 2 * SEGMENT_BYTES


def profile_environment() -> dict[str, str]:
    """The variable that selects the profile, unless the user has set up the transport or it would not fit."""
    chosen = any(os.environ.get(name) for name in (*PROFILE_VARIABLES, "FASTDDS_BUILTIN_TRANSPORTS"))
    chosen |= any(Path(f"DEFAULT_{name}_PROFILES.xml").exists() for name in ("FASTDDS", "FASTRTPS"))
    # Humble confines only its own UDP transport to the loopback, and would leave the profile's open.
    if chosen or os.environ.get("ROS_LOCALHOST_ONLY") == "1" or not has_room_for_segment():
        return {}
    return {profile_variable(): str(profile_path())}


def keep_frame_memory() -> None:
    """Makes malloc reuse frame-sized blocks. By default each is mapped anew: 5 ms of page faults at 1080p."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt is not None:
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 512 * 2**20)


def loopback_environment(domain_id: int) -> dict[str, str]:
    """The variables that keep a process on this machine, in the given domain."""
    variables = {"ROS_DOMAIN_ID": str(domain_id), "ROS_STATIC_PEERS": "", "ROS_DISCOVERY_SERVER": ""}
    if os.environ.get("ROS_DISTRO") == "humble":
        profiles = {name: "" for name in PROFILE_VARIABLES if name in os.environ}  # they would not be confined
        return variables | profiles | {"ROS_LOCALHOST_ONLY": "1"}
    return variables | {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"} | profile_environment()


@contextlib.contextmanager
def private_domain() -> Iterator[int]:
    """A domain that nothing on this machine uses, reserved against other callers by holding its last UDP port."""
    for domain_id in random.sample(range(1, 101), 100):
        base = 7400 + 250 * domain_id
        with socket.socket(type=socket.SOCK_DGRAM) as reservation:
            try:
                reservation.bind(("127.0.0.1", base + 249))
                for port in (base, *range(base + 10, base + 42, 2)):  # multicast, and the first participants
                    with socket.socket(type=socket.SOCK_DGRAM) as probe:
                        probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            if str(domain_id) != os.environ.get("ROS_DOMAIN_ID"):
                yield domain_id
                return
    raise ConfigError("every ROS domain on this machine is in use")


@contextlib.contextmanager
def environment(variables: dict[str, str]) -> Iterator[None]:
    """Sets environment variables inside the block. They are the only way to give rclpy transport settings."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)
