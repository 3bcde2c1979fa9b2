"""Times the contenders one after another, synchronised across ranks. A turn is one timed run of one contender."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch.distributed as dist
from tqdm import tqdm

from dali_foraug._support.environment.ranks import launched_ranks

from ..peers.contenders import Contender
from ..peers.workload import Workload
from .process import ContenderProcess, Unavailable
from .turns import Timing
from .usage import Usage, usage_of

T = TypeVar("T")

_MOST_WARM_UP_SECONDS = 1.0


@dataclass(frozen=True)
class Schedule:
    seconds: float
    turns: int
    cold_turns: int
    model: str | None
    preload: bool  # whether the data is small enough to be read into the page cache first


@dataclass
class Measurements:
    """One contender's measurements. Each innermost list has an entry for every rank."""

    unavailable: Unavailable | None = None
    first_batch_seconds: list[float] = field(default_factory=list)
    host_bytes: list[int] = field(default_factory=list)
    gpu_bytes: list[int | None] = field(default_factory=list)
    turns: dict[str, list[list[tuple[Timing, Usage]]]] = field(default_factory=dict)  # by kind


@contextmanager
def joined_ranks() -> Iterator[None]:
    if launched_ranks()[1] == 1:
        yield
        return
    dist.init_process_group("gloo")  # leaves the GPUs to the contenders' processes
    try:
        yield
    finally:
        dist.destroy_process_group()


def from_all_ranks(value: T) -> list[T]:
    """Gathers `value` from every rank, which also acts as a barrier."""
    if not dist.is_initialized():
        return [value]
    values: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def compete(contenders: Sequence[Contender], work: Workload, schedule: Schedule) -> dict[str, Measurements]:
    entries: list[_Entry] = []
    try:
        for contender in contenders:
            entries.append(_Entry(contender, work))
        if launched_ranks()[0] == 0:
            print("preparing the contenders", file=sys.stderr, flush=True)
        for entry in entries:
            entry.accept(entry.process.reply())
        present = [entry for entry in entries if not entry.record.unavailable]
        loaders = [entry for entry in present if entry.process.contender.is_loader]
        warm = _interleaved(present, "warm", schedule.turns)
        training = _interleaved(loaders, "training", schedule.turns if schedule.model else 0)
        readers = [entry for entry in loaders if entry.process.contender.runs_cold]
        cold = _interleaved(readers, "cold", schedule.cold_turns)  # last, since cold turns empty the page cache
        for entry, kind in _with_progress([(entry, "start") for entry in present] + warm + training + cold):
            if kind == "start":
                entry.start(schedule)
            else:
                entry.take_turn(kind, schedule)
    except BaseException:
        for entry in entries:
            entry.process.interrupt()
        raise
    finally:
        for entry in entries:
            entry.process.dismiss()
        for entry in entries:
            entry.process.join()
    return {entry.process.contender.name: entry.record for entry in entries}


def _with_progress(turns: list[tuple["_Entry", str]]) -> Iterator[tuple["_Entry", str]]:
    """Announces each turn: on a bar in a terminal, and as a line in a job's log."""
    shown = launched_ranks()[0] == 0
    bar = tqdm(turns, unit="turn", leave=False, disable=None if shown else True)
    for number, (entry, kind) in enumerate(bar, 1):
        title = f"{kind}: {entry.process.contender.name}"
        if not bar.disable:
            bar.set_description(title)
        elif shown:
            print(f"turn {number} of {len(turns)}, {title}", file=sys.stderr, flush=True)
        yield entry, kind


def _interleaved(entries: list["_Entry"], kind: str, rounds: int) -> list[tuple["_Entry", str]]:
    """Reverses the order in every other round, so that a drift in the machine's speed favours no contender."""
    return [(entry, kind) for number in range(rounds) for entry in entries[:: -1 if number % 2 else 1]]


class _Entry:
    """A contender's process and results. If it fails on one rank, it is dropped on all and later calls do nothing."""

    def __init__(self, contender: Contender, work: Workload) -> None:
        self.process, self.record = ContenderProcess(contender, work), Measurements()
        self.process.send("prepare")

    def accept(self, reply: Any) -> Any:
        if causes := list(filter(None, from_all_ranks(reply if isinstance(reply, Unavailable) else None))):
            self.record = Measurements(causes[0])
            self.process.dismiss()
            self.process.join()
            self.process.pids = []
            from_all_ranks(None)
        return reply

    def start(self, schedule: Schedule) -> None:
        seconds = self._call("open")
        pids = self._call("process_ids")
        if schedule.preload:
            self._call("load_files")
        if not self.record.unavailable:
            self.process.pids = pids
            self.record.first_batch_seconds = from_all_ranks(seconds)
        self._call("warm_turn", min(schedule.seconds, _MOST_WARM_UP_SECONDS), watch_memory=True)
        from_all_ranks(self.process.rest())

    def take_turn(self, kind: str, schedule: Schedule) -> None:
        if kind == "cold":
            self._call("drop_files")
        before = usage_of(self.process.pids)
        timing = self._call(f"{kind}_turn", schedule.seconds, *[schedule.model] * (kind == "training"))
        if self.record.unavailable:
            return
        # Once idle, the queues are as full as before the turn, so this is the cost of exactly the batches taken.
        used = self.process.rest().since(before)
        if kind == "warm":
            self.process.sample_memory()
            self.record.host_bytes = from_all_ranks(self.process.peak_memory)
            self.record.gpu_bytes = from_all_ranks(self._call("peak_gpu_bytes"))
        self.record.turns.setdefault(kind, []).append(from_all_ranks((timing, used)))

    def _call(self, method: str, *arguments: Any, watch_memory: bool = False) -> Any:
        if self.record.unavailable:
            return None
        self.process.send(method, *arguments)
        return self.accept(self.process.reply(watch_memory=watch_memory))
