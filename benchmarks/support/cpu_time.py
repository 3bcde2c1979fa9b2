"""Measures CPU time by thread and by function, to derive the time spent holding the GIL."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from dali_foraug._support.library import RELEASING_GIL, library


def _cpu_time_of_python_threads() -> float:
    threads = [each for each in threading.enumerate() if each.name.startswith(("Main", "foraug"))]
    return sum(time.clock_gettime(time.pthread_getcpuclockid(each.ident or 0)) for each in threads)


@contextmanager
def clock_under_gil() -> Iterator[Callable[[], float]]:
    """Yields a clock of the Python threads' CPU time, excluding the native calls that release the GIL."""
    with ExitStack() as stack:
        released = [stack.enter_context(cpu_time_in(library(), name)) for name in RELEASING_GIL]
        yield lambda: _cpu_time_of_python_threads() - sum(map(sum, released))


@contextmanager
def cpu_time_in(owner: Any, name: str) -> Iterator[list[float]]:
    """Collects the calling thread's CPU time for each call of a function."""
    original, seconds = getattr(owner, name), []

    def timed(*arguments: Any) -> Any:
        start = time.thread_time()
        result = original(*arguments)
        seconds.append(time.thread_time() - start)
        return result

    setattr(owner, name, timed)
    try:
        yield seconds
    finally:
        setattr(owner, name, original)
