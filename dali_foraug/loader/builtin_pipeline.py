"""The loader's pipeline with the built-in decoder, which needs no DALI."""

from collections import deque
from collections.abc import Callable, Generator

import torch

from ..backends.cpu import CpuBackend
from ..backends.cuda import CudaBackend
from ..feed import Feed, Fetched
from ..feed.faults import naming_images
from .batches import Batch, BatchMaker
from .pipeline import Request

# A batch holds pinned memory until the GPU has run it. Without a limit, a host that runs ahead would pile them up.
_MOST_BATCHES_QUEUED = 3


class BuiltinPipeline:
    """A Pipeline in which the back end takes the JPEGs as they were read. On a GPU it has a stream of its own."""

    def __init__(self, feed: Feed, maker: BatchMaker, is_cancelled: Callable[[], bool], *, threads: int) -> None:
        self._feed, self._maker, self._is_cancelled = feed, maker, is_cancelled
        self._stream: torch.cuda.Stream | None = None
        self._backend: CpuBackend | CudaBackend = CpuBackend(threads)
        if maker.device.type == "cuda":
            torch.cuda.set_device(maker.device)
            # torch hands out streams from a pool. One of the default priority might be capturing the user's CUDA graph.
            self._stream, self._backend = torch.cuda.Stream(maker.device, priority=-1), CudaBackend(maker.device.index)
        self._queued: deque[torch.cuda.Event] = deque()
        self._upcoming: Generator[Fetched, None, None]

    def seek(self, request: Request) -> None:
        self._upcoming = self._feed.fetched(request.cursor, self._backend.staging, self._is_cancelled)
        self._mixing = request.mixing

    def next_batch(self) -> Batch:
        fetched = next(self._upcoming)
        if fetched.error:
            raise fetched.error
        if len(self._queued) == _MOST_BATCHES_QUEUED:
            self._queued.popleft().synchronize()
        stream = self._stream.cuda_stream if self._stream else 0
        with naming_images(self._feed.split, fetched.step), self._backend.on_stream(stream):
            batch = self._maker.make(self._backend, fetched.step, fetched.encoded(), mixing=self._mixing)
        if batch.ready:
            self._queued.append(batch.ready)
        return batch

    def close(self) -> None:
        if self._stream:
            self._stream.synchronize()  # the stream may still be copying from the pinned memory that is freed next
        vars(self).clear()
