"""The thread that runs the pipeline, so that the trainer's thread only takes finished batches."""

import atexit
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import SimpleQueue

import torch

from .._engine.feed.memory import with_memory_remedy
from .._engine.feed.retrying import RetryingStream
from ..errors import OutOfMemory, UsageError
from ..pack.stalls import start
from .batch import Batch
from .pipeline import Pipeline, Request
from .recipes import PreparedRecipes

# Also takes a function that says whether the pipeline should give up waiting for storage.
BuildPipeline = Callable[[PreparedRecipes, Callable[[], bool]], Pipeline]

_SECONDS_TO_STOP = 10.0  # time to finish a batch. A thread that takes longer hangs on storage, and is left behind


class Producer:
    """Keeps `prefetch` batches ready. Its thread starts with the first `take`, and alone touches the pipeline.

    One thread at a time may call `take`, `peek` and `expect`. Any thread or signal handler may call `close`.
    Dropping the producer stops the thread too. That takes no lock, so the garbage collector may do it anywhere.
    """

    def __init__(self, build: BuildPipeline, prefetch: int) -> None:
        self._worker = _Worker(build, prefetch)
        self._batches = RetryingStream(self._worker.batches_from)
        self._peeked: dict[Request, Batch] = {}  # at most one
        self._process: int | None = None
        weakref.finalize(self, self._worker.stop)

    def take(self, request: Request) -> Batch:
        """After an error, the same request tries again."""
        self._start_once()
        peeked, self._peeked = self._peeked, {}
        if request in peeked and not self._worker.is_stopped:
            return peeked[request]
        try:
            return self._batches.take(request)
        except OutOfMemory:
            if not torch.cuda.is_initialized():
                raise
        # DALI cannot take memory from torch's cache. The trainer waits here, so it cannot fill the cache again first.
        torch.cuda.empty_cache()
        return self._batches.take(request)

    def peek(self, request: Request) -> Batch:
        """The very batch that `take` gives next for this request. What is prefetched behind it stays."""
        batch = self.take(request)
        self._peeked = {request: batch}
        return batch

    def expect(self, request: Request) -> None:
        """Says what follows the batch just taken, and makes room for one more."""
        self._batches.expect(request)
        self._worker.commands.put(None)

    def close(self) -> None:
        self._worker.stop()
        self._peeked = {}
        self._worker.wait()

    def _start_once(self) -> None:
        if self._process is None and not self._worker.is_stopped:
            start(self._worker)
            self._process = os.getpid()
            # Exit handlers run last first. Ours must run before DALI's, which may have been registered meanwhile.
            atexit.unregister(_stop_all)
            atexit.register(_stop_all)

    def refuse_forked_child(self) -> None:
        if self._process not in (None, os.getpid()):
            raise UsageError("this loader was started before a fork. Build it in the process that uses it.")


class _Worker(threading.Thread):
    """A Request among its commands starts a run of batches, and None makes room for one more. An error ends the run."""

    def __init__(self, build: BuildPipeline, prefetch: int) -> None:
        super().__init__(name="foraug-producer", daemon=True)
        self.commands: SimpleQueue[Request | None] = SimpleQueue()
        self.results: SimpleQueue[tuple[Request, Batch | Exception] | None] = SimpleQueue()
        self.is_stopped = False
        self._build: BuildPipeline | None = build
        self._prefetch = prefetch
        self._pipeline: Pipeline | None = None
        self._built_for: PreparedRecipes | None = None
        _workers.add(self)

    def stop(self) -> None:
        self.is_stopped, self._build = True, None
        self.commands.put(None)
        self.results.put(None)  # wakes a thread that waits in `take`

    def wait(self) -> None:
        if self.is_alive() and self is not threading.current_thread():
            self.join(_SECONDS_TO_STOP)

    def batches_from(self, request: Request) -> Iterator[Batch]:
        """For the trainer's thread."""
        run = Request(*request)  # a new object, which tells this run's results from an earlier one's
        self.commands.put(run)
        while True:
            yield self._next_batch_of(run)

    def _next_batch_of(self, run: Request) -> Batch:
        while not self.is_stopped:
            result = self.results.get()
            if result and result[0] is run and not self.is_stopped:
                if isinstance(result[1], Batch):
                    return result[1]
                try:
                    raise result[1]
                finally:
                    del result  # or the error and this frame would keep each other, and the loader, alive
        raise UsageError("this loader is closed. Build a new one.")

    def run(self) -> None:
        run, room, is_new = None, 0, False
        while not self.is_stopped:
            if run is None or room == 0 or not self.commands.empty():
                if request := self.commands.get():
                    run, room, is_new = request, self._prefetch, True
                else:
                    room += 1
            else:
                succeeded = self._produce(run, is_new)
                run, room, is_new = run if succeeded else None, room - 1, False
        self._close_pipeline()
        self.results = SimpleQueue()  # frees the batches that were ready
        self.results.put(None)

    def _produce(self, run: Request, is_new: bool) -> bool:
        try:
            if self._pipeline is None or run.prepared is not self._built_for:
                self._close_pipeline()
                if not (build := self._build):
                    return False
                self._pipeline, self._built_for = build(run.prepared, lambda: self.is_stopped), run.prepared
            if is_new:
                self._pipeline.seek(run)
            self.results.put((run, self._pipeline.next_batch()))
        except Exception as error:
            self._close_pipeline()  # first, so that a trainer that goes on with smaller batches has the memory
            self.results.put((run, with_memory_remedy(error)))
            return False
        return True

    def _close_pipeline(self) -> None:
        pipeline, self._pipeline = self._pipeline, None
        if pipeline:
            with suppress(Exception):  # a broken GPU has been reported already, by the batch that met it
                pipeline.close()


_workers: weakref.WeakSet[_Worker] = weakref.WeakSet()


def _stop_all() -> None:
    workers = list(_workers)
    for worker in workers:
        worker.stop()
    for worker in workers:
        worker.wait()
