"""Rank, device and threads, as torchrun or a process group gives them."""

import logging
import os
from functools import cache

import torch
import torch.distributed

from .errors import SetupError, UsageError


def _group_is_up() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def launched_ranks() -> tuple[int, int]:
    """This process's rank, and how many there are."""
    if _group_is_up():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return 0, 1


def default_threads() -> int:
    """The usable cores over this node's ranks."""
    world_size = launched_ranks()[1]
    # Without torchrun's count: one rank to a GPU, or all on this node.
    local_ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 0)) or min(world_size, torch.cuda.device_count() or world_size)
    return max(len(os.sched_getaffinity(0)) // local_ranks, 1)


@cache
def _log_no_gpu() -> None:
    logging.getLogger("dali_foraug").warning("dali-foraug found no GPU and runs on the CPU.")


def choose_device(wanted: torch.device | str | int | None) -> torch.device:
    if wanted is None and not torch.cuda.is_available():
        _log_no_gpu()
        return torch.device("cpu")
    name = "cuda" if wanted is None else f"cuda:{wanted}" if isinstance(wanted, int) else str(wanted)
    kind, _, number = name.partition(":")
    if kind not in ("cpu", "cuda") or (number and not number.isdigit()):
        raise UsageError(f"device={wanted!r} is not valid: give 'cpu', 'cuda' or 'cuda:N'.")
    if kind == "cpu":
        return torch.device("cpu")
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if int(number or 0) >= count:
        raise SetupError(
            f"device={wanted!r}, but torch finds {count or 'no'} GPU(s). Run dali-foraug doctor, or use device='cpu'."
        )
    if number:
        return torch.device(name)
    # A device that the program has chosen comes before the launcher's.
    chosen = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
    return torch.device("cuda", chosen or int(os.environ.get("LOCAL_RANK", 0)) % count)
