"""Sums over the ranks of torch.distributed, if it is in use."""

import torch
import torch.distributed as dist

from .._support.environment.ranks import launched_task_count
from ..errors import UsageError


def sum_over_ranks(values: torch.Tensor, *, counts_all: bool = False) -> torch.Tensor:
    """Returns a new tensor on the CPU. Every rank must call it.

    `counts_all` says that this process counts every image itself if there is no process group, however it was launched.
    """
    if not dist.is_initialized():
        if (tasks := launched_task_count()) > 1 and not counts_all:
            raise UsageError(
                f"{tasks} processes were started and have formed no process group, so this one may have counted only "
                "its share of the images. Call init_process_group first, or for separate runs, set WORLD_SIZE=1."
            )
        return values.to("cpu", copy=True)
    # Choose the device by the backend, not by `values`: a rank that had no batch still has its counts on the CPU.
    total = values.to("cuda" if "nccl" in dist.get_backend() else "cpu", copy=True)
    dist.all_reduce(total)
    return total.cpu()
