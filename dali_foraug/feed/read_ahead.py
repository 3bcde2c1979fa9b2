"""The threads that plan and read the coming steps. Only they touch storage, so nothing else can hang on it."""

import atexit
import logging
import threading
import time
import weakref
from collections.abc import Callable, Generator, Iterator
from queue import Empty, SimpleQueue
from typing import TypeVar

from .fetch import Fetched
from .steps import Step

log = logging.getLogger("dali_foraug")
T = TypeVar("T")

STALL_SECONDS = 30.0
_THREADS = 3  # and as many steps are read ahead
_POLL_SECONDS, _SECONDS_TO_EXIT = 0.1, 2.0


class Cancelled(Exception):
    """The steps are no longer wanted."""


def read_ahead(
    steps: Iterator[Step],
    fetch: Callable[[Step], Fetched],
    busy_files: Callable[[Step | None], str],
    is_cancelled: Callable[[], bool],
) -> Generator[Fetched, None, None]:
    """The steps in order, with their bytes. A long wait is logged with the files that the step, or planning, is at."""

    def awaited(queue: SimpleQueue[T | Exception], step: Step | None) -> T:
        start, next_warning = time.monotonic(), STALL_SECONDS
        while not is_cancelled():
            try:
                outcome = queue.get(timeout=_POLL_SECONDS)
            except Empty:
                if (waited := time.monotonic() - start) >= next_warning:
                    log.warning("Still waiting for %s after %.0f s. Check its disk or mount.", busy_files(step), waited)
                    next_warning *= 2
                continue
            if isinstance(outcome, Exception):
                raise outcome
            return outcome
        raise Cancelled

    readers = _Readers(steps, fetch)
    try:
        while True:
            step, result = awaited(readers.begun, None)
            fetched = awaited(result, step)
            readers.make_room()
            yield fetched
    finally:
        readers.stop()


class _Readers:
    """Daemon threads. An executor's would keep the process alive while a read hangs, and end with the main thread."""

    def __init__(self, steps: Iterator[Step], fetch: Callable[[Step], Fetched]) -> None:
        self.begun: SimpleQueue[tuple[Step, SimpleQueue[Fetched | Exception]] | Exception] = SimpleQueue()
        self._steps, self._fetch, self._planning = steps, fetch, threading.Lock()
        self._room: SimpleQueue[None] = SimpleQueue()
        self._stopped = False
        self.threads = [threading.Thread(target=self._work, name="foraug-read", daemon=True) for _ in range(_THREADS)]
        for thread in self.threads:
            thread.start()
            self.make_room()
        _all_readers.add(self)

    def make_room(self) -> None:
        self._room.put(None)

    def stop(self) -> None:
        """Takes no lock, so the garbage collector may call it anywhere."""
        self._stopped = True
        for _ in self.threads:
            self.make_room()

    def _work(self) -> None:
        while True:
            self._room.get()
            if self._stopped:
                return
            self._read_one()

    def _read_one(self) -> None:
        result: SimpleQueue[Fetched | Exception] = SimpleQueue()
        with self._planning:
            try:
                step = next(self._steps)
            except Exception as error:
                self.begun.put(error)
                return
            self.begun.put((step, result))
        try:
            result.put(self._fetch(step))
        except Exception as error:
            result.put(error)


_all_readers: weakref.WeakSet[_Readers] = weakref.WeakSet()


@atexit.register
def _stop_all() -> None:
    """Lets reads end before their memory is freed, but does not wait long for one that hangs."""
    deadline = time.monotonic() + _SECONDS_TO_EXIT
    for readers in list(_all_readers):
        readers.stop()
        for thread in readers.threads:
            thread.join(max(deadline - time.monotonic(), 0))
