"""Where a loader is in its epochs, and where its next pass begins."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from .._engine.plan.order import Cursor, Sharding
from .._support.checks import count_from_zero
from ..errors import UsageError
from .recipes import PreparedRecipes


class ResumePoint(NamedTuple):
    cursor: Cursor
    prepared: PreparedRecipes | None = None  # an epoch that has begun keeps its recipes. None means the latest


@dataclass(eq=False)
class IteratorState:
    """One iterator's progress through an epoch."""

    point: ResumePoint  # where the iterator's next batch starts
    batches_left: int

    def __post_init__(self) -> None:
        self.start, self._batches = self.point.cursor, self.batches_left

    @property
    def is_at_second_or_only_batch(self) -> bool:
        return self.batches_left == max(self._batches - 1, 1)


class Position:
    """Makes each training pass a new epoch. Only one thread at a time may update it, but any may read `point`."""

    def __init__(self, sharding: Sharding) -> None:
        self._sharding = sharding
        # `point` is what a state saves. `_following` is the start of the epoch after the latest pass.
        self.point = self._following = ResumePoint(Cursor(0, 0))
        self._chosen: ResumePoint | None = None  # set by `set_epoch` or `restore` since the latest pass began
        self._restored: ResumePoint | None = None
        self._failed: ResumePoint | None = None
        self._last_start = self.point.cursor
        self._last_pass: Callable[[], IteratorState | None] = lambda: None  # weak, since the iterator owns its state

    def set_epoch(self, epoch: int) -> None:
        start = ResumePoint(Cursor(count_from_zero("epoch", epoch), 0))
        self._forget_other_epochs(start.cursor.epoch)
        self.point = self._chosen = self._failed or self._restored or start

    def restore(self, point: ResumePoint) -> None:
        self.point = self._chosen = self._restored = point
        self._failed = None

    def next_pass(self) -> IteratorState:
        """The pass that would begin now."""
        start = self._next_start()
        return IteratorState(start, self._sharding.steps_from(start.cursor.position))

    def upcoming(self) -> ResumePoint:
        """Where the running iterator's next batch starts or, if none is running, a new iterator's first batch."""
        running = self._last_pass()
        coming = running if running and running.batches_left and running.point == self.point else self.next_pass()
        point = coming.point
        return point if coming.batches_left else ResumePoint(self._sharding.next_epoch(point.cursor.epoch))

    def begin(self) -> IteratorState:
        begun = self.next_pass()
        if begun.point is self._failed:  # other ranks, which met no error, know this pass by its first start
            begun.start = self._last_start
        epoch, self._last_start = begun.point.cursor.epoch, begun.start
        # Outside training the epoch never changes, so a restored position would outlast every set_epoch.
        self._forget_other_epochs(epoch if self._sharding.advances_epochs else None)
        self._last_pass, self._chosen = weakref.ref(begun), None
        self._following = ResumePoint(self._sharding.next_epoch(epoch))
        self.point = begun.point if begun.batches_left else self._following
        return begun

    def check_is_current(self, asking: IteratorState) -> None:
        if self._sharding.advances_epochs and asking is not self._last_pass():
            raise UsageError(
                "a newer pass over this loader has begun, which ended this one. To look at a batch inside the loop, "
                "use loader.peek(). For a whole pass, build a second loader."
            )

    def advance(self, moved: IteratorState, prepared: PreparedRecipes) -> None:
        """Counts the pass's next batch as served."""
        moved.point = ResumePoint(self._sharding.after(moved.point.cursor), prepared)
        moved.batches_left -= 1
        self._failed = None
        self.point = moved.point if moved.batches_left else self._next_start()

    def fail(self, failed: IteratorState) -> None:
        """Makes the next pass retry the failed batch. An evaluation pass restarts, or a metric would miss images."""
        if self._sharding.advances_epochs:
            self._failed = failed.point

    def _next_start(self) -> ResumePoint:
        return self._chosen or self._failed or self._following

    def _forget_other_epochs(self, epoch: int | None) -> None:
        self._restored, self._failed = (
            point if point and point.cursor.epoch == epoch else None for point in (self._restored, self._failed)
        )
