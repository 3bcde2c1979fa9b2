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

# The second argument tells the pipeline whether to stop waiting for storage.
BuildPipeline = Callable[[PreparedRecipes, Callable[[], bool]], Pipeline]

_SECONDS_TO_STOP = 10.0  # enough to finish a batch. A slower thread is stuck on storage, and is abandoned


class Producer:
    """Keeps `prefetch` batches ready. The first `take` starts its thread, which alone touches the pipeline.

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
        """Returns the batch for `request`. After an error, repeating the request retries that batch."""
        self._start_once()
        peeked, self._peeked = self._peeked, {}
        if request in peeked and not self._worker.is_stopped:
            return peeked[request]
        try:
            return self._batches.take(request)
        except OutOfMemory:
            if not torch.cuda.is_initialized():
                raise
        # DALI cannot use memory in torch's cache. The trainer is blocked here, so it cannot refill the cache first.
        torch.cuda.empty_cache()
        return self._batches.take(request)

    def peek(self, request: Request) -> Batch:
        """Returns the batch that the next `take` of this request will return. Later prefetched batches are kept."""
        batch = self.take(request)
        self._peeked = {request: batch}
        return batch

    def expect(self, request: Request) -> None:
        """Records the request that follows the batch just taken, and lets the thread prefetch one more batch."""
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
            # Exit handlers run in reverse order. Re-register ours so that it runs before any that DALI has added.
            atexit.unregister(_stop_all)
            atexit.register(_stop_all)

    def refuse_forked_child(self) -> None:
        if self._process not in (None, os.getpid()):
            raise UsageError("this loader was started before a fork. Build it in the process that uses it.")


class _Worker(threading.Thread):
    """The producer thread. In `commands` a Request starts a run and None allows one more batch. Errors end a run."""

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
        """Starts a run and yields its batches. Runs on the trainer's thread."""
        run = Request(*request)  # a copy, whose identity distinguishes this run's results from earlier runs'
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
                    del result  # breaks the cycle between the error and this frame, which would keep the loader alive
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
            self._close_pipeline()  # first, to free the memory for a trainer that retries with smaller batches
            self.results.put((run, with_memory_remedy(error)))
            return False
        return True

    def _close_pipeline(self) -> None:
        pipeline, self._pipeline = self._pipeline, None
        if pipeline:
            with suppress(Exception):  # a GPU failure was already reported by the batch that hit it
                pipeline.close()


_workers: weakref.WeakSet[_Worker] = weakref.WeakSet()


def _stop_all() -> None:
    workers = list(_workers)
    for worker in workers:
        worker.stop()
    for worker in workers:
        worker.wait()
