"""Prints one table: each feature's rate as a share of the plain built-in loader's, and each quick command's seconds.

python -m dali_foraug.benchmarks.features [PACK] [--device NAME] [--inputs NAME ...] [--only WORD ...] [--json]
"""

import argparse
import gc
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from dali_foraug._support.environment.device import choose_device

from ..harness.turns import take_turn
from ..peers.workload import Stream
from ..support.synthetic import pack_of_at_least
from .inputs import inputs_for
from .sources import SOURCES, Batches, Setup, from_loader

PLAIN = "the plain loader, images/s"
COMMANDS = {"info": [], "verify": [], "preview": ["-o", "preview.png"]}
_PREFETCHED_BATCHES = 6  # as many as any queue holds, so that no turn counts work done before it


def _rate(batches: Batches, device: torch.device, seconds: float) -> float:
    synchronise = torch.cuda.current_stream(device).synchronize if device.type == "cuda" else lambda: None
    timing = take_turn(Stream(batches, files=tuple, backlog=_PREFETCHED_BATCHES), seconds, synchronise=synchronise)
    return timing.images / timing.seconds


def _measure(setup: Setup, is_wanted: Callable[[str], bool], turns: int, seconds: float) -> Iterator[tuple[str, float]]:
    """Each feature takes turns with the plain loader, and its share is the median over those."""
    with closing(from_loader(setup)) as plain:
        yield PLAIN, statistics.median(_rate(plain, setup.device, seconds) for _ in range(turns))
        for name in filter(is_wanted, SOURCES):
            with closing(SOURCES[name](setup)) as batches:
                shares = [
                    _rate(batches, setup.device, seconds) / _rate(plain, setup.device, seconds) for _ in range(turns)
                ]
            yield name, statistics.median(shares)
            gc.collect()  # frees a DALI graph
    for command, arguments in COMMANDS.items():
        if is_wanted(name := f"dali-foraug {command}, seconds"):
            start, words = time.perf_counter(), [sys.executable, "-m", "dali_foraug", command, str(setup.pack)]
            subprocess.run([*words, *arguments], cwd=setup.pack.parent, check=True, capture_output=True)
            yield name, time.perf_counter() - start


def _table(figures: dict[str, dict[str, float]]) -> Iterator[str]:
    yield " " * 32 + "".join(f"{name:>13}" for name in figures)
    for row in next(iter(figures.values())):
        yield f"{row:32}" + "".join(f"{column[row]:13,.{0 if row == PLAIN else 2}f}" for column in figures.values())


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Measures each feature's rate against the plain built-in loader's.")
    parser.add_argument("pack", metavar="PACK", nargs="?", help="default: the bundled photos")
    parser.add_argument("--device", default="cpu", help="cpu or cuda (default: %(default)s)")
    parser.add_argument("--inputs", nargs="+", choices=inputs_for(1), help="the columns (default: all)")
    parser.add_argument("--only", nargs="+", metavar="WORD", default=[""], help="the rows that hold one of these")
    parser.add_argument("--batch-size", type=int, default=60, help="default: %(default)s")
    parser.add_argument("--turns", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--seconds", type=float, default=0.5, help="of each turn (default: %(default)s)")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    args = parser.parse_args(argv)
    inputs, figures = inputs_for(args.batch_size), {}

    def is_wanted(row: str) -> bool:
        return any(word in row for word in args.only)

    for name in args.inputs or inputs:
        with pack_of_at_least(args.pack, 1) as photos, TemporaryDirectory() as folder:
            pack = inputs[name].pack_from(photos, Path(folder))
            setup = Setup(pack, inputs[name].batch_size, inputs[name].image_size, choose_device(args.device))
            figures[name] = dict(_measure(setup, is_wanted, args.turns, args.seconds))
    print(json.dumps(figures, indent=2) if args.json else "\n".join(_table(figures)))


if __name__ == "__main__":
    main()
