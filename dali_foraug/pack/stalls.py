"""Waiting for storage that may hang. A thread inside a read cannot be interrupted, so another one waits for it."""

import logging
import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import TypeVar

from ..errors import SetupError

log = logging.getLogger("dali_foraug")
T = TypeVar("T")

STALL_SECONDS = 30.0
_POLL_SECONDS = 0.1
_READER = "foraug-read"


class Cancelled(Exception):
    """What was waited for is no longer wanted."""


def start(thread: threading.Thread) -> None:
    try:
        thread.start()
    except RuntimeError as error:
        raise SetupError(f"{error}. Raise `ulimit -u` or `ulimit -v`, or close loaders that are not in use.") from error


def start_reader(work: Callable[[], None]) -> threading.Thread:
    """A daemon. An executor's thread would keep the process alive while a read hangs, and end with the main thread."""
    start(thread := threading.Thread(target=work, name=_READER, daemon=True))
    return thread


def put_outcome(results: SimpleQueue[T | Exception], read: Callable[[], T]) -> None:
    try:
        results.put(read())
    except Exception as error:
        results.put(error)


def awaited(
    results: SimpleQueue[T | Exception], files: Callable[[], object], is_cancelled: Callable[[], bool] = lambda: False
) -> T:
    """The next of a reader's results, or its error. A long wait is logged with the `files` that it is at."""
    start, next_warning = time.monotonic(), STALL_SECONDS
    while not is_cancelled():
        try:
            outcome = results.get(timeout=_POLL_SECONDS)
        except Empty:
            if (waited := time.monotonic() - start) >= next_warning:
                log.warning("Still waiting for %s after %.0f s. Check its disk or mount.", files(), waited)
                next_warning *= 2
            continue
        if isinstance(outcome, Exception):
            raise outcome
        return outcome
    raise Cancelled


def watched(read: Callable[[], T], file: object) -> T:
    """Calls `read` on a reading thread. That may outlive the wait, so `read` must own the memory that it fills."""
    if threading.current_thread().name == _READER:
        return read()
    results: SimpleQueue[T | Exception] = SimpleQueue()
    start_reader(lambda: put_outcome(results, read))
    return awaited(results, lambda: file)
