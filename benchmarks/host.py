"""Measures the host's share of the work, which decides whether a GPU starves. It needs no GPU.

python -m dali_foraug.benchmarks.host [PACK] [--json]
"""

import argparse
import json
import resource
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, compress, islice, repeat
from pathlib import Path
from typing import Any

import numpy as np

from dali_foraug import ForAugLoader
from dali_foraug._engine.feed import Feed
from dali_foraug._engine.plan.order import Cursor
from dali_foraug.pack import Pack

from .peers.workload import RECIPE
from .support.cpu_time import clock_under_gil, cpu_time_in
from .support.host_builtin import builtin_host_share
from .support.synthetic import pack_of_at_least

BATCH = 256
_STEPS_PER_EPOCH = 4  # few, so that a short run crosses many boundaries
_COPIES = 16  # copies of a small pack's shards, so that its bytes do not stay in the processor's cache
_NAP = 100e-6


@contextmanager
def _batches(pack: Path, threads: int | None = None) -> Iterator[tuple[Iterator[Any], int]]:
    """Yields an endless, warmed-up stream of batches, and the number of batches in an epoch."""
    with ForAugLoader(pack, batch_size=BATCH, recipe=RECIPE, num_threads=threads, decoder="dali") as loader:
        batches = chain.from_iterable(repeat(loader))
        _take(batches, min(len(loader), 16))
        yield batches, len(loader)


def _take(batches: Iterator[Any], count: int) -> None:
    for _ in islice(batches, count):
        pass


def planning(pack: Path) -> dict[str, float]:
    steps = Feed(Pack(pack), "train", RECIPE, batch_size=BATCH).steps(Cursor(0, 0))
    turns = []
    for _ in range(9):
        start = time.perf_counter()
        _take(steps, 64)
        turns.append((time.perf_counter() - start) / (64 * BATCH))
    return {"planning, µs a sample": 1e6 * statistics.median(turns)}


def _beside(work: Callable[[], object], turn: Callable[[], object]) -> list[float]:
    """Repeats `turn` on this thread while `work` runs on another, and returns the seconds of each repeat."""
    worker = threading.Thread(target=work)
    worker.start()
    times = [time.perf_counter()]
    while worker.is_alive():
        turn()
        times.append(time.perf_counter())
    return np.diff(times).tolist()


def python_time(pack: Path, steps: int) -> dict[str, float]:
    """All CPU time of the Python threads and of DALI's Python operator, less the native calls that release the GIL."""
    from dali_foraug._engine.dali import dali

    with (
        cpu_time_in(dali.ops.PythonFunction, "function_wrapper_batch") as operator,
        clock_under_gil() as under_gil,
        _batches(pack) as (batches, _),
    ):

        def total() -> float:
            time.sleep(2)  # for the prefetch to fill, so that no call is half counted
            return under_gil() + sum(operator)

        start = total()
        _take(batches, steps)
        return {"under the GIL, CPU µs a sample": 1e6 * (total() - start) / (steps * BATCH)}


def gil(pack: Path, steps: int) -> dict[str, float]:
    """Measures GIL contention, with one loader thread so that the measuring thread has a core to itself."""

    blocked = []

    def nap() -> None:
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
        time.sleep(_NAP)
        blocked.append(resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw - before > 1)

    def spin() -> int:
        return sum(i * i for i in range(10_000))

    with _batches(pack, threads=1) as (batches, _):
        # With a long switch interval, a thread waking from sleep blocks again until the holder releases the GIL.
        interval = sys.getswitchinterval()
        sys.setswitchinterval(1)
        naps = _beside(lambda: _take(batches, steps), nap)
        sys.setswitchinterval(interval)
        held = sum(compress(naps, blocked))
        busy = _beside(lambda: _take(batches, steps), spin)
    alone = _beside(lambda: time.sleep(steps / 16), spin)
    return {
        "under the GIL, wall µs a sample, with preemption": 1e6 * held / (steps * BATCH),
        "a busy Python thread is slowed by, %": 100 * (1 - statistics.mean(alone) / statistics.mean(busy)),
        "the loader beside that thread keeps, % of its rate": 100 * sum(naps) / sum(busy),
    }


def waits(pack: Path, steps: int) -> dict[str, float]:
    def timed(batches: Iterator[Any], rest: float) -> list[float]:
        seconds = []
        for _ in range(steps):
            time.sleep(rest)
            start = time.perf_counter()
            batch = next(batches)
            seconds.append(time.perf_counter() - start)
            del batch
        return seconds

    with _batches(pack) as (batches, length):
        eager = np.array(timed(batches, 0))
        slow = timed(batches, 1.5 * eager.mean())
    opens_epoch = (np.arange(steps) + min(length, 16)) % length == 0
    figures = {
        "next() for a slow consumer, median ms": 1e3 * statistics.median(slow),
        "next() for a slow consumer, longest ms": 1e3 * max(slow),
        "a batch within an epoch, mean ms": 1e3 * eager[~opens_epoch].mean(),
    }
    if opens_epoch.any():
        figures["an epoch's first batch, mean ms"] = 1e3 * eager[opens_epoch].mean()
    return figures


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=f"Measures the host's share of a batch of {BATCH}.")
    parser.add_argument("pack", metavar="PACK", nargs="?", help="default: the bundled photos")
    parser.add_argument("--steps", type=int, default=32, help="batches for each figure (default: 32)")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    args = parser.parse_args(argv)
    with pack_of_at_least(args.pack, 1_281_167, copies=_COPIES) as pack:
        figures = planning(pack)
        if Pack(pack).format > 1:
            figures |= builtin_host_share(pack, BATCH, args.steps)
        else:
            print("The built-in decoder is left out: the pack is in format 1.", file=sys.stderr)
    with pack_of_at_least(args.pack, _STEPS_PER_EPOCH * BATCH) as pack:
        figures |= python_time(pack, args.steps) | gil(pack, args.steps) | waits(pack, args.steps)
    lines = (f"{name:52}{value:8.2f}" for name, value in figures.items())
    print(json.dumps(figures, indent=2) if args.json else "\n".join(lines))


if __name__ == "__main__":
    main()
