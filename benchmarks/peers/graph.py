"""A user's DALI graph of `fn.reader`, `fn.augment` and DALI's normalisation, run like the stock DALI pipeline."""

from dataclasses import replace
from typing import Any

from nvidia.dali import pipeline_def

from dali_foraug import fn as foraug
from dali_foraug.pack import Pack

from .dali import batches_of, normalised, pipeline_options
from .workload import Stream, Workload


def open_graph(work: Workload) -> Stream:
    @pipeline_def(**pipeline_options(work))
    def pipeline() -> tuple[Any, Any]:
        images, labels = foraug.reader(
            work.pack,
            recipe=work.servable(replace(work.recipe, auto_augment=None, erase=0)),
            seed=work.seed,
            shard_id=work.shard,
            num_shards=work.shards,
            device="cpu" if work.device == "cpu" else "gpu",
            decoder="builtin",
        )
        return normalised(foraug.augment(images, recipe=work.recipe)), labels if work.device == "cpu" else labels.gpu()

    # fn.reader reads three more batches ahead. They are cheap, but must not count as work done during the turn.
    return Stream(batches_of(pipeline()), lambda: Pack(work.pack).split("train").shard_paths, work.prefetch + 4)
