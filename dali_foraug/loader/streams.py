"""The loaders' CUDA stream, and how far the host may run ahead of the trainer's."""

import time
from collections import deque
from functools import cache

import torch

# torch keeps a batch's memory until the trainer's stream has used it, so each step in the queue costs a batch.
MOST_STEPS_QUEUED = 3


@cache
def loaders_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all of a GPU's loaders, since torch gives freed memory only to the stream that allocated it."""
    # torch hands out streams from a pool. One of the default priority might be capturing the user's CUDA graph.
    return torch.cuda.Stream(device, priority=-1)


def mark(stream: torch.cuda.Stream) -> torch.cuda.Event:
    """An event after all that the stream has been given. Waiting for it sleeps, where waiting for a stream spins."""
    event = torch.cuda.Event(enable_timing=True, blocking=True)
    event.record(stream)
    return event


class TrainerPace:
    """Holds back a trainer that never waits for the GPU, and would else pile up batches. On the CPU it does nothing.

    One thread at a time may call `hold_back`. Any thread or signal handler may call `forget`.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._step_ends: deque[torch.cuda.Event] = deque()

    def hold_back(self) -> float:
        """Call between two steps. Returns the seconds that it waited for an earlier one."""
        if self._device.type != "cuda":
            return 0.0
        step_ends = self._step_ends
        with torch.cuda.device(self._device):
            if torch.cuda.is_current_stream_capturing():  # waiting would abort the capture, and its events never pass
                return 0.0
            step_ends.append(mark(torch.cuda.current_stream()))
        started = time.perf_counter()
        while len(step_ends) > MOST_STEPS_QUEUED:
            step_ends.popleft().synchronize()
        return time.perf_counter() - started

    def forget(self) -> None:
        """So that a closed loader says so at once."""
        self._step_ends = deque()
