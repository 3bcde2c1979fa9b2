"""The loaders' CUDA stream and back end, and how far the host may run ahead of the trainer's."""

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
    """One for all of a GPU's loaders, since torch gives freed memory only to the stream that allocated it."""
    # torch hands out streams from a pool. One of the default priority might be capturing the user's CUDA graph.
    return torch.cuda.Stream(device, priority=-1)


def producers_backend(device: torch.device) -> CudaBackend:
    """Call it on the producer's thread. The scratch is torch's, so the loader can use what torch has cached."""

    def allocate(size: int) -> tuple[torch.Tensor, int]:
        tensor = torch.empty(size, dtype=torch.uint8, device=device)
        return tensor, tensor.data_ptr()

    dedicate_thread(device.index)
    return CudaBackend(device.index, allocate)


def mark(stream: torch.cuda.Stream) -> torch.cuda.Event:
    """An event after all that the stream has been given. Waiting for it sleeps, where waiting for a stream spins."""
    event = torch.cuda.Event(enable_timing=True, blocking=True)
    event.record(stream)
    return event


class TrainerPace:
    """Times a trainer's waits for batches, and holds back one that never waits for the GPU and would pile them up.

    One thread at a time may use `between_steps`. Any thread or signal handler may call `forget`.
    """

    def __init__(self, device: torch.device, stats: Stats) -> None:
        self._device, self._stats = device, stats
        self.forget()

    @contextmanager
    def between_steps(self) -> Iterator[None]:
        """For taking a batch and claiming it."""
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
        # A batch is handed out before the GPU has finished it, so only the stream knows how long it stood idle.
        waits.append((step_end, mark(stream)))
        while waits and waits[0][1].query():
            asked, served = waits.popleft()
            self._stats.waiting_seconds += asked.elapsed_time(served) / 1000

    def forget(self) -> None:
        """So that a closed loader says so at once."""
        self._step_ends: deque[torch.cuda.Event] = deque()
        self._waits: deque[tuple[torch.cuda.Event, torch.cuda.Event]] = deque()

    def _is_capturing(self) -> bool:
        """Waiting would abort the capture of a CUDA graph, and its events never pass."""
        with torch.cuda.device(self._device):
            return torch.cuda.is_current_stream_capturing()
