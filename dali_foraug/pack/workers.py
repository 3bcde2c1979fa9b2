"""Converts images in child processes, each driven by one thread.

Threads alone do not scale, as Pillow holds the GIL for WebP and for encoding. multiprocessing would either fork a
process that has torch's threads or import the user's script again. Fresh interpreters also keep out the caller's
Pillow settings, such as LOAD_TRUNCATED_IMAGES.
"""

import os
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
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
        self._children: list[_Child] = []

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
            self._own.child = _Child()
            self._children.append(self._own.child)
        result = self._own.child.ask((data, part, max_side))
        if isinstance(result, BadImage):
            raise result
        return result

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for child in self._children:
            child.process.kill()  # frees a thread that waits on a huge image
        self._threads.shutdown()
        for child in self._children:
            child.close()


class _Child:
    def __init__(self) -> None:
        self._connection, far_end = Pipe()
        with far_end:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-W", "ignore", "-c", f"import {__name__} as m; m.serve({far_end.fileno()})"],
                pass_fds=[far_end.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
                process_group=0,  # Ctrl-C is for the parent alone
            )

    def ask(self, request: tuple[bytes, str, int]) -> Converted | BadImage:
        try:
            self._connection.send(request)
            return self._connection.recv()
        except (OSError, EOFError) as error:
            raise WorkerDied(f"exit status {self.process.wait()}") from error

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self._connection.close()


def serve(descriptor: int) -> None:
    """The child's loop. It ends with its connection, so it does not outlive a parent that is killed."""
    connection = Connection(descriptor)
    with suppress(EOFError, OSError):
        while True:
            try:
                connection.send(convert(*connection.recv()))
            except BadImage as error:
                connection.send(error)
