"""Sums over the ranks of torch.distributed, if it is in use."""

import warnings

import torch
import torch.distributed as dist

from .._support.environment.ranks import launched_task_count


class NoProcessGroupWarning(UserWarning):
    """Several processes were launched, but each measures on its own."""


def sum_over_ranks(values: torch.Tensor) -> torch.Tensor:
    """Returns a new tensor on the CPU. Every rank must call it."""
    if not dist.is_initialized():
        if (tasks := launched_task_count()) > 1:
            warnings.warn(
                f"{tasks} processes were started and have formed no process group, so each measures on its own. "
                "To share one measurement, start the command with torchrun, or call init_process_group in your "
                "script. For separate runs, set WORLD_SIZE=1.",
                NoProcessGroupWarning,
                stacklevel=1,  # so that the warning shows once, regardless of the caller
            )
        return values.to("cpu", copy=True)
    # Choose the device by the backend, not by `values`: a rank that had no batch still has its counts on the CPU.
    total = values.to("cuda" if "nccl" in dist.get_backend() else "cpu", copy=True)
    dist.all_reduce(total)
    return total.cpu()
