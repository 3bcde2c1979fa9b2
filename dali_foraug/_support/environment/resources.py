"""The cores and memory that this process may use, given CPU affinity, cgroup limits and other ranks on the node."""

import math
import os
import resource
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from .ranks import env_int, launched_size, local_ranks, slurm_tasks_on_node

OWN_CGROUPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_MOST_LOADER_THREADS = 16  # each thread needs its own DALI buffers, and a batch has too few samples for more


def cgroup_limits(controller: str, v1_files: Sequence[str], v2_file: str) -> Iterator[list[int]]:
    """The numbers in these files, for this process's cgroup and each one above it that sets a limit."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        # cgroup v2 lists no controllers. A container may see its own group as the root, whatever the name says.
        root, files = (CGROUP_ROOT / controller, v1_files) if controllers else (CGROUP_ROOT, [v2_file])
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError):
                words = " ".join((root / folder / file).read_text() for file in files).split()
                if words[0].isdigit():  # "max" or -1 means no limit
                    yield [int(word) for word in words]


def cpu_quota() -> float:
    """Returns the tightest CPU limit, in cores, on this process's cgroup and its ancestors, or infinity."""
    limits = cgroup_limits("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"], "cpu.max")
    return min((limit / period for limit, period in limits), default=math.inf)


def usable_cores() -> int:
    """Returns the cores that this process may use, assuming that no other rank shares them."""
    return math.ceil(min(len(os.sched_getaffinity(0)), cpu_quota()))


def cores_of_node() -> int:
    """Returns the cores of all the node's ranks together. A rank that the launcher has pinned sees fewer."""
    if allocated := env_int("SLURM_CPUS_ON_NODE"):
        return allocated
    if (per_task := env_int("SLURM_CPUS_PER_TASK")) and (tasks := slurm_tasks_on_node()):
        return per_task * tasks
    cores = os.sched_getaffinity(0)
    with suppress(OSError):
        cores = cores | os.sched_getaffinity(os.getppid())
    return len(cores)


def ranks_of_node() -> int:
    if counted := local_ranks():
        return counted
    import torch

    world_size = launched_size()
    return min(world_size, torch.cuda.device_count() or world_size)  # one rank to a GPU, or all on this node


def cores_of_rank() -> int:
    return max(min(usable_cores(), math.ceil(min(cores_of_node(), cpu_quota())) // ranks_of_node()), 1)


def default_threads() -> int:
    """Returns the loader's default number of threads."""
    return min(cores_of_rank(), _MOST_LOADER_THREADS)


def limit_torch_threads() -> None:
    """Limits torch's threads for commands that run models, since torch ignores CPU quotas and other ranks."""
    import torch

    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(min(torch.get_num_threads(), cores_of_rank()))


def host_memory() -> int:
    """Returns, in bytes, the least of the machine's memory, the cgroup's limit, and what is left of `ulimit -v`."""
    page = os.sysconf("SC_PAGE_SIZE")
    limits = [page * os.sysconf("SC_PHYS_PAGES")]
    limits += [limit for (limit,) in cgroup_limits("memory", ["memory.limit_in_bytes"], "memory.max")]
    if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(address_space - page * int(Path("/proc/self/statm").read_text().split()[0]))
    return min(limits)
