"""The loader as a contender."""

from collections.abc import Generator
from dataclasses import replace
from typing import Any

from dali_foraug import ForAugLoader
from dali_foraug.pack import Pack

from .workload import Stream, Workload

_STEPS_BEHIND_THE_QUEUE = 6  # batches in DALI or being read, plus one as a margin


def open_loader(work: Workload, *, original_prob: float, decoder: str = "dali") -> Stream:
    loader = ForAugLoader(
        work.pack,
        batch_size=work.batch_size,
        recipe=None if work.views else work.servable(replace(work.recipe, original_prob=original_prob)),
        views=[replace(view, original_prob=original_prob) for view in work.views] or None,
        seed=work.seed,
        device=work.device,
        rank=work.shard,
        world_size=work.shards,
        num_threads=work.threads,
        prefetch=work.prefetch,
        decoder=decoder,
        decoder_options=work.decoder_options if decoder == "dali" else None,
    )

    def batches() -> Generator[Any, None, None]:
        with loader:
            while True:
                yield from loader

    backlog = work.prefetch + _STEPS_BEHIND_THE_QUEUE
    return Stream(batches(), lambda: Pack(work.pack).split("train").shard_paths, backlog)
