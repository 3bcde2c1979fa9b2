"""The most memory that this process could get."""

import os
import resource
from pathlib import Path

from .cgroups import cgroup_limits


def host_memory() -> int:
    """In bytes: the least of the machine's memory, the cgroup's limit, and what `ulimit -v` has left."""
    page = os.sysconf("SC_PAGE_SIZE")
    limits = [page * os.sysconf("SC_PHYS_PAGES")]
    limits += [limit for (limit,) in cgroup_limits("memory", ["memory.limit_in_bytes"], "memory.max")]
    if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(address_space - page * int(Path("/proc/self/statm").read_text().split()[0]))
    return min(limits)
