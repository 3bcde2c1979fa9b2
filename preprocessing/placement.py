"""Which share of the photos this process takes, and on which device."""

import os

import torch

from dali_foraug.errors import SetupError, UsageError


def find_shard(given: tuple[int, int] | None = None) -> tuple[int, int]:
    """This process's number and their count. A job is `given` or a SLURM array's task; torchrun or srun splits it."""
    job, jobs = given or _array_task()
    if not 0 <= job < jobs:
        raise UsageError(f"there is no shard {job}/{jobs}. Shards count from 0, as in 0/2 and 1/2.")
    if "WORLD_SIZE" in os.environ:
        rank, ranks = _variable("RANK", 0), _variable("WORLD_SIZE", 1)
    elif "SLURM_STEP_NUM_TASKS" in os.environ:  # SLURM_NTASKS is also set in a batch script, which runs only once
        rank, ranks = _variable("SLURM_PROCID", 0), _variable("SLURM_STEP_NUM_TASKS", 1)
    else:
        rank, ranks = 0, 1
    # In this order, so that a job keeps its photos however many processes it has.
    return job + jobs * rank, jobs * ranks


def find_device(name: str | torch.device | None = None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise UsageError(f"the device is {name!r}. Choose cpu, cuda or cuda:N.")
    if device.type == "cpu":
        return device
    count = torch.cuda.device_count()
    if (device.index or 0) >= count:
        raise SetupError(f"the device is {device}, but torch sees {count} GPUs. Check the driver, or use --device cpu.")
    local_rank = _variable("LOCAL_RANK", _variable("SLURM_LOCALID", 0))
    return device if device.index is not None else torch.device("cuda", local_rank % count)


def _array_task() -> tuple[int, int]:
    if "SLURM_ARRAY_TASK_ID" not in os.environ:
        return 0, 1
    first, step, count, last, own = (
        _variable(f"SLURM_ARRAY_TASK_{name}", default)
        for name, default in (("MIN", 0), ("STEP", 1), ("COUNT", 1), ("MAX", 0), ("ID", 0))
    )
    if last - first != step * (count - 1):
        raise UsageError("this SLURM array has gaps. Use a plain range such as --array=0-7, or give --shard I/N.")
    return (own - first) // step, count


def _variable(name: str, default: int) -> int:
    try:
        return int(os.environ.get(name, default))
    except ValueError:
        raise UsageError(f"{name} is {os.environ[name]!r}. Set it to a whole number, or unset it.") from None
