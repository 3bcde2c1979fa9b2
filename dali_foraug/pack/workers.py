"""Converts images in child processes, each driven by one thread.

Threads alone do not scale, as Pillow holds the GIL for WebP and for encoding. multiprocessing would either fork a
process that has torch's threads or import the user's script again. Fresh interpreters also keep out the caller's
Pillow settings, such as LOAD_TRUNCATED_IMAGES.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from .images import BadImage, Converted, convert

Item = TypeVar("Item")
Result = TypeVar("Result")


class WorkerDied(Exception):
    pass


class Workers:
    def __init__(self, count: int) -> None:
        self._lookahead = 8 * count
        self._threads = ThreadPoolExecutor(count, "dali-foraug-pack")
        self._own = threading.local()
        self._children: list[subprocess.Popen[bytes]] = []

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """In order, with a bounded number of results in memory."""
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(self._threads.submit(function, item))
            if len(pending) >= self._lookahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def convert(self, data: bytes, part: str, max_side: int) -> Converted:
        """`images.convert` in the calling thread's child. For the functions that `map` runs."""
        if not hasattr(self._own, "child"):
            self._own.child = _start_child()
            self._children.append(self._own.child)
        child = self._own.child
        try:
            pickle.dump((data, part, max_side), child.stdin)
            child.stdin.flush()
            result = pickle.load(child.stdout)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            raise WorkerDied(f"exit status {child.wait()}") from error
        if isinstance(result, BadImage):
            raise result
        return result

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for child in self._children:
            child.kill()
        self._threads.shutdown()
        for child in self._children:
            with suppress(BrokenPipeError), child:  # closes the pipes and waits
                child.kill()


def _start_child() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-W", "ignore", "-c", f"from {__name__} import serve; serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
        process_group=0,  # Ctrl-C is for the parent alone
    )


def serve() -> None:
    """The child's loop. It ends with its pipes, so it does not outlive a parent that is killed."""
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while True:
            result: Converted | BadImage
            try:
                result = convert(*pickle.load(sys.stdin.buffer))
            except BadImage as error:
                result = error
            pickle.dump(result, sys.stdout.buffer)
            sys.stdout.buffer.flush()
    os._exit(0)  # without a last flush into the broken pipe
