"""DALI's PyTorch iterator, for graphs that read a pack."""

import warnings
from collections import abc
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from nvidia.dali.plugin.pytorch import DALIGenericIterator, LastBatchPolicy

from .._engine.dali import dali
from .._engine.plan.order import Cursor
from .._support.checks import flag, invalid
from ..errors import UsageError
from .source import Source, sources_of

# What the iterator saves in a checkpoint, for each value of `drop_last`.
_STATES = {drop_last: f"dali_foraug.fn.Iterator drop_last={drop_last}".encode() for drop_last in (False, True)}


class Iterator(DALIGenericIterator):
    """A DALIGenericIterator for graphs that start at `fn.reader` or `fn.pairs`, which tell it the epoch's length.

    An epoch is `len(self)` batches on every shard. Each pass is a new epoch, as for ForAugLoader, and `reset()` starts
    one too. Pipelines built from `checkpoints()` resume with the batch that would have come next.

    Args:
        last_batch_policy: What becomes of the images that do not fill a last batch. By default DROP in training and
            else PARTIAL, unless the reader has `drop_last`. FILL repeats a short batch's last sample.
        reader_name: Not needed. If given, it is the reader's `name`.
    """

    def __init__(
        self,
        pipelines: Any,
        output_map: Sequence[str],
        *,
        reader_name: str | None = None,
        auto_reset: bool | str | None = False,
        last_batch_policy: LastBatchPolicy | None = None,
        prepare_first_batch: bool = True,
    ) -> None:
        pipelines = list(pipelines) if isinstance(pipelines, list | tuple) else [pipelines]
        torch.cuda.empty_cache()  # DALI cannot take memory from torch's cache, nor try again once it has run out
        self._sources = [source for pipeline in pipelines for source in _checked_sources(pipeline, reader_name)]
        _refuse_equal_shares(pipelines)
        if isinstance(output_map, str) or any(pipeline.num_outputs != len(output_map) for pipeline in pipelines):
            raise invalid(
                "output_map", output_map, f"a name for each of the graph's {pipelines[0].num_outputs} outputs"
            )
        # DALI's counts of resets and iterations, as a checkpoint restores them. They have no public accessor.
        counters = {(pipeline._epoch_idx, pipeline._consumer_iter) for pipeline in pipelines}
        if len(counters) > 1:
            raise UsageError("the pipelines are at different steps. Build them all from one call of checkpoints().")
        ((self._resets, self._iteration),) = counters
        self._fills = last_batch_policy == LastBatchPolicy.FILL
        self._follow(last_batch_policy, pipelines)

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Please set `reader_name`")
            super().__init__(
                pipelines, list(output_map), self._samples(), auto_reset=auto_reset, prepare_first_batch=False
            )
        self._has_begun = self._has_ended = False

        # A pipeline run without this iterator counts iterations across epochs. A checkpoint that this iterator saved
        # after an epoch's last batch, but inside the loop, still needs the reset that an uninterrupted run makes.
        at_own_end = pipelines[0]._iterator_data in _STATES.values() and self._iteration == len(self)
        self._end_at(len(self) if at_own_end else (self._iteration // len(self) + 1) * len(self))
        if flag("prepare_first_batch", prepare_first_batch):
            self._prefetch()

    def _follow(self, policy: LastBatchPolicy | None, pipelines: list[Any]) -> None:
        """Makes the readers keep or drop an epoch's remainder, as `policy` says. On an error no reader is changed."""
        if not isinstance(policy, LastBatchPolicy | None):
            raise invalid("last_batch_policy", policy, "one of DALI's LastBatchPolicy")
        first = self._sources[0]
        drop_last = first.feed.sharding.drop_last if policy is None else policy == LastBatchPolicy.DROP
        changing = [source for source in self._sources if source.feed.sharding.drop_last != drop_last]
        if any(source.given_drop_last for source in changing):
            raise UsageError(f"last_batch_policy={policy} contradicts the reader's drop_last. Give only one.")
        if any(source.has_read for source in changing):
            raise UsageError("this pipeline has run under another last_batch_policy. Build a new one.")
        shardings = [replace(source.feed.sharding, drop_last=drop_last) for source in self._sources]
        if len(lengths := {sharding.steps_per_epoch for sharding in shardings}) > 1:
            raise UsageError(
                f"the readers have epochs of {' and '.join(map(str, sorted(lengths)))} batches. "
                "Give them one epoch_size, or each an iterator of its own."
            )
        # A pipeline run without this iterator counted past the epoch's end, using the reader's own epoch length.
        (length,) = lengths
        miscounted = self._iteration > length and length != first.feed.sharding.steps_from(0)
        if miscounted or pipelines[0]._iterator_data == _STATES[not drop_last]:
            raise UsageError("the checkpoint was saved under another last_batch_policy. Use the one that it had.")
        for source, sharding in zip(self._sources, shardings, strict=True):
            source.feed.sharding = sharding

    def _samples(self) -> int:
        """The samples in an epoch on the largest shard, which is what DALI's `size` means."""
        sharding = self._sources[0].feed.sharding
        if sharding.drop_last or self._fills:
            return len(self) * sharding.batch_size
        return -(-sharding.images // sharding.world_size)

    def __len__(self) -> int:
        return self._sources[0].steps_per_epoch

    @property
    def epoch(self) -> int:
        """The epoch that a checkpoint would resume. As in ForAugLoader, it advances only in training."""
        return self._sources[0].cursor_after(self._resets * len(self) + self._iteration).epoch

    def __iter__(self) -> abc.Iterator[list[dict[str, torch.Tensor]]]:
        return _EpochIterator(self)

    def __next__(self) -> list[dict[str, torch.Tensor]]:
        if self._has_ended:
            raise StopIteration
        if self._iteration == self._end and not self._has_begun:  # restored from an epoch's last batch
            self._leave_epoch()
        if self._iteration < self._end:
            if self._iteration % len(self) == min(len(self) - 1, 1):
                self._check_peers()
            self._prefetch()
            try:
                batches = super().__next__()
            except StopIteration:
                raise UsageError(
                    f"another of the graph's sources ended epoch {self.epoch} after {self._iteration % len(self)} of "
                    f"the reader's {len(self)} batches. Give fn.external_source a function of batch_info that lasts "
                    "the whole epoch, or lower the reader's epoch_size."
                ) from None
            self._iteration, self._has_begun = self._iteration + 1, True
            return list(map(self._filled, batches)) if self._fills else batches
        self._leave_epoch()
        self._has_ended = self._auto_reset == "no"
        raise StopIteration

    def _check_peers(self) -> None:
        for source in self._sources:
            source.share.check()
            source.peers.check_start(Cursor(self.epoch, 0))

    def _filled(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        if (count := len(next(iter(batch.values())))) == self.batch_size:
            return batch
        rows = torch.arange(self.batch_size).clamp(max=count - 1)
        return {name: tensor[rows] for name, tensor in batch.items()}

    def reset(self) -> None:
        """Moves to the next epoch, unless no batch of the current epoch has been served."""
        if self._iteration > self._end - len(self):
            self._leave_epoch()
        self._has_ended = False

    def _leave_epoch(self) -> None:
        """Drops what was prefetched, and resets the pipelines once for each epoch since their last reset."""
        self._prefetch()  # so that DALI's random operators advance equally in resumed and uninterrupted runs
        laps = self._end // len(self)
        self._end_at(0)
        for pipeline in self._pipes:
            with pipeline._check_api_type_scope(dali.types.PipelineAPIType.ITERATOR):
                while not pipeline.empty():
                    pipeline.share_outputs()
                    pipeline.release_outputs()
                for _ in range(laps):  # DALI counts a reset only once a source has ended
                    pipeline.schedule_run()
                    pipeline.reset()
        self._resets, self._iteration, self._has_begun = self._resets + laps, 0, False
        self._end_at(len(self))
        self._prefetch()

    def _end_at(self, iteration: int) -> None:
        self._end = iteration
        for source in self._sources:
            source.stop_at = iteration

    def _prefetch(self) -> None:
        self._ever_scheduled = True
        for pipeline in self._pipes:
            if pipeline.empty():
                with pipeline._check_api_type_scope(dali.types.PipelineAPIType.ITERATOR):
                    pipeline.schedule_run()

    def checkpoints(self) -> list[bytes]:
        """One for each pipeline, to pass as its `checkpoint`."""
        self._ever_consumed = True  # otherwise DALI returns its initial checkpoints, even after an epoch was skipped
        return list(super().checkpoints())

    # These overrides disable DALI's own sample counting, which needs full batches and a C++ reader.

    def _advance_and_check_drop_last(self) -> None:
        pass

    def _check_batch_size(self, outputs: Any) -> None:
        pass

    def _restore_state(self, state: bytes) -> None:
        pass

    def _save_state(self) -> bytes:
        return _STATES[self._sources[0].feed.sharding.drop_last]


class _EpochIterator(abc.Iterator[list[dict[str, torch.Tensor]]]):
    """One pass over an Iterator. The pass begins at the first next(), so an unused iter() does not skip an epoch."""

    def __init__(self, iterator: Iterator) -> None:
        self._iterator: Iterator | None = iterator
        self._resets: int | None = None  # distinguishes this pass's epoch from later epochs
        self._has_batches_left = True

    def __next__(self) -> list[dict[str, torch.Tensor]]:
        if (iterator := self._iterator) is None:
            raise StopIteration
        if self._resets is None:
            if iterator._has_begun or iterator._has_ended:
                iterator.reset()
        elif self._resets != iterator._resets:
            if not self._has_batches_left:
                raise StopIteration
            raise UsageError(
                "a newer pass over this iterator, or a reset(), has ended this one. "
                "To look at batches inside the loop, build a second pipeline."
            )
        if (batches := next(iterator, None)) is None:
            self._iterator = None
            raise StopIteration
        self._resets, self._has_batches_left = iterator._resets, iterator._iteration < iterator._end
        return batches


def _checked_sources(pipeline: Any, reader_name: str | None) -> list[Source]:
    if not isinstance(pipeline, dali.Pipeline):
        raise invalid("pipelines", pipeline, "what your @pipeline_def function returns, or a list of those")
    try:
        pipeline.build()
    except RuntimeError as error:
        if "checkpoint might come from another pipeline" not in str(error):
            raise
        raise UsageError(
            "the checkpoint was saved by a graph with other operators. Keep the graph and the reader's outputs, and "
            "for a checkpoint of dali-foraug 0.4 its decoder and original_prob. Or use start_epoch and no checkpoint."
        ) from error
    if not (sources := sources_of(pipeline)):
        raise UsageError("this graph has no fn.reader or fn.pairs. Use DALI's own DALIGenericIterator for it.")
    if reader_name is not None and reader_name not in [source.name for source in sources]:
        raise UsageError(f"no fn.reader or fn.pairs has name={reader_name!r}. Give it that, or leave reader_name out.")
    return sources


def _refuse_equal_shares(pipelines: list[Any]) -> None:
    """A launcher gives one share to a process, not to each of its pipelines."""
    found = [sources[0].feed.identity for sources in map(sources_of, pipelines) if not sources[0].share.size_was_given]
    if any(found.count(each) > 1 for each in found):
        raise UsageError("these pipelines would serve the same images. Give each reader its shard_id and num_shards.")
