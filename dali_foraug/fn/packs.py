"""Reads a pack inside a DALI graph."""

import logging
import os
import time
import weakref
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..backends.cuda import PinnedMemory
from ..backends.native import host_bytes
from ..checks import count_from_zero, number, one_of, positive_integer
from ..decoders import check_decoder
from ..errors import PackError, UsageError, require
from ..feed import Feed, Fetched
from ..feed.faults import naming_images
from ..feed.fetch import Allocate
from ..feed.memory import check_memory
from ..graph import dali
from ..graph.decode import decoded_apart, decoder_arguments, placeholders, work_of
from ..graph.operator import Backend, kernel_operator
from ..graph.tuning import gpu_decoder_settings
from ..pack import Pack
from ..pack.retries import may_be_stale
from ..plan.order import Cursor, Sharding
from ..recipe import Recipe, recipe_or_default
from .hosting import hosting_pipeline, refuse_mixing, refuse_what_augment_does, render_images, unconverted


def _dealing(split: str, batch_size: int, shard_id: int, num_shards: int) -> dict[str, Any]:
    """How the images are dealt to the shards, in the words of Feed and Sharding."""
    num_shards = positive_integer("num_shards", num_shards)
    return {
        "rank": number(0, num_shards - 1, whole=True)("shard_id", shard_id),
        "world_size": num_shards,
        "batch_size": positive_integer("batch_size", batch_size),
        "drop_last": isinstance(split, str) and split == "train",
    }


def steps_per_epoch(pack: str | os.PathLike[str], *, batch_size: int, split: str = "train", num_shards: int = 1) -> int:
    """How many of `reader`'s batches make an epoch. It is the same for every shard."""
    images = Pack(pack).split(split).num_images
    return Sharding(images, advances_epochs=False, **_dealing(split, batch_size, 0, num_shards)).steps_from(0)


class _Stream:
    """The reader's steps in order. After an error it reads the same step again, where DALI can go on with none lost."""

    def __init__(self, feed: Feed, start: Cursor, pipeline: Any, *, pinned: bool) -> None:
        self._feed, self._cursor, self._pinned = feed, start, pinned
        self._pipeline = weakref.proxy(pipeline)  # which owns this stream
        self._upcoming: Iterator[Fetched] | None = None
        self._final_message = ""

    def next_step(self) -> Fetched:
        if self._final_message:
            raise PackError(self._final_message)
        asked_at, was_read_ahead = time.monotonic(), self._upcoming is not None
        try:
            return self._read_next()
        except PackError as error:
            if was_read_ahead and may_be_stale(asked_at):
                return self.next_step()
            if self._can_go_on():
                raise
            self._final_message = f"{error} Then build a new pipeline, with start_epoch={self._cursor.epoch}."
            raise PackError(self._final_message) from error

    def _read_next(self) -> Fetched:
        upcoming, self._upcoming = self._upcoming or self._feed.fetched(self._cursor, self._allocator()), None
        fetched = next(upcoming)
        if fetched.error:
            raise fetched.error
        self._upcoming, self._cursor = upcoming, self._feed.sharding.after(self._cursor)
        return fetched

    def _can_go_on(self) -> bool:
        """After an error DALI's iterators lose a batch, and so do the graph's other Python sources."""
        pipeline = self._pipeline  # DALI has no public way to ask either
        return pipeline._api_type == dali.types.PipelineAPIType.BASIC and len(pipeline._input_callbacks) == 1

    def _allocator(self) -> Allocate:
        return PinnedMemory(_gpu(self._pipeline.device_id)).take if self._pinned else host_bytes


def _gpu(device_id: int | None) -> int:
    """A pipeline with no `device_id` takes the current GPU once it runs."""
    return require("cupy", "cuda13").cuda.runtime.getDevice() if device_id is None else device_id


@unconverted
def reader(
    pack: str | os.PathLike[str],
    *,
    split: str = "train",
    recipe: Recipe | None = None,
    epochs: int | None = None,
    start_epoch: int = 0,
    seed: int = 0,
    shard_id: int = 0,
    num_shards: int = 1,
    device: str = "cpu",
    decoder: str = "dali",
    decoder_options: Mapping[str, Any] | None = None,
) -> tuple[Any, Any]:
    """ForAugLoader's samples before their colour steps, without end.

    Returns uint8 HWC images on `device`, recombined, cropped and flipped, and int64 labels of shape [1] on the CPU.
    """
    pipeline = hosting_pipeline("reader")
    device = one_of("cpu", "gpu")("device", device)
    training = isinstance(split, str) and split == "train"
    if training and getattr(pipeline, "_checkpoint", None):  # DALI has no public way to ask before the build
        logging.getLogger("dali_foraug").warning(
            "DALI's checkpoint does not restore fn.reader, which begins at start_epoch=%s. "
            "Use ForAugLoader to resume in mid-epoch.",
            start_epoch,
        )
    recipe = replace(recipe_or_default(recipe, training), three_augment=False, color_jitter=0.0)
    refuse_mixing("reader", recipe)
    refuse_what_augment_does("reader", recipe)
    dealing = _dealing(split, pipeline.max_batch_size, shard_id, num_shards)
    opened = Pack(pack)
    check_decoder(decoder, opened, decoder_options)
    feed = Feed(opened, split, recipe, seed=seed, epochs=epochs, training=training, **dealing)
    start = Cursor(count_from_zero("start_epoch", start_epoch), 0)
    if device == "cpu" or pipeline.device_id is not None:
        check_memory(feed, decoder, pipeline.device_id if device == "gpu" else None)
    stream = _Stream(feed, start, pipeline, pinned=(decoder, device) == ("builtin", "gpu"))
    unrendered: deque[Fetched] = deque()

    def source() -> Fetched:
        unrendered.append(fetched := stream.next_step())
        return fetched

    def render(backend: Backend, images: list[NDArray[np.void]]) -> list[list[Any]]:
        fetched = unrendered.popleft()
        with naming_images(feed.split, fetched.step):
            work = fetched.encoded() if decoder == "builtin" else work_of(fetched, images, arguments)
            return render_images(backend, work)

    if decoder == "builtin":
        images, fed_labels = placeholders(source, device=device)
    else:
        tuned = gpu_decoder_settings(feed.split, pipeline.device_id, pipeline.num_threads) if device == "gpu" else {}
        arguments = decoder_arguments(device, tuned, decoder_options)
        images, fed_labels = decoded_apart(source, arguments, recombines=feed.planner.recombines)
    # A copy, since the fed memory is not DALI's to hand out. Preserved, or DALI warns when the labels go unused.
    labels = dali.fn.copy(fed_labels, preserve=True)
    if labels.source.inputs[0].name != fed_labels.name:  # inside a branch DALI splits the batch, and our plan is whole
        raise UsageError(
            "fn.reader cannot be called inside a branch. Call it before the if, and use its outputs inside."
        )
    return kernel_operator(render, images, layouts=["HWC"], threads=pipeline.num_threads), labels
