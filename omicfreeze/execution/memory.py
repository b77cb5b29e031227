"""Read the memory that a run may use: from the operating system, the control groups and the resource limits."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import psutil

CGROUP_MEMBERSHIP_PATH = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_FILES = {
    "": ("memory.max", "memory.current", ("active_file", "inactive_file")),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")),
}
"""By controller (none in cgroup v2): the files of the limit and usage, and the page cache's `memory.stat` keys."""


@dataclass(frozen=True)
class MemoryLimits:
    available_bytes: float
    """What this process and its workers can still allocate together, without swapping."""
    address_space_bytes: float = math.inf
    """The limit on the virtual size of each process."""


def _iter_cgroup_available_bytes() -> Iterator[int]:
    """Yield the limit minus the unreclaimable usage of this process's cgroup, and of each ancestor with a limit."""
    for line in CGROUP_MEMBERSHIP_PATH.read_text().splitlines() if CGROUP_MEMBERSHIP_PATH.exists() else ():
        _, controllers, name = line.split(":", 2)
        for controller in CGROUP_FILES.keys() & controllers.split(","):
            limit_file, usage_file, cache_keys = CGROUP_FILES[controller]
            # A container may mount its own cgroup as the root, although `name` is relative to the host's.
            for cgroup in (path := PurePosixPath(name.lstrip("/")), *path.parents):
                directory = CGROUP_ROOT / controllers / cgroup
                try:
                    limit, usage = (int((directory / file).read_text()) for file in (limit_file, usage_file))
                    statistics = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
                except OSError, ValueError:  # The cgroup is not mounted, or its limit is "max".
                    continue
                yield max(limit - usage + sum(int(statistics.get(key, 0)) for key in cache_keys), 0)


def read_memory_limits() -> MemoryLimits:
    available_bytes = min([psutil.virtual_memory().available, *_iter_cgroup_available_bytes()])
    if not hasattr(psutil, "RLIMIT_AS"):  # macOS and Windows enforce no such limit.
        return MemoryLimits(available_bytes)
    soft_limit = psutil.Process().rlimit(psutil.RLIMIT_AS)[0]
    return MemoryLimits(available_bytes, math.inf if soft_limit == psutil.RLIM_INFINITY else soft_limit)
