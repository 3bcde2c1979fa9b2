"""Where a loader stands, among the iterators that a trainer starts, drops and looks through."""

import warnings
import weakref
from dataclasses import dataclass

from ..checks import count_from_zero
from ..plan.order import Cursor, Sharding

_LOOKS_BEFORE_A_WARNING = 5


@dataclass(eq=False)
class Pass:
    """One iterator's way through an epoch."""

    iterator: weakref.ref[object]
    cursor: Cursor  # of its next batch
    batches_left: int
    batches_served: int = 0
    is_open: bool = True

    @property
    def is_running(self) -> bool:
        return self.is_open and self.iterator() is not None


class Position:
    """The cursor that a checkpoint saves, and the one at which a new iterator starts. One thread at a time moves it.

    The position follows the iterator that last handed out a batch, with three exceptions:
    - An iterator's first batch counts only until the iterator is dropped, since it may be just a look.
    - While the iterator that it follows is running, another counts only once it is further on.
    - Iterators from before a new epoch or a restored state do not count.
    """

    def __init__(self, sharding: Sharding) -> None:
        self._sharding, self._is_fresh, self._has_warned = sharding, True, False
        self._move_to(Cursor(0, 0))

    def _move_to(self, cursor: Cursor) -> None:
        self._start = self._reached = cursor
        self._failed_at: Cursor | None = None
        self._passes: list[Pass] = []  # those that may count
        self._leader: Pass | None = None  # the one that reached `_reached`
        self._looks: list[Pass] = []  # those that have handed out just one batch, since the leader's last
        self._attempts = 0  # how many passes have gone past a look, since set_epoch

    @property
    def cursor(self) -> Cursor:
        return next((look.cursor for look in self._looks if look.is_running), self._reached)

    def set_epoch(self, epoch: int) -> None:
        if (epoch := count_from_zero("epoch", epoch)) != self._start.epoch:
            self._move_to(Cursor(epoch, 0))
        self._looks, self._attempts = [], 0

    def restore(self, cursor: Cursor) -> None:
        self._move_to(cursor)
        self._is_fresh = False

    def settle(self) -> None:
        """Call before a new iterator. One that took the epoch's only remaining batch, and is still held, meant it."""
        for look in self._looks:
            if look.is_running and not look.batches_left:
                self.finish(look)

    def begin(self, iterator: object) -> Pass:
        start = self._failed_at or self._start
        begun = Pass(weakref.ref(iterator), start, self._sharding.steps_from(start.position))
        self._passes = [*(each for each in self._passes if each.is_running), begun]
        return begun

    def advance(self, moved: Pass) -> None:
        """Counts the batch at its cursor as handed out."""
        moved.cursor = self._sharding.after(moved.cursor)
        moved.batches_left -= 1
        moved.batches_served += 1
        if moved not in self._passes:
            return
        # There is no position to lose before the loader's very first batch, and none within an epoch of one batch.
        may_be_a_look = moved.batches_served == 1 and not self._is_fresh and self._sharding.steps_from(0) > 1
        self._is_fresh = False
        if may_be_a_look:
            if not self._has_other_leader(moved):
                self._looks = [*self._looks[-_LOOKS_BEFORE_A_WARNING:], moved]
        elif not moved.batches_left:
            self.finish(moved)
        elif not self._has_other_leader(moved) or moved.cursor > self._reached:
            self._attempts += moved.batches_served == 2 and self._failed_at is None
            self._reached, self._leader, self._looks, self._failed_at = moved.cursor, moved, [], None
        if self._attempts > 1 or len(self._looks) >= _LOOKS_BEFORE_A_WARNING:
            self._warn_of_repetition()

    def finish(self, finished: Pass) -> None:
        """Ends the epoch, if this pass through it counts."""
        if finished not in self._passes:
            return
        if not self._sharding.advances_epochs and self._has_other_leader(finished):
            return  # the epoch stays, so the pass that is under way does too
        self._move_to(self._sharding.next_epoch(self._start.epoch))

    def fail(self, failed: Pass) -> None:
        """Makes the next iterator go on from the batch that failed."""
        if failed in self._passes and not self._has_other_leader(failed):
            self._failed_at = failed.cursor
            if failed.batches_served:
                self._reached, self._leader, self._looks = failed.cursor, None, []

    def _has_other_leader(self, other: Pass) -> bool:
        return self._leader is not None and self._leader is not other and self._leader.is_running

    def _warn_of_repetition(self) -> None:
        if self._sharding.advances_epochs and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"ForAugLoader is serving the same batches of epoch {self._start.epoch} again, since no iterator has "
                "reached its end. A loop that stops early needs loader.set_epoch(epoch) before each epoch.",
                stacklevel=5,
            )
