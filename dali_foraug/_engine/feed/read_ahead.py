"""The threads that plan and read the coming steps."""

import atexit
import threading
import time
import weakref
from collections.abc import Callable, Generator, Iterator
from queue import SimpleQueue

from ...pack.stalls import ReadingThread, awaited, put_outcome
from .fetch import Fetched
from .steps import Step

_THREADS = 3  # also the number of steps that are prefetched
_SECONDS_TO_EXIT = 2.0

_Result = SimpleQueue[tuple[Fetched, float] | Exception]  # with the seconds that planning and reading took


def read_ahead(
    steps: Iterator[Step],
    fetch: Callable[[Step], Fetched],
    is_cancelled: Callable[[], bool],
    count_seconds: Callable[[float], None],
) -> Generator[Fetched, None, None]:
    """Yields the steps in order, with their bytes."""
    readers = _Readers(steps, fetch)
    try:
        readers.start()
        while True:
            result = awaited(readers.begun, readers.threads, is_cancelled)
            fetched, seconds = awaited(result, readers.threads, is_cancelled)
            count_seconds(seconds)
            readers.make_room()
            yield fetched
    finally:
        readers.stop()


class _Readers:
    """The prefetch threads. Each plans the next step under a lock, adds a result queue to `begun`, and then reads."""

    def __init__(self, steps: Iterator[Step], fetch: Callable[[Step], Fetched]) -> None:
        self.begun: SimpleQueue[_Result | Exception] = SimpleQueue()
        self._steps, self._fetch, self._planning = steps, fetch, threading.Lock()
        self._room: SimpleQueue[None] = SimpleQueue()
        self._stopped = False
        self.threads: list[ReadingThread] = []
        _all_readers.add(self)

    def start(self) -> None:
        for _ in range(_THREADS):
            self.threads.append(ReadingThread(self._work))
            self.make_room()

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
        result: _Result = SimpleQueue()
        with self._planning:
            started = time.perf_counter()
            try:
                step = next(self._steps)
            except Exception as error:
                self.begun.put(error)
                return
            self.begun.put(result)
        put_outcome(result, lambda: (self._fetch(step), time.perf_counter() - started))


_all_readers: weakref.WeakSet[_Readers] = weakref.WeakSet()


@atexit.register
def _stop_all() -> None:
    """Lets reads end before their memory is freed, but does not wait long for one that hangs."""
    deadline = time.monotonic() + _SECONDS_TO_EXIT
    for readers in list(_all_readers):
        readers.stop()
        for thread in readers.threads:
            thread.join(max(deadline - time.monotonic(), 0))
