"""Ranks, from a process group or from the variables of torchrun, srun and mpirun."""

import os
import re
import sys
from collections.abc import Sequence
from typing import TypeVar

from ...errors import UsageError

T = TypeVar("T")


def env_int(*names: str) -> int | None:
    """Returns the first of these environment variables that is set, as an integer."""
    for name in names:
        if value := os.environ.get(name):
            try:
                return int(value)
            except ValueError:
                raise UsageError(f"{name} is {value!r}. Set it to a whole number, or unset it.") from None
    return None


def _place(rank_name: str, size_name: str) -> tuple[int, int] | None:
    """Returns the rank and world size in a launcher's two variables, or None if that launcher is not in use."""
    rank, size = env_int(rank_name), env_int(size_name)
    if (size or 1) == 1 and (rank or 0) <= 0:  # some scripts mark a lone process with RANK=-1
        return (0, 1) if size else None
    if rank is None or size is None or not 0 <= rank < size:
        found = " and ".join(f"{name} is {os.environ.get(name) or 'not set'}" for name in (size_name, rank_name))
        raise UsageError(
            f"{found}, so this process's share of the work is unknown. "
            f"Set {size_name} to the number of processes and {rank_name} to each one's number from 0, or unset both."
        )
    return rank, size


def group_ranks() -> tuple[int, int] | None:
    distributed = sys.modules.get("torch.distributed")  # without torch there is no group
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def launched_ranks() -> tuple[int, int]:
    """Returns this process's rank and the world size of its training run.

    Tasks of srun or mpirun count only once they form a process group, since they could also be separate runs.
    """
    return group_ranks() or _place("RANK", "WORLD_SIZE") or (0, 1)


def launched_size() -> int:
    """Returns the world size of this training run. Unlike `launched_ranks`, it does not need the rank to be set."""
    return group[1] if (group := group_ranks()) else max(env_int("WORLD_SIZE") or 1, 1)


def launched_tasks() -> tuple[int, int]:
    """Returns this process's task number and the task count from any launcher, for work that needs no process group.

    The innermost launcher comes first, as srun may start torchrun or mpirun.
    """
    return _place("RANK", "WORLD_SIZE") or mpirun_tasks() or _srun_tasks() or (0, 1)


def launched_task_count() -> int:
    """Returns the count of `launched_tasks`, even where RANK is not set."""
    return env_int("WORLD_SIZE") or (mpirun_tasks() or _srun_tasks() or (0, 1))[1]


def mpirun_tasks() -> tuple[int, int] | None:
    if env_int("MPI_LOCALNRANKS"):  # MPICH's or Intel's mpirun. srun sets the PMI variables too, even for a shell
        return _place("PMI_RANK", "PMI_SIZE")
    return _place("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")


def _srun_tasks() -> tuple[int, int] | None:
    # SLURM_NTASKS and SLURM_PROCID are also set in a batch script, which runs only once.
    if not env_int("SLURM_STEP_NUM_TASKS") or _is_in_sruns_shell():
        return None
    return _place("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")


def _is_in_sruns_shell() -> bool:
    """`srun --ntasks=8 --pty bash` gives only task 0 a terminal, so a command typed there runs once."""
    task = env_int("SLURM_TASK_PID")
    if "SLURM_PTY_PORT" not in os.environ or env_int("SLURM_PROCID") or task == os.getpid():
        return False
    # An srun or sbatch typed in that shell passes SLURM_PTY_PORT on to its own tasks, which have no terminal.
    try:
        return os.readlink(f"/proc/{task}/fd/0").startswith("/dev/pts/")
    except OSError:
        return True


def array_task() -> tuple[int, int]:
    """This job's place in its SLURM array, and the array's length."""
    own, first, last, step, count = (
        env_int(f"SLURM_ARRAY_TASK_{name}") for name in ("ID", "MIN", "MAX", "STEP", "COUNT")
    )
    if own is None:
        return 0, 1
    first, step, count = first or 0, step or 1, count or 1
    if (last or 0) - first != step * (count - 1):
        raise UsageError("this SLURM array has gaps. Use a plain range such as --array=0-7, or give --shard I/N.")
    return (own - first) // step, count


def find_shard(given: tuple[int, int] | None = None) -> tuple[int, int]:
    """Returns this process's shard and the shard count. Tasks subdivide the `given` shard, or the SLURM array's."""
    shard, shards = given or array_task()
    if not 0 <= shard < shards:
        raise UsageError(f"there is no shard {shard}/{shards}. Shards count from 0, as in 0/2 and 1/2.")
    rank, ranks = launched_tasks()
    # A shard's ranks get consecutive numbers, so the shard covers the same work with any number of ranks.
    return shard * ranks + rank, shards * ranks


def share_of(work: Sequence[T], index: int, shards: int) -> Sequence[T]:
    """Returns a shard's slice of `work`. It depends on nothing else, so shards may vary in batch size and hardware."""
    return work[len(work) * index // shards : len(work) * (index + 1) // shards]


def local_rank() -> int:
    """Returns this process's rank on its node, according to the innermost launcher."""
    return env_int("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID") or 0


def slurm_tasks_on_node() -> int | None:
    layout = os.environ.get("SLURM_STEP_TASKS_PER_NODE")  # such as 4(x2),3 for three nodes
    if layout and not _is_in_sruns_shell():
        counts = [
            int(tasks) for tasks, nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", layout) for _ in range(int(nodes or 1))
        ]
        return counts[min(env_int("SLURM_NODEID") or 0, len(counts) - 1)] if counts else None
    return env_int("SLURM_NTASKS_PER_NODE") if launched_size() > 1 else None


def local_ranks() -> int | None:
    """Returns how many processes the launcher started on this node, or None if the launcher does not say."""
    return env_int("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS") or slurm_tasks_on_node()
