"""A contender that only decodes, with DALI, which gives a lower bound on the cost of the loader's DALI path."""

from collections import deque
from collections.abc import Generator
from dataclasses import replace
from itertools import cycle, islice
from typing import Any

from dali_foraug._engine.dali import dali
from dali_foraug._engine.dali.decode import decoded_together, decoder_arguments
from dali_foraug._engine.feed import Feed, Fetched
from dali_foraug._engine.plan.order import Cursor
from dali_foraug.pack import Pack

from .dali import tuned_decoder
from .workload import RECIPE, Stream, Workload

_CYCLED_SAMPLES = 1024


def open_decoder(work: Workload) -> Stream:
    """Decodes the windows of the loader's first steps at original_prob=0, again and again, from memory."""
    dealing: dict[str, Any] = {"batch_size": work.batch_size, "rank": work.shard, "world_size": work.shards}
    feed = Feed(Pack(work.pack), "train", work.servable(RECIPE), seed=work.seed, **dealing)
    steps = list(islice(feed.fetched(Cursor(0, 0)), -(-_CYCLED_SAMPLES // work.batch_size)))
    for step in steps:
        if step.error:
            raise step.error
    upcoming, in_use = cycle(steps), deque[Fetched](maxlen=work.prefetch + 4)

    def next_step() -> Fetched:
        in_use.append(
            replace(next(upcoming), kept_alive=[])
        )  # a new list each time, or DALI's tensors would pile up in it
        return in_use[-1]

    capacity = work.batch_size * (1 + feed.planner.recombines)
    pipeline = dali.Pipeline(capacity, work.threads, work.gpu_index, prefetch_queue_depth=work.prefetch)
    arguments = decoder_arguments("cpu" if work.device == "cpu" else "gpu", tuned_decoder(work), None)
    with pipeline:
        pipeline.set_outputs(decoded_together(next_step, arguments))

    def batches() -> Generator[Any, None, None]:
        for fetched in cycle(steps):
            yield pipeline.run()[0], fetched.step.labels

    return Stream(batches(), list, work.prefetch + 1)
