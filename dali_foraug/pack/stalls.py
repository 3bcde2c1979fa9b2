"""Waits for storage that may hang. A blocked read cannot be interrupted, so it runs on a separate thread."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TypeVar

from ..errors import SetupError

log = logging.getLogger("dali_foraug")
T = TypeVar("T")

STALL_SECONDS = 30.0
_POLL_SECONDS = 0.1

Files = Path | Callable[[], str]  # the files being read, or a function that names them if they change during the read


class Cancelled(Exception):
    """The caller no longer wants the result that it was waiting for."""


def start(thread: threading.Thread) -> None:
    try:
        thread.start()
    except RuntimeError as error:
        raise SetupError(f"{error}. Raise `ulimit -u` or `ulimit -v`, or close loaders that are not in use.") from error


class ReadingThread(threading.Thread):
    """Runs `work` while another thread waits in `awaited`. `files` names the files being read, for stall warnings.

    It is a daemon thread. An executor's thread would block exit while a read hangs, and stop with the main thread.
    """

    def __init__(self, work: Callable[[], None]) -> None:
        super().__init__(target=work, name="foraug-read", daemon=True)
        self.files: Files | None = None
        start(self)


def put_outcome(results: SimpleQueue[T | Exception], read: Callable[[], T]) -> None:
    try:
        results.put(read())
    except Exception as error:
        results.put(error)


def awaited(
    results: SimpleQueue[T | Exception],
    threads: Sequence[ReadingThread],
    is_cancelled: Callable[[], bool] = lambda: False,
) -> T:
    """Returns the threads' next result, or raises their error. A long wait is logged with the files being read."""
    start, next_warning = time.monotonic(), STALL_SECONDS
    while not is_cancelled():
        try:
            outcome = results.get(timeout=_POLL_SECONDS)
        except Empty:
            if (waited := time.monotonic() - start) >= next_warning:
                log.warning("Still waiting for %s after %.0f s. Check its disk or mount.", _files_of(threads), waited)
                next_warning *= 2
            continue
        if isinstance(outcome, Exception):
            raise outcome
        return outcome
    raise Cancelled


def _files_of(threads: Sequence[ReadingThread]) -> str:
    names = (files() if callable(files) else files for files in [thread.files for thread in threads])
    return str(next(filter(None, names), "the pack"))


def watched(read: Callable[[], T], files: Files) -> T:
    """Calls `read` on a ReadingThread. The thread may outlive the wait, so `read` must own the memory it fills."""
    if not isinstance(thread := threading.current_thread(), ReadingThread):
        results: SimpleQueue[T | Exception] = SimpleQueue()
        return awaited(results, [ReadingThread(lambda: put_outcome(results, lambda: watched(read, files)))])
    outer, thread.files = thread.files, files
    try:
        return read()
    finally:
        thread.files = outer
