"""Times one turn of a stream."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from time import perf_counter
from typing import Any

from ..peers.workload import Stream

_FEWEST_BATCHES = 2


@dataclass(frozen=True)
class Timing:
    images: int
    seconds: float
    waits: list[float]  # for each batch
    untimed_images: int


def take_turn(
    stream: Stream,
    seconds: float,
    *,
    consume: Callable[[Any, Any], object] = lambda images, labels: None,
    synchronise: Callable[[], None] = lambda: None,
    clock: Callable[[], float] = perf_counter,
) -> Timing:
    """Drains the prefetched batches untimed, then times whole bursts of batches, so it may run past `seconds`."""
    untimed = sum(len(labels) for _, labels in islice(stream.batches, stream.backlog))
    for images, labels in islice(stream.batches, stream.burst):
        consume(images, labels)
        untimed += len(labels)
    synchronise()
    served = 0
    waits: list[float] = []
    start = now = clock()
    while now - start < seconds or len(waits) < _FEWEST_BATCHES or len(waits) % stream.burst:
        images, labels = next(stream.batches)
        synchronise()
        waits.append(clock() - now)
        consume(images, labels)
        synchronise()
        served += len(labels)
        now = clock()
    return Timing(served, now - start, waits, untimed)
