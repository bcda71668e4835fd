"""Getting large frames through the middleware: profiles, shared memory, the causes of loss, and private domains."""

from vrf_perception.ros.transport.domain import environment, loopback_environment, private_domain, select_dds
from vrf_perception.ros.transport.losses import SilentLosses, cure_for_loss
from vrf_perception.ros.transport.profiles import (
    PROFILE_VARIABLES,
    keep_frame_memory,
    middleware,
    prepare_process,
    profile_environment,
    profile_path,
    profile_variable,
)

__all__ = [
    "PROFILE_VARIABLES",
    "SilentLosses",
    "cure_for_loss",
    "environment",
    "keep_frame_memory",
    "loopback_environment",
    "middleware",
    "prepare_process",
    "private_domain",
    "profile_environment",
    "profile_path",
    "profile_variable",
    "select_dds",
]
