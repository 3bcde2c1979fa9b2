"""The --shard option of the commands that share their work among processes."""

import argparse
from collections.abc import Callable

from .._support.environment.ranks import mpirun_tasks


def add_shard_argument(add: Callable[..., object]) -> None:
    add("--shard", type=_shard, metavar="I/N", help="take share I of N, from 0; set by torchrun, mpirun and SLURM")


def given_shard(args: argparse.Namespace) -> tuple[int, int] | None:
    """Ranks split the shard that they are given, unless a script has already given each its own."""
    return None if args.shard == mpirun_tasks() else args.shard


def _shard(text: str) -> tuple[int, int]:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a shard such as 0/4")
    return int(index), int(count)
