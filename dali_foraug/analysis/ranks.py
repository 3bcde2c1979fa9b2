"""Sums over the ranks of torch.distributed, if it is in use."""

import torch
import torch.distributed as dist


def sum_over_ranks(values: torch.Tensor) -> torch.Tensor:
    """Returns a new tensor on the CPU. Every rank must call it."""
    if not dist.is_initialized():
        return values.to("cpu", copy=True)
    # The backend picks the device, since ranks may differ: one that had no batch still has its counts on the CPU.
    total = values.to("cuda" if "nccl" in dist.get_backend() else "cpu", copy=True)
    dist.all_reduce(total)
    return total.cpu()
