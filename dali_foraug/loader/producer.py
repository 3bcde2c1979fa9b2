"""The thread that runs the pipeline, so that the trainer's thread only takes finished batches."""

import atexit
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import closing
from enum import Enum
from queue import SimpleQueue

from ..errors import UsageError
from .batches import Batch
from .pipeline import Pipeline, Request


class _Command(Enum):
    ONE_MORE = 1
    STOP = 2


_threads: weakref.WeakKeyDictionary[threading.Thread, SimpleQueue[Request | _Command]] = weakref.WeakKeyDictionary()


def _stop_all() -> None:
    for thread, commands in list(_threads.items()):
        commands.put(_Command.STOP)
        thread.join()


class Producer:
    """Dropping it stops the thread. That only posts a command, so the collector may do it anywhere."""

    def __init__(self, build: Callable[[], Pipeline], prefetch: int) -> None:
        self._commands: SimpleQueue[Request | _Command] = SimpleQueue()
        self._results: SimpleQueue[tuple[Request | None, Batch | Exception]] = SimpleQueue()
        self._run_start: Request | None = None
        self._expected: Request | None = None
        self._process = os.getpid()
        self._thread = threading.Thread(
            target=_produce, args=(build, prefetch, self._commands, self._results), name="foraug-producer", daemon=True
        )
        self._thread.start()
        _threads[self._thread] = self._commands
        # Anew each time, so that it runs before the handler of a DALI that was imported since.
        atexit.unregister(_stop_all)
        atexit.register(_stop_all)
        weakref.finalize(self, self._commands.put, _Command.STOP)

    def take(self, request: Request) -> Batch:
        """After an error the producer is of no further use."""
        if os.getpid() != self._process:
            raise UsageError("this loader was started before a fork. Build it in the process that uses it.")
        expected, self._expected = self._expected, None
        if request != expected:
            self._run_start = request
            self._commands.put(request)
        while True:
            run_start, outcome = self._results.get()
            if run_start is None or run_start is self._run_start:
                if isinstance(outcome, Exception):
                    raise outcome
                return outcome

    def expect(self, request: Request) -> None:
        """Says what follows the batch just taken, and makes room for one more."""
        self._expected = request
        self._commands.put(_Command.ONE_MORE)

    def stop(self) -> None:
        self._commands.put(_Command.STOP)

    def join(self) -> None:
        self._thread.join()


def _produce(
    build: Callable[[], Pipeline],
    prefetch: int,
    commands: SimpleQueue[Request | _Command],
    results: SimpleQueue[tuple[Request | None, Batch | Exception]],
) -> None:
    try:
        with closing(build()) as pipeline:
            _serve(pipeline, prefetch, commands, results)
    except Exception as error:
        results.put((None, error))


def _serve(
    pipeline: Pipeline,
    prefetch: int,
    commands: SimpleQueue[Request | _Command],
    results: SimpleQueue[tuple[Request | None, Batch | Exception]],
) -> None:
    room, run_start = 0, None
    while True:
        while room == 0 or not commands.empty():
            command = commands.get()
            if command is _Command.STOP:
                return
            if isinstance(command, Request):
                pipeline.seek(command)
                room, run_start = prefetch, command
            else:
                room += 1
        results.put((run_start, pipeline.next_batch()))
        room -= 1
