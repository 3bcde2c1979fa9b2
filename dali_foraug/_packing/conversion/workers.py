"""Converts images in worker processes, which threads feed with tasks.

Threads alone do not scale, as Pillow holds the GIL for WebP and for encoding. multiprocessing and concurrent.futures
would either fork a process that has torch's threads or import the user's script again. Fresh interpreters also keep
out the caller's Pillow settings, such as LOAD_TRUNCATED_IMAGES. loky starts such interpreters, but its children
outlive a killed parent, and it cannot say which image a crashed one held.
"""

import errno
import resource
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from queue import SimpleQueue
from typing import TypeVar

from ..._support.processes import start_python

Item = TypeVar("Item")
Result = TypeVar("Result")

# Pillow's many readers trust some of a file's counts, so a small file may ask for any amount of memory or time.
# A patch at the pixel limit needs 6 GiB, and the largest foreground needs 4 GiB.
_MOST_MEMORY = 8 << 30
_MOST_CPU_SECONDS = 300  # for one call

_CHILD_SETTINGS = {
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONWARNINGS": "ignore",
    # Otherwise glibc returns each image's buffers to the kernel, and page-faults them in again for the next image.
    "MALLOC_MMAP_THRESHOLD_": str(16 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}


class WorkerDied(Exception):
    pass


class Workers:
    """A thread pool whose threads borrow worker processes. One thread calls `map`, whose functions may use `call`.

    Create it with `start_workers`. No worker process outlives that `with` block, or a parent that is killed.
    """

    def __init__(self, children: "list[_Child]", threads: ThreadPoolExecutor) -> None:
        self._threads = threads
        self._lookahead = 16 * len(children)
        self._idle: SimpleQueue[_Child] = SimpleQueue()
        for child in children:
            self._idle.put(child)

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Maps `function` over `items` on the threads, in order, with a bounded number of results in memory."""
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(self._threads.submit(function, item))
            if len(pending) >= self._lookahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def call(self, function: Callable[..., Result], *arguments: object) -> Result:
        """Runs an importable function in the next free worker process. An exception in it ends that process."""
        child = self._idle.get()
        try:
            child.connection.send((function, arguments))
            return child.connection.recv()
        except (OSError, EOFError) as error:
            raise WorkerDied(_cause(child.process.wait())) from error
        finally:
            self._idle.put(child)


def _cause(status: int) -> str:
    causes = {
        errno.ENOMEM: f"it ran out of memory, of which it may take at most {_MOST_MEMORY / 2**30:g} GiB",
        -signal.SIGPROF: f"it passed the limit of {_MOST_CPU_SECONDS} s of CPU time",
    }
    return causes.get(status, f"exit status {status}")


@contextmanager
def start_workers(count: int) -> Iterator[Workers]:
    children: list[_Child] = []
    threads = ThreadPoolExecutor(2 * count, "dali-foraug-pack")  # so that a free worker always has a task waiting
    try:
        children.extend(_Child() for _ in range(count))
        yield Workers(children, threads)
    finally:
        for child in children:
            child.process.kill()  # first, to free a thread that waits on a huge image
        threads.shutdown(cancel_futures=True)
        for child in children:
            child.process.wait()
            child.connection.close()


class _Child:
    def __init__(self) -> None:
        self.connection, far_end = Pipe()
        with far_end:
            self.process = start_python(
                serve,
                far_end.fileno(),
                _MOST_MEMORY,
                _MOST_CPU_SECONDS,
                variables=_CHILD_SETTINGS,
                pass_fds=[far_end.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is for the parent alone
            )


def serve(descriptor: int, most_memory: int, most_cpu_seconds: float) -> None:
    """The worker process's main loop. It ends when the connection closes, so it does not outlive a killed parent."""
    connection = Connection(descriptor)
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if soft == resource.RLIM_INFINITY or soft > most_memory:
        resource.setrlimit(resource.RLIMIT_DATA, (most_memory, hard))
    with suppress(EOFError, OSError):
        while True:
            function, arguments = connection.recv()
            signal.setitimer(signal.ITIMER_PROF, most_cpu_seconds)  # its signal ends the process, even inside C code
            try:
                connection.send(function(*arguments))
            except MemoryError:
                sys.exit(errno.ENOMEM)
