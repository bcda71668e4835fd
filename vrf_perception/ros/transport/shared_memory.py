"""Fast DDS's segments in /dev/shm: whether one more fits, who owns them, and removing those of killed processes.

Each process sends through a segment of its own, `fastdds_ID` (`fastrtps_ID` up to Jazzy). It takes an exclusive flock
on the file `fastdds_ID_el` before it creates the segment, and the kernel releases that lock when the process dies.
"""

import contextlib
import fcntl
import re
import shutil
from pathlib import Path

FOLDER = Path("/dev/shm")
SEGMENT_BYTES = 128 * 2**20  # segment_size in config/fastdds.xml: five 4K frames
LARGE_BYTES = 2 * 3840 * 2160 * 3  # a segment of two 4K frames holds one while the next is written


def free_bytes() -> int:
    return shutil.disk_usage(FOLDER).free if FOLDER.is_dir() else 0


def has_room() -> bool:
    """Whether the profile's segment fits, and leaves room for the camera's, which matters more."""
    return free_bytes() >= 2.1 * SEGMENT_BYTES  # Fast DDS adds 5% for its own bookkeeping


def reclaim() -> None:
    """Removes the segments whose owners have died. Ports are left, as they are small and Fast DDS reuses them."""
    for segment, lock in _segments():
        with contextlib.suppress(OSError), lock.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # raises while the owner lives
            segment.unlink()
            lock.unlink()


def has_large_segment(gid: bytes) -> bool:
    """Whether the Fast DDS publisher with this GID runs on this machine, with a segment for large frames."""
    short_pid = int.from_bytes(gid[4:6], "little")  # Fast DDS writes the low 16 bits of the PID there
    with contextlib.suppress(OSError):
        holders = re.findall(r"FLOCK +\S+ +WRITE +(\d+) +\w+:\w+:(\d+)", Path("/proc/locks").read_text())
        for segment, lock in _segments():
            with contextlib.suppress(OSError):  # its owner may exit at any moment
                owners = [pid for pid, inode in holders if int(inode) == lock.stat().st_ino]
                if segment.stat().st_size >= LARGE_BYTES and any(_own_pid(pid) % 2**16 == short_pid for pid in owners):
                    return True
    return False


def _segments() -> list[tuple[Path, Path]]:
    """Each segment, with its lock file."""
    segments = [path for path in FOLDER.glob("fast*") if re.fullmatch(r"fast(dds|rtps)_[0-9a-f]{16}", path.name)]
    pairs = [(segment, segment.with_name(f"{segment.name}_el")) for segment in segments]
    return [(segment, lock) for segment, lock in pairs if lock.is_file()]


def _own_pid(pid: str) -> int:
    """The PID by which a process knows itself, which differs inside a container."""
    return int(re.findall(r"^(?:NSp|P)id:.*\t(\d+)$", Path("/proc", pid, "status").read_text(), re.MULTILINE)[-1])
