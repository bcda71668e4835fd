"""The shipped DDS profiles, and the environment variables that select them."""

import ctypes
import functools
import os
from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree

from vrf_perception.files import shipped_file
from vrf_perception.installing import major_version
from vrf_perception.ros.transport import shared_memory

FAST_DDS, CYCLONE = "Fast DDS", "Cyclone DDS"
PROFILE_VARIABLES = ("FASTDDS_DEFAULT_PROFILES_FILE", "FASTRTPS_DEFAULT_PROFILES_FILE")  # Kilted and later; earlier
HUMBLE, KILTED = 3, 9  # their major versions of rclpy

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # option numbers in glibc's malloc.h


@functools.cache
def release() -> int:
    """The ROS 2 release, as rclpy's major version. ROS_DISTRO is not set where ROS came from wheels."""
    return major_version("rclpy") or 0


def middleware_name(implementation: str) -> str:
    """FAST_DDS or CYCLONE for their RMW implementations, and any other implementation's own name."""
    return FAST_DDS if "fastrtps" in implementation else CYCLONE if "cyclonedds" in implementation else implementation


def middleware() -> str:
    """The middleware of this process. It cannot change once rclpy is imported."""
    from rclpy.utilities import get_rmw_implementation_identifier

    return middleware_name(get_rmw_implementation_identifier())


def profile_variable() -> str:
    """The variable from which this ROS 2 reads a Fast DDS profile. Kilted warns about the older one."""
    return PROFILE_VARIABLES[0] if release() >= KILTED else PROFILE_VARIABLES[1]


def profile_path(variables: Mapping[str, str] | None = None) -> Path:
    """The Fast DDS profile for a process with these environment variables, by default this process's."""
    # Humble's ROS_LOCALHOST_ONLY adds a loopback transport to a profile, and would leave the profile's own UDP open.
    confined = release() <= HUMBLE and (variables or os.environ).get("ROS_LOCALHOST_ONLY") == "1"
    return shipped_file("config/fastdds_localhost.xml" if confined else "config/fastdds.xml")


def cyclone_profile_path() -> Path:
    return shipped_file("config/cyclonedds.xml")


def cyclone_profile() -> str:
    """The profile's XML. CYCLONEDDS_URI takes that as well as a path, and would split a path at a comma."""
    return ElementTree.canonicalize(from_file=cyclone_profile_path(), strip_text=True)


def profile_environment() -> dict[str, str]:
    """The variables that apply the profiles to this process, without overriding what the user has set."""
    # Cyclone merges the entries of this list, and later ones win.
    variables = {"CYCLONEDDS_URI": ",".join(filter(None, (cyclone_profile(), os.environ.get("CYCLONEDDS_URI"))))}
    # Fast DDS takes a single profile.
    chosen = any(os.environ.get(name) for name in (*PROFILE_VARIABLES, "FASTDDS_BUILTIN_TRANSPORTS"))
    if os.environ.get("SKIP_DEFAULT_XML_FILE") != "1":
        chosen |= any(Path(f"DEFAULT_{name}_PROFILES.xml").exists() for name in ("FASTDDS", "FASTRTPS"))
    if not chosen and shared_memory.has_room():
        variables[profile_variable()] = str(profile_path())
    return variables


def keep_frame_memory() -> None:
    """Makes malloc reuse frame-sized blocks. By default each is mapped anew: 5 ms of page faults at 1080p."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt is not None:
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)  # bytes: glibc's maximum, and more than a 4K frame
        mallopt(_M_TRIM_THRESHOLD, 512 * 2**20)  # bytes of freed memory that are kept for the next frames


def prepare_process() -> None:
    """Sets this process up to receive large frames. Call it before `rclpy.init`."""
    keep_frame_memory()
    shared_memory.reclaim()
    os.environ.update(profile_environment())
