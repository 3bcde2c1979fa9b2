"""Runs a contender in a process of its own, and watches what that process and its workers use."""

import logging
import multiprocessing
import os
import signal
import sys
import time
import traceback
from contextlib import closing, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from dali_foraug.errors import ForAugError

from ..peers.contenders import Contender
from ..peers.workload import Workload
from .usage import Usage, memory_of, usage_of

log = logging.getLogger("dali_foraug")

_SAMPLE_SECONDS = 0.1
_IDLE_CPU_SECONDS = 0.015  # per sampling period; an idle process may still use one clock tick
_MOST_SECONDS_TO_REST = 60
_MOST_SECONDS_TO_EXIT = 15


@dataclass(frozen=True)
class Unavailable:
    """Why a contender takes no further part."""

    status: str  # "skipped" or "failed"
    reason: str


class ContenderProcess:
    def __init__(self, contender: Contender, work: Workload) -> None:
        self.contender = contender
        self.pids: list[int] = []
        self.peak_memory = 0
        # A fork would share this process's memory with every contender.
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, contender, work))
        self._process.start()
        theirs.close()

    def send(self, method: str, *arguments: Any) -> None:
        with suppress(ConnectionError):  # reply() reports why the process ended
            self._connection.send((method, arguments))

    def reply(self, *, watch_memory: bool = False) -> Any:
        """Returns the Entrant method's result, or an Unavailable. Watching memory slows the contender down."""
        while watch_memory and not self._connection.poll(_SAMPLE_SECONDS):
            self.sample_memory()
        try:
            return self._connection.recv()
        except (EOFError, ConnectionError):
            self._process.join(_MOST_SECONDS_TO_EXIT)
            return Unavailable("failed", f"its process ended with status {self._process.exitcode}")

    def sample_memory(self) -> None:
        self.peak_memory = max(self.peak_memory, memory_of(self.pids))

    def rest(self) -> Usage:
        """Waits until the contender has filled its queues and is idle, and returns its total usage so far."""
        deadline, now = time.monotonic() + _MOST_SECONDS_TO_REST, usage_of(self.pids)
        while time.monotonic() < deadline:
            time.sleep(_SAMPLE_SECONDS)
            before, now = now, usage_of(self.pids)
            if now.since(before).cpu_seconds < _IDLE_CPU_SECONDS and now.storage_bytes == before.storage_bytes:
                return now
        log.warning("%s is still working after its turn, which slows the next contender.", self.contender.name)
        return now

    def dismiss(self) -> None:
        self._connection.close()

    def interrupt(self) -> None:
        self._process.terminate()

    def join(self) -> None:
        self._process.join(_MOST_SECONDS_TO_EXIT)
        self._process.kill()  # DataLoader's workers exit with their parent
        self._process.join()


def _serve(connection: Connection, contender: Contender, work: Workload) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the harness gets Ctrl-C too, and sends SIGTERM
    os.dup2(2, 1)  # standard output is for the report
    os.sched_setaffinity(0, work.cores)  # before torch and DALI start their threads
    multiprocessing.set_start_method("fork", force=True)  # fork starts workers fastest, with least memory
    from .entrant import Entrant

    entrant = Entrant(contender, work)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # so that the workers are stopped too
    with closing(entrant), suppress(EOFError, ConnectionError):
        while True:
            method, arguments = connection.recv()
            try:
                outcome = getattr(entrant, method)(*arguments)
            except Exception as error:
                outcome = _unavailable(error)
            connection.send(outcome)


def _unavailable(error: Exception) -> Unavailable:
    for each in error, error.__cause__:
        if isinstance(each, ModuleNotFoundError):
            return Unavailable(
                "skipped", f"{'DALI' if str(each.name).startswith('nvidia') else each.name} is not installed"
            )
    if isinstance(error, ForAugError):
        return Unavailable("failed", str(error))
    traceback.print_exception(error)
    # Errors from DataLoader's workers carry their own traceback, which ends with the cause.
    return Unavailable("failed", traceback.format_exception_only(error)[-1].strip().splitlines()[-1])
