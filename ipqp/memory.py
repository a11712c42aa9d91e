"""Refuses work that cannot fit in memory, before anything is allocated for it."""

import contextlib
import sys
from pathlib import Path

import psutil

SMALL = 1 << 26  # Below this, asking the system would be a noticeable part of the solve.
CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available() -> int:
    """Bytes that this process can still take, under its own cap and any container's."""
    used = psutil.Process().memory_info()
    room = [int(psutil.virtual_memory().available)]
    if sys.platform == "linux":
        address_space = psutil.Process().rlimit(psutil.RLIMIT_AS)[0]
        if address_space != psutil.RLIM_INFINITY:
            room.append(address_space - used.vms)
        for limit in CONTAINER_LIMITS:
            with contextlib.suppress(OSError, ValueError):  # No such file, or "max".
                room.append(int(Path(limit).read_text()) - used.rss)
    return max(min(room), 0)


def require(n_bytes: float, what: str, advice: str = "") -> None:
    """Raise `MemoryError`, with both sizes, unless `what` can have `n_bytes`."""
    if n_bytes > SMALL and n_bytes > (room := available()):
        raise MemoryError(
            f"{what} needs {n_bytes / 2**30:,.2f} GiB, "
            f"but {room / 2**30:,.2f} GiB is available. {advice}".rstrip()
        )
