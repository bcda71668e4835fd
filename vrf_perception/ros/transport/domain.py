"""A private ROS domain on the loopback, for tools that start their own node. No setting of the user's affects it."""

import contextlib
import os
import random
import socket
import sys
from collections.abc import Iterator, Mapping

from vrf_perception.errors import ConfigError
from vrf_perception.ros.transport import profiles, shared_memory

# The variables through which users choose discovery, transports, QoS and security.
_USER_SETTINGS = (
    *("FASTDDS_", "FASTRTPS_", "RMW_FASTRTPS_", "CYCLONEDDS_", "ROS_SECURITY_", "ROS_DISCOVERY_SERVER"),
    *("ROS_SUPER_CLIENT", "ROS2_EASY_MODE", "ROS_STATIC_PEERS", "ROS_LOCALHOST_ONLY"),
)
# Humble only gives Cyclone the loopback interface, which has no multicast. Later releases add this themselves.
_CYCLONE_UNICAST = (
    "<General><AllowMulticast>false</AllowMulticast></General><Discovery><ParticipantIndex>auto</ParticipantIndex>"
    '<Peers><Peer address="127.0.0.1"/></Peers></Discovery>'
)
_CONFINABLE = (profiles.FAST_DDS, profiles.CYCLONE)


def select_dds() -> None:
    """Replaces a middleware such as Zenoh, which needs a router, by ROS's default. Call it before importing rclpy."""
    chosen = os.environ.get("RMW_IMPLEMENTATION", "")
    if chosen and profiles.middleware_name(chosen) not in _CONFINABLE:
        if "rclpy" in sys.modules:
            raise ConfigError(f"a private domain needs Fast DDS or Cyclone DDS, not {chosen}: unset RMW_IMPLEMENTATION")
        del os.environ["RMW_IMPLEMENTATION"]


def loopback_environment(domain_id: int) -> dict[str, str]:
    """The variables that keep a process on this machine, in the given domain. An empty value means: unset it."""
    variables = {name: "" for name in os.environ if name.startswith(_USER_SETTINGS)}
    variables |= {"ROS_DOMAIN_ID": str(domain_id), "CYCLONEDDS_URI": profiles.cyclone_profile()}
    variables["SKIP_DEFAULT_XML_FILE"] = "1"  # or Fast DDS reads a profile from the working directory
    if profiles.release() <= profiles.HUMBLE:
        variables["ROS_LOCALHOST_ONLY"] = "1"
        variables["CYCLONEDDS_URI"] += f",{_CYCLONE_UNICAST}"
    else:
        variables["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    if shared_memory.has_room():
        variables[profiles.profile_variable()] = str(profiles.profile_path(variables))
    return variables


@contextlib.contextmanager
def private_domain() -> Iterator[int]:
    """A domain that nothing on this machine uses, reserved against other callers by holding its last UDP port."""
    for domain_id in random.sample(range(1, 101), 100):  # higher domains' ports may be taken by the kernel
        base = 7400 + 250 * domain_id  # RTPS gives each domain 250 ports from here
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
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Sets environment variables inside the block, and unsets the empty ones. rclpy takes DDS settings no other way."""
    before = {name: os.environ.get(name, "") for name in variables}
    _update(variables)
    try:
        yield
    finally:
        _update(before)


def _update(variables: Mapping[str, str]) -> None:
    for name, value in variables.items():
        if value:
            os.environ[name] = value
        else:
            os.environ.pop(name, None)
