"""The loader's pipeline with the built-in decoder, which needs no DALI."""

from collections import deque
from collections.abc import Callable, Generator

import torch

from .._engine.backends import Backend
from .._engine.backends.cpu import CpuBackend
from .._engine.backends.cuda import PinnedMemory
from .._engine.feed import Feed, Fetched
from .._engine.feed.faults import naming_images
from .._engine.feed.fetch import Allocate
from .batch import Batch
from .maker import BatchMaker
from .pipeline import Request
from .stats import Stats, Timestamp
from .streams import loaders_stream, mark, producers_backend

# A batch holds pinned memory until the GPU has run it. Without a limit, a fast host would pile up batches.
_MOST_BATCHES_QUEUED = 2  # besides the one that is being made


class BuiltinPipeline:
    """A Pipeline whose back end both decodes the JPEGs and renders them."""

    def __init__(
        self, feed: Feed, maker: BatchMaker, is_cancelled: Callable[[], bool], *, stats: Stats, threads: int
    ) -> None:
        self._feed, self._maker, self._is_cancelled, self._stats = feed, maker, is_cancelled, stats
        self._stream: torch.cuda.Stream | None = None
        self._backend: Backend = CpuBackend(threads)
        self._allocate: Allocate = self._backend.staging
        if maker.device.type == "cuda":
            self._backend, self._stream = producers_backend(maker.device), loaders_stream(maker.device)
            self._allocate = PinnedMemory(maker.device.index).take_on_reading_thread
            torch.cuda.set_stream(self._stream)  # for this thread alone
        self._queued: deque[tuple[Timestamp, ...]] = deque()
        self._upcoming: Generator[Fetched, None, None]

    def seek(self, request: Request) -> None:
        self._upcoming = self._feed.fetched(
            request.cursor, self._allocate, self._is_cancelled, self._stats.count_reading
        )
        self._mixing = request.mixing

    def next_batch(self) -> Batch:
        fetched = next(self._upcoming)
        if fetched.error:
            raise fetched.error
        with naming_images(self._feed.split, fetched.step):
            batch = self._maker.make(self._backend, fetched.step, fetched.encoded(), mixing=self._mixing)
        self._queued.append(batch.timestamps)
        self._finish_all_but(_MOST_BATCHES_QUEUED if self._stream else 0)
        return batch

    def close(self) -> None:
        if self._stream:
            mark(self._stream).synchronize()  # the stream may still be copying from pinned memory that is freed next
        self._finish_all_but(0)
        vars(self).clear()

    def _finish_all_but(self, newest: int) -> None:
        while len(self._queued) > newest:
            self._stats.count_when_made(self._queued.popleft())
