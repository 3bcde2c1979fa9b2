"""Which device this process works on."""

import logging
from functools import cache

import torch

from ...errors import SetupError, UsageError
from .ranks import env_int, local_rank


@cache
def _log_no_gpu() -> None:
    logging.getLogger("dali_foraug").info("dali-foraug found no GPU and runs on the CPU.")


def choose_device(wanted: torch.device | str | int | None, *, runs_alone: bool = False) -> torch.device:
    """Resolves a `device` argument to a torch.device.

    A program that `runs_alone`, as in a sweep under srun, defaults to GPU 0 in every task, unless LOCAL_RANK is set.
    """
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
    if not count:
        raise SetupError(f"device={wanted!r}, but torch finds no GPU. Run dali-foraug doctor, or choose the CPU.")
    if int(number or 0) >= count:
        raise SetupError(f"device={wanted!r}, but torch finds {count} GPU(s). They are numbered from 0.")
    if number:
        return torch.device(name)
    # A GPU that the program has already selected takes precedence over the launcher's local rank.
    chosen = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
    return torch.device("cuda", chosen or ((env_int("LOCAL_RANK") or 0) if runs_alone else local_rank()) % count)


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device is a GPU with native bfloat16. A V100 only emulates bfloat16."""
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
