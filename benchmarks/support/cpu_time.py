"""CPU time by thread and by function, from which the time under the GIL follows."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def cpu_time_of_python_threads() -> float:
    threads = [each for each in threading.enumerate() if each.name.startswith(("Main", "foraug"))]
    return sum(time.clock_gettime(time.pthread_getcpuclockid(each.ident or 0)) for each in threads)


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
