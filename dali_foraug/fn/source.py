"""Maps each iteration of DALI's external source to a step."""

import weakref
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any

from .._engine.backends.cuda import PinnedMemory
from .._engine.backends.native import host_bytes
from .._engine.dali import dali
from .._engine.feed import Feed, Fetched
from .._engine.feed.peers import Peers
from .._engine.feed.ranks import Share
from .._engine.feed.retrying import RetryingStream
from .._engine.plan.order import Cursor
from ..errors import PackError, UsageError, require
from .checkpoints import checkpoint_for

_sources: weakref.WeakKeyDictionary[Any, list["Source"]] = weakref.WeakKeyDictionary()


def sources_of(pipeline: Any) -> list["Source"]:
    return _sources.get(pipeline, [])


class Source:
    """The steps of one `fn.reader` or `fn.pairs`.

    A step depends only on DALI's two counters: how often the pipeline was reset, and the iterations since. DALI's
    checkpoints restore both, so there is no position to save here. Without resets the epochs follow one another.
    After an error the same step is retried, provided that DALI can continue without losing a batch.
    """

    def __init__(
        self,
        feed: Feed,
        pipeline: Any,
        *,
        share: Share,
        parts: int,
        name: str,
        start_epoch: int,
        given_drop_last: bool,
        pinned: bool,
    ):
        self.feed, self.name, self.given_drop_last = feed, name, given_drop_last
        self.share, self.peers = share, Peers(feed, share)
        self.checkpoint = checkpoint_for(feed, pipeline, len(sources_of(pipeline)), start_epoch, parts)
        self.stop_at: int | None = None  # the iteration that ends DALI's epoch. Only fn.Iterator sets one
        self.unrendered: deque[Fetched] = deque()
        self._pipeline = weakref.proxy(pipeline)  # weak, since the pipeline owns this source
        self._steps = RetryingStream(partial(_fetched_or_raise, feed, self._pipeline, pinned))
        self._final_message = ""  # the message of an error that DALI cannot recover from
        self._last_asked = -1
        _sources.setdefault(pipeline, []).append(self)

    @property
    def steps_per_epoch(self) -> int:
        return self.feed.sharding.steps_per_epoch

    @property
    def has_read(self) -> bool:
        return self._last_asked >= 0

    def cursor_after(self, steps: int) -> Cursor:
        return self.feed.sharding.cursor_after(steps, self.checkpoint.first_epoch)

    def step_for(self, batch: Any) -> Fetched:
        """The step for an iteration. `batch` is DALI's BatchInfo."""
        if self._final_message:
            raise PackError(self._final_message)
        if self.stop_at is not None and batch.iteration >= self.stop_at:
            raise StopIteration
        steps = batch.epoch_idx * self.steps_per_epoch + batch.iteration
        if steps < self._last_asked:
            raise UsageError(
                f"the pipeline was reset after more than the reader's epoch of {self.steps_per_epoch} batches, so "
                f"{self._last_asked - steps} of them would come again. "
                "Raise the reader's epoch_size to the length of the source that ends the epoch."
            )
        cursor = self.cursor_after(steps)
        if not self.has_read:
            self.share.check()
            self.peers.check_settings(self.feed.views, **cursor._asdict())
        self._last_asked = steps
        try:
            fetched = self._steps.take(cursor)
        except PackError as error:
            if self._can_go_on():
                raise
            self._final_message = (
                f"{error} Then build a new pipeline, with start_epoch={cursor.epoch} or from your last checkpoint."
            )
            raise PackError(self._final_message) from error
        self._steps.expect(self.feed.sharding.after(cursor))
        return fetched

    def _can_go_on(self) -> bool:
        """Whether a retry is safe. After an error, DALI's iterators and any other Python sources lose a batch."""
        pipeline = self._pipeline  # DALI has no public accessor for either attribute
        return pipeline._api_type == dali.types.PipelineAPIType.BASIC and len(pipeline._input_callbacks) == 1


def _fetched_or_raise(feed: Feed, pipeline: Any, pinned: bool, cursor: Cursor) -> Iterator[Fetched]:
    allocate = PinnedMemory(_gpu(pipeline.device_id)).take_on_reading_thread if pinned else host_bytes
    for fetched in feed.fetched(cursor, allocate):
        if fetched.error:
            raise fetched.error
        yield fetched


def _gpu(device_id: int | None) -> int:
    """A pipeline with no `device_id` takes the current GPU once it runs."""
    return require("cupy", "cuda13").cuda.runtime.getDevice() if device_id is None else device_id
