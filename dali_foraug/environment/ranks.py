"""Ranks, from a process group or from the variables of torchrun, srun and mpirun."""

import os
import re
import sys

from ..errors import UsageError


def variable(*names: str) -> int | None:
    """The first of these that is set."""
    for name in names:
        if value := os.environ.get(name):
            try:
                return int(value)
            except ValueError:
                raise UsageError(f"{name} is {value!r}. Set it to a whole number, or unset it.") from None
    return None


def launched_ranks() -> tuple[int, int]:
    """This process's rank, and how many share its training run.

    Tasks of srun or mpirun count only once they form a process group, since they may as well be separate runs.
    """
    distributed = sys.modules.get("torch.distributed")  # without torch there is no group
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    rank, ranks = variable("RANK"), variable("WORLD_SIZE")
    return (rank, ranks) if rank is not None and ranks else (0, 1)


def launched_tasks() -> tuple[int, int]:
    """This process's number, and how many any launcher started. For work that needs no process group."""
    if ranks := variable("WORLD_SIZE"):
        return variable("RANK") or 0, ranks
    if tasks := variable("SLURM_STEP_NUM_TASKS"):  # SLURM_NTASKS is also set in a batch script, which runs only once
        return variable("SLURM_PROCID") or 0, tasks
    return 0, 1


def array_task() -> tuple[int, int]:
    """This job's place in its SLURM array, and the array's length."""
    own, first, last, step, count = (
        variable(f"SLURM_ARRAY_TASK_{name}") for name in ("ID", "MIN", "MAX", "STEP", "COUNT")
    )
    if own is None:
        return 0, 1
    first, step, count = first or 0, step or 1, count or 1
    if (last or 0) - first != step * (count - 1):
        raise UsageError("this SLURM array has gaps. Use a plain range such as --array=0-7, or give --shard I/N.")
    return (own - first) // step, count


def local_rank() -> int:
    """Among this node's processes. The innermost launcher comes first, as srun may start torchrun or mpirun."""
    return variable("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID") or 0


def slurm_tasks_on_node() -> int | None:
    if layout := os.environ.get("SLURM_STEP_TASKS_PER_NODE"):  # such as 4(x2),3 for three nodes
        counts = [
            int(tasks) for tasks, nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", layout) for _ in range(int(nodes or 1))
        ]
        return counts[min(variable("SLURM_NODEID") or 0, len(counts) - 1)] if counts else None
    return variable("SLURM_NTASKS_PER_NODE") if launched_ranks()[1] > 1 else None


def local_ranks() -> int | None:
    """How many processes the launcher started on this node, where it says."""
    return variable("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE") or slurm_tasks_on_node()
