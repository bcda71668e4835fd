"""Finding frames that the middleware loses without saying so, and the cure for each cause of loss."""

import ctypes
import shlex
import socket
from collections.abc import Iterable
from pathlib import Path

from vrf_perception.ros.transport import shared_memory
from vrf_perception.ros.transport.profiles import (
    CYCLONE,
    FAST_DDS,
    cyclone_profile_path,
    middleware,
    profile_path,
    profile_variable,
)

RECEIVE_BUFFER_BYTES = 32 * 2**20  # SocketReceiveBufferSize in config/cyclonedds.xml: one 4K frame
KERNEL_LIMIT = Path("/proc/sys/net/core/rmem_max")
RAISE_KERNEL_LIMIT = f"sudo sysctl -w net.core.rmem_max={RECEIVE_BUFFER_BYTES}"
ENLARGE_SHARED_MEMORY = "start the container with --ipc=host or --shm-size=1g"

# From linux/socket.h and linux/sock_diag.h: the option that gives a socket's memory counters, and two of its nine.
_SO_MEMINFO, _BUFFER_SIZE, _DROPS = 55, 1, 8
_getsockopt = ctypes.CDLL(None).getsockopt  # a Python socket would take the middleware's descriptor for its own


class SilentLosses:
    """Counts best-effort frames lost on Cyclone DDS, which reports none.

    A frame arrives there as a burst of UDP datagrams, and is lost if the receive buffer overflows. The kernel counts
    those drops for each socket. All topics of a process share the sockets, so the count is a lower bound for the
    process, and cannot tell its cameras apart.
    """

    def __init__(self) -> None:
        self._sockets = _udp_sockets() if middleware() == CYCLONE else []
        self._drops = _drops(self._sockets)

    def poll(self) -> int:
        """1 if datagrams were dropped since the last call, else 0. It takes microseconds, so call it often."""
        before, self._drops = self._drops, _drops(self._sockets)
        return int(self._drops > before)


def kernel_limit() -> int | None:
    """The largest receive buffer that a process may ask for, in bytes. Some containers hide it."""
    return int(KERNEL_LIMIT.read_text()) if KERNEL_LIMIT.exists() else None


def export_profile() -> str:
    return f"start the camera with the DDS profile: export {profile_variable()}={shlex.quote(str(profile_path()))}"


def cure_for_loss(publishers: Iterable[bytes] = ()) -> str | None:
    """What to change so that large frames from the publishers with these GIDs arrive. None if no setting is wrong."""
    if middleware() == CYCLONE:
        return _cure_on_cyclone()
    if middleware() != FAST_DDS:
        return f"enlarge the buffers of {middleware()}, or let the camera publish reliably or compressed"
    if (gids := list(publishers)) and all(map(shared_memory.has_large_segment, gids)):
        return None
    if (free := shared_memory.free_bytes()) < shared_memory.SEGMENT_BYTES:
        return f"{ENLARGE_SHARED_MEMORY}: {shared_memory.FOLDER} has only {free >> 20} MiB free"
    return export_profile()


def _cure_on_cyclone() -> str | None:
    """The buffer is the receiver's, so the cure is on the node's side."""
    sockets = _udp_sockets()
    size = max((_option(fd, _SO_MEMINFO)[_BUFFER_SIZE] for fd in sockets), default=0) // 2  # Linux reports double
    if size >= RECEIVE_BUFFER_BYTES or not _drops(sockets):
        return None
    limit, cures = kernel_limit(), []
    if limit is not None and size < limit:
        cures.append(f"give the node a CYCLONEDDS_URI with the SocketReceiveBufferSize of {cyclone_profile_path()}")
    if limit is None or limit < RECEIVE_BUFFER_BYTES:
        cures.append(f"run `{RAISE_KERNEL_LIMIT}`")
    return f"{', '.join(cures)}, and restart the node: its UDP receive buffer of {size >> 10} KiB overflows"


def _udp_sockets() -> list[int]:
    descriptors = [int(path.name) for path in Path("/proc/self/fd").iterdir()]
    return [fd for fd in descriptors if _option(fd, socket.SO_PROTOCOL)[0] == socket.IPPROTO_UDP]


def _drops(sockets: list[int]) -> int:
    return sum(_option(fd, _SO_MEMINFO)[_DROPS] for fd in sockets)


def _option(fd: int, name: int) -> ctypes.Array:
    """A socket option as up to nine integers. They are zeros if `fd` is not a socket."""
    values = (ctypes.c_uint32 * 9)()
    _getsockopt(fd, socket.SOL_SOCKET, name, values, ctypes.byref(ctypes.c_uint32(ctypes.sizeof(values))))
    return values
