"""Reads a pack inside a DALI graph."""

import logging
import os
import weakref
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..backends.cuda import PinnedMemory
from ..backends.native import host_bytes
from ..checks import count_from_zero, number, one_of, positive_integer
from ..errors import PackError, UsageError, require
from ..feed import Feed, Fetched
from ..feed.faults import naming_images
from ..feed.feed import is_for_training
from ..feed.memory import check_memory
from ..feed.retrying import RetryingStream
from ..graph import dali
from ..graph.decode import decoded_apart, decoder_arguments, placeholders, work_of
from ..graph.operator import Backend, kernel_operator
from ..graph.tuning import gpu_decoder_settings
from ..graph.windows import decodes_windows
from ..pack import Pack
from ..plan.order import Cursor, Sharding
from ..recipe import Recipe, recipe_or_default
from .hosting import hosting_pipeline, refuse_mixing, refuse_what_augment_does, render_images, unconverted


def steps_per_epoch(pack: str | os.PathLike[str], *, batch_size: int, split: str = "train", num_shards: int = 1) -> int:
    """How many of `reader`'s batches make an epoch. It is the same for every shard."""
    images = Pack(pack).split(split).num_images
    batch_size, num_shards = positive_integer("batch_size", batch_size), positive_integer("num_shards", num_shards)
    return Sharding(images, batch_size, 0, num_shards, is_for_training(split), advances_epochs=False).steps_from(0)


class _Source:
    """The reader's steps in order. After an error it gives the same step, where DALI can go on with none lost."""

    def __init__(self, feed: Feed, start: Cursor, pipeline: Any, *, pinned: bool) -> None:
        self._sharding, self._cursor, self._final_message = feed.sharding, start, ""
        self._pipeline = weakref.proxy(pipeline)  # which owns this source
        self._steps = RetryingStream(partial(_sound_steps, feed, self._pipeline, pinned))
        self.unrendered: deque[Fetched] = deque()

    def next_step(self) -> Fetched:
        if self._final_message:
            raise PackError(self._final_message)
        try:
            fetched = self._steps.take(self._cursor)
        except PackError as error:
            if self._can_go_on():
                raise
            self._final_message = f"{error} Then build a new pipeline, with start_epoch={self._cursor.epoch}."
            raise PackError(self._final_message) from error
        self._cursor = self._sharding.after(self._cursor)
        self._steps.expect(self._cursor)
        self.unrendered.append(fetched)
        return fetched

    def _can_go_on(self) -> bool:
        """After an error DALI's iterators lose a batch, and so do the graph's other Python sources."""
        pipeline = self._pipeline  # DALI has no public way to ask either
        return pipeline._api_type == dali.types.PipelineAPIType.BASIC and len(pipeline._input_callbacks) == 1


def _sound_steps(feed: Feed, pipeline: Any, pinned: bool, cursor: Cursor) -> Iterator[Fetched]:
    for fetched in feed.fetched(cursor, PinnedMemory(_gpu(pipeline.device_id)).take if pinned else host_bytes):
        if fetched.error:
            raise fetched.error
        yield fetched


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
    training = is_for_training(split)
    if training and getattr(pipeline, "_checkpoint", None):  # DALI has no public way to ask before the build
        logging.getLogger("dali_foraug").warning(
            "DALI's checkpoint does not restore fn.reader, which begins at start_epoch=%s. "
            "Use ForAugLoader to resume in mid-epoch.",
            start_epoch,
        )
    recipe = replace(recipe_or_default(recipe, training), three_augment=False, color_jitter=0.0)
    refuse_mixing("reader", recipe)
    refuse_what_augment_does("reader", recipe)
    num_shards = positive_integer("num_shards", num_shards)
    feed = Feed(
        pack,
        split,
        recipe,
        batch_size=pipeline.max_batch_size,
        seed=seed,
        epochs=epochs,
        rank=number(0, num_shards - 1, whole=True)("shard_id", shard_id),
        world_size=num_shards,
        decoder=decoder,
        decoder_options=decoder_options,
    )
    start = Cursor(count_from_zero("start_epoch", start_epoch), 0)
    if device == "cpu" or pipeline.device_id is not None:
        windows = decoder != "dali" or decodes_windows(device)
        check_memory(feed, pipeline.device_id if device == "gpu" else None, windows=windows)
    source = _Source(feed, start, pipeline, pinned=(decoder, device) == ("builtin", "gpu"))

    def render(backend: Backend, images: list[NDArray[np.void]]) -> list[list[Any]]:
        fetched = source.unrendered.popleft()
        with naming_images(feed.split, fetched.step):
            work = fetched.encoded() if decoder == "builtin" else work_of(fetched, images, arguments)
            return render_images(backend, work)

    if decoder == "builtin":
        images, fed_labels = placeholders(source.next_step, device=device)
    else:
        tuned = gpu_decoder_settings(feed.split, pipeline.device_id, pipeline.num_threads) if device == "gpu" else {}
        arguments = decoder_arguments(device, tuned, decoder_options)
        images, fed_labels = decoded_apart(source.next_step, arguments, recombines=feed.planner.recombines)
    # A copy, since the fed memory is not DALI's to hand out. Preserved, or DALI warns when the labels go unused.
    labels = dali.fn.copy(fed_labels, preserve=True)
    if labels.source.inputs[0].name != fed_labels.name:  # inside a branch DALI splits the batch, and our plan is whole
        raise UsageError(
            "fn.reader cannot be called inside a branch. Call it before the if, and use its outputs inside."
        )
    return kernel_operator(render, images, layouts=["HWC"], threads=pipeline.num_threads), labels
