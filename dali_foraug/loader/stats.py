"""Adds up where a loader's time goes."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch

Timestamp = float | torch.cuda.Event  # a `time.perf_counter` reading on the CPU, or a CUDA event on a GPU


@dataclass
class Stats:
    """Each counter is written by only one thread, so none needs a lock."""

    # Written by the trainer's thread.
    batches: int = 0
    images: int = 0
    waiting_seconds: float = 0.0
    held_back_seconds: float = 0.0
    # Written by the producer thread.
    batches_made: int = 0
    reading_seconds: float = 0.0
    decoding_seconds: float = 0.0
    kernels_seconds: float = 0.0

    def count_handed_out(self, images: int) -> None:
        self.batches += 1
        self.images += images

    def count_reading(self, seconds: float) -> None:
        self.reading_seconds += seconds

    def count_when_made(self, timestamps: Sequence[Any], *, decoding_before: float = 0.0) -> None:
        """Adds a batch's decoding and kernel times. On a GPU, first blocks until the batch is finished."""
        if isinstance(timestamps[-1], torch.cuda.Event):
            timestamps[-1].synchronize()
            decoding, kernels = (start.elapsed_time(end) / 1000 for start, end in pairwise(timestamps))
        else:
            decoding, kernels = (end - start for start, end in pairwise(timestamps))
        self.batches_made += 1
        self.decoding_seconds += decoding_before + decoding
        self.kernels_seconds += kernels
