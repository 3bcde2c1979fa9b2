"""The contender that only decodes, with DALI."""

from collections.abc import Generator
from itertools import cycle, islice
from typing import Any

from dali_foraug.feed import Feed
from dali_foraug.graph import dali
from dali_foraug.graph.decode import decoded_windows
from dali_foraug.pack import Pack
from dali_foraug.plan.order import Cursor

from .workload import RECIPE, Stream, Workload

_CYCLED_SAMPLES = 1024


def open_decoder(work: Workload) -> Stream:
    """Decodes the windows of the loader's first steps at original_prob=0, again and again, from memory."""
    dealing: dict[str, Any] = {"batch_size": work.batch_size, "rank": work.shard, "world_size": work.shards}
    feed = Feed(Pack(work.pack), "train", RECIPE, seed=work.seed, **dealing)
    steps = list(islice(feed.fetched(Cursor(0, 0)), -(-_CYCLED_SAMPLES // work.batch_size)))
    for step in steps:
        if step.error:
            raise step.error
    upcoming = cycle(steps)
    pipeline = dali.Pipeline(work.batch_size, work.threads, work.gpu_index, prefetch_queue_depth=work.prefetch)
    with pipeline:
        windows, labels = decoded_windows(
            lambda: next(upcoming),
            device="cpu" if work.device == "cpu" else "gpu",
            recombines=feed.planner.recombines,
            decoder_options=work.decoder_options,
        )
        pipeline.set_outputs(*windows, labels)

    def batches() -> Generator[Any, None, None]:
        while True:
            *decoded, decoded_labels = pipeline.run()
            yield decoded, decoded_labels

    return Stream(batches(), list, work.prefetch + 1)
