"""The loaders' CUDA stream and back end, and the limit on how far the host may run ahead of the trainer's stream."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from .._engine.backends.cuda import CudaBackend, dedicate_thread
from .stats import Stats

# torch keeps a batch's memory until the trainer's stream has used it, so each step in the queue costs a batch.
MOST_STEPS_QUEUED = 3


@cache
def loaders_stream(device: torch.device) -> torch.cuda.Stream:
    """The stream that all loaders on a GPU share, since torch reuses freed memory only on the allocating stream."""
    # torch takes streams from a pool, and a default-priority stream might be capturing the user's CUDA graph.
    return torch.cuda.Stream(device, priority=-1)


def producers_backend(device: torch.device) -> CudaBackend:
    """Call this on the producer thread. Scratch memory comes from torch's allocator, to reuse torch's cache."""

    def allocate(size: int) -> tuple[torch.Tensor, int]:
        tensor = torch.empty(size, dtype=torch.uint8, device=device)
        return tensor, tensor.data_ptr()

    dedicate_thread(device.index)
    return CudaBackend(device.index, allocate)


def mark(stream: torch.cuda.Stream) -> torch.cuda.Event:
    """Records an event on the stream. Waiting for the event sleeps, whereas waiting for a stream busy-waits."""
    event = torch.cuda.Event(enable_timing=True, blocking=True)
    event.record(stream)
    return event


class TrainerPace:
    """Times the trainer's waits, and throttles a trainer that never synchronises so that batches do not pile up.

    One thread at a time may use `between_steps`. Any thread or signal handler may call `forget`.
    """

    def __init__(self, device: torch.device, stats: Stats) -> None:
        self._device, self._stats = device, stats
        self.forget()

    @contextmanager
    def between_steps(self) -> Iterator[None]:
        """Wraps the code that takes a batch from the producer and calls `Batch.claim`."""
        if self._device.type != "cuda" or self._is_capturing():
            started = time.perf_counter()
            yield
            self._stats.waiting_seconds += time.perf_counter() - started
            return
        stream, step_ends, waits = torch.cuda.current_stream(self._device), self._step_ends, self._waits
        step_ends.append(step_end := mark(stream))
        started = time.perf_counter()
        while len(step_ends) > MOST_STEPS_QUEUED:
            step_ends.popleft().synchronize()
        self._stats.held_back_seconds += time.perf_counter() - started
        yield
        # A batch is handed out before the GPU has finished it, so only CUDA events can time the stream's wait.
        waits.append((step_end, mark(stream)))
        while waits and waits[0][1].query():
            asked, served = waits.popleft()
            self._stats.waiting_seconds += asked.elapsed_time(served) / 1000

    def forget(self) -> None:
        """Drops the recorded events, so that a closed loader raises at once instead of first waiting for the GPU."""
        self._step_ends: deque[torch.cuda.Event] = deque()
        self._waits: deque[tuple[torch.cuda.Event, torch.cuda.Event]] = deque()

    def _is_capturing(self) -> bool:
        """Whether a CUDA graph is being captured. Waiting would abort the capture, and its events never complete."""
        with torch.cuda.device(self._device):
            return torch.cuda.is_current_stream_capturing()
