"""Where a loader stands, among the iterators that a trainer starts and drops."""

import warnings
from dataclasses import dataclass, field

from ..checks import count_from_zero
from ..plan.order import Cursor, Sharding
from .recipes import Setup

_SINGLES_BEFORE_A_WARNING = 5
_REPEATED = (
    "ForAugLoader is serving the same batches of epoch {} again. A loop that stops by itself needs "
    "loader.set_epoch(epoch) before each epoch. To look at a batch, use loader.peek()."
)
_LEFT_OUT = (
    "This state leaves out a batch of epoch {}, whose iterator was dropped after that one batch, so a resumed run "
    "serves it again. If you trained on it, save inside the loop. To look at a batch, use loader.peek()."
)
_CUT_SHORT = (
    "Another iterator has finished epoch {} of this ForAugLoader, so checkpoints no longer count this loop's batches. "
    "Build a second loader for a whole pass inside the training loop."
)


@dataclass(eq=False)
class _Epoch:
    start: Cursor  # where a new iterator starts
    reached: Cursor  # by the last loop
    failed_at: Cursor | None = None
    passes: list["Pass"] = field(default_factory=list)  # the last open one is followed
    last_loop: "Pass | None" = None  # that moved, followed or not
    singles: int = 0  # taken outside a loop, since the last loop or set_epoch
    loops: int = 0  # started since set_epoch
    awaits_set_epoch: bool = False  # it was restored, and the trainer has not named it yet
    is_finished: bool = False

    @property
    def followed(self) -> "Pass | None":
        return next((each for each in reversed(self.passes) if each.is_open), None)

    @property
    def running_loop(self) -> "Pass | None":
        return followed if (followed := self.followed) and followed.batches_served > 1 else None


@dataclass(eq=False)
class Pass:
    """One iterator's way through an epoch."""

    epoch: _Epoch
    cursor: Cursor  # of its next batch
    batches_left: int
    batches_served: int = 0
    is_open: bool = True
    setup: Setup | None = None  # the recipes of its first batch, which it keeps

    def close(self) -> None:
        self.is_open = False
        if outer := self.epoch.running_loop:
            self.epoch.reached = outer.cursor


class Position:
    """The cursor that a checkpoint saves, and the one at which a new iterator starts. One thread at a time moves it.

    It follows one loop, which is a pass of two batches or more. A second loop takes over when it gets further, or
    serves more than two batches while the first stands still. So training takes over from a warm-up iterator that is
    still held. A loop that is dropped inside another hands back to that one.

    A single, which is a pass of one batch, may be training or `next(iter(loader))`. It counts only while its iterator
    is held and no loop runs. If a dropped one was training after all, its batch is repeated, with a warning.
    """

    def __init__(self, sharding: Sharding) -> None:
        self._sharding, self._is_new = sharding, True
        self._epoch = _Epoch(Cursor(0, 0), Cursor(0, 0))
        self._set_aside: _Epoch | None = None  # an epoch that set_epoch left, and can return to
        self._first_single: Pass | None = None  # a new loader's counts even once dropped, as version 0.2 promised
        self._warned: set[str] = set()

    @property
    def cursor(self) -> Cursor:
        followed = self._epoch.followed or self._first_single
        return followed.cursor if followed else self._epoch.reached

    def cursor_to_save(self) -> Cursor:
        if self._epoch.singles and not (self._epoch.followed or self._first_single):
            self._warn(_LEFT_OUT, self._epoch, stacklevel=4)
        return self.cursor

    def upcoming(self) -> Cursor:
        """Of the batch that the running iterator gives next or, without one, a new iterator."""
        cursor = (self._epoch.followed or self.begin()).cursor
        return cursor if self._sharding.steps_from(cursor.position) else self._sharding.next_epoch(cursor.epoch)

    def set_epoch(self, epoch: int) -> None:
        current, aside, start = self._epoch, self._set_aside, Cursor(count_from_zero("epoch", epoch), 0)
        if start.epoch != current.start.epoch:
            if current.reached.position or not (aside and aside.reached.position):
                self._set_aside = current
            self._epoch = aside if aside and aside.start.epoch == start.epoch else _Epoch(start, start)
        if self._epoch is current or not self._epoch.running_loop:
            self._epoch.passes = []  # the loop that starts now takes over from any iterator that is merely held
        self._epoch.singles = self._epoch.loops = 0
        self._epoch.awaits_set_epoch, self._first_single = False, None

    def restore(self, cursor: Cursor) -> None:
        self.settle()
        if cursor != self.cursor:  # and else a running loop goes on counting
            self._epoch = _Epoch(cursor, cursor)
        epoch, self._set_aside, self._first_single, self._is_new = self._epoch, None, None, False
        epoch.start = epoch.reached = cursor
        epoch.awaits_set_epoch, epoch.failed_at, epoch.singles, epoch.loops = True, None, 0, 0

    def settle(self) -> None:
        """Call before a new iterator. If a held single has taken the epoch's last batch, the epoch ends."""
        if (followed := self._epoch.followed) and not followed.batches_left:
            self.finish(followed)

    def begin(self) -> Pass:
        """It changes nothing until it advances."""
        start = self._epoch.failed_at or self._epoch.start
        return Pass(self._epoch, start, self._sharding.steps_from(start.position))

    def advance(self, moved: Pass) -> None:
        """Counts the batch at its cursor as handed out."""
        epoch, was_in_a_loop = moved.epoch, bool(moved.epoch.running_loop)
        others = [each for each in epoch.passes if each.is_open and each is not moved]
        moved.cursor = self._sharding.after(moved.cursor)
        moved.batches_left -= 1
        moved.batches_served += 1
        if epoch is not self._epoch:
            if epoch.is_finished and moved in epoch.passes:
                self._warn(_CUT_SHORT, epoch)
            return
        if moved.batches_served == 1 and self._sharding.steps_from(0) > 1:
            if not was_in_a_loop:
                epoch.passes, epoch.singles = [*others, moved], epoch.singles + 1
            if self._is_new:
                self._first_single = moved
        elif moved.batches_left:
            self._count_loop(moved, others)
        else:
            self.finish(moved)
        self._is_new = False
        # Repeating an epoch's last batch costs a trainer that counts its steps a whole epoch, so that warns at once.
        if epoch.loops > 1 or epoch.singles >= (_SINGLES_BEFORE_A_WARNING if moved.batches_left else 2):
            self._warn(_REPEATED, epoch)

    def _count_loop(self, loop: Pass, others: list[Pass]) -> None:
        epoch, running = loop.epoch, loop.epoch.running_loop
        goes_on_alone, epoch.last_loop = epoch.last_loop is loop, loop
        if running and loop not in epoch.passes and loop.cursor <= running.cursor and not goes_on_alone:
            return
        epoch.loops += loop.batches_served == 2 and running in (None, loop) and epoch.failed_at is None
        epoch.passes = [*(each for each in others if each.batches_served > 1), loop]
        epoch.reached, epoch.singles, epoch.failed_at, self._first_single = loop.cursor, 0, None, None
        if self._set_aside and not self._set_aside.followed:
            self._set_aside = None

    def finish(self, finished: Pass) -> None:
        """Ends the pass's epoch, unless the loader has left it."""
        epoch = finished.epoch
        around = [each for each in epoch.passes if each.is_open and each is not finished and each.batches_served > 1]
        if around and not self._sharding.advances_epochs:
            epoch.passes = around  # the epoch stays, and the loop around this pass goes on in it
        elif epoch is self._epoch:
            following = self._sharding.next_epoch(epoch.start.epoch)
            self._epoch, self._first_single, epoch.is_finished = _Epoch(following, following), None, True
            # A warm-up may have used up what was left of a restored epoch, before the trainer got to it.
            self._set_aside = _Epoch(epoch.start, epoch.start) if epoch.awaits_set_epoch else None

    def run_out(self, loop: Pass) -> None:
        """For a pass that raises StopIteration. No warm-up gets that far, so its epoch has been trained on."""
        self.finish(loop)
        if loop.batches_served and self._set_aside and self._set_aside.start == loop.epoch.start:
            self._set_aside = None

    def fail(self, failed: Pass) -> None:
        """Makes the next iterator go on from the batch that failed."""
        epoch = failed.epoch
        if epoch.running_loop in (None, failed):
            epoch.failed_at = failed.cursor
            if failed.batches_served:
                epoch.reached, epoch.passes, epoch.singles, self._first_single = failed.cursor, [], 0, None

    def _warn(self, message: str, epoch: _Epoch, stacklevel: int = 5) -> None:
        if self._sharding.advances_epochs and message not in self._warned:
            self._warned.add(message)
            warnings.warn(message.format(epoch.start.epoch), stacklevel=stacklevel)
