"""Where a loader stands, among the iterators that a trainer starts, drops and peeks through."""

import warnings
import weakref
from dataclasses import dataclass, field

from ..checks import count_from_zero
from ..plan.order import Cursor, Sharding

_PEEKS_BEFORE_A_WARNING = 5
_REPEATED = (
    "ForAugLoader is serving the same batches of epoch {} again, since no iterator has reached its end. "
    "A loop that stops early needs loader.set_epoch(epoch) before each epoch."
)
_CUT_SHORT = (
    "Another iterator has finished epoch {} of this ForAugLoader, so checkpoints no longer count this loop's batches. "
    "Build a second loader for a whole pass inside the training loop."
)


@dataclass(eq=False)
class _Epoch:
    """How far one epoch has got."""

    start: Cursor  # where a new iterator starts
    reached: Cursor  # by the last loop that led
    awaits_set_epoch: bool = False  # it was restored, and the trainer has not named it yet
    failed_at: Cursor | None = None
    leaders: list["Pass"] = field(default_factory=list)  # each took over from the one before it
    peeks: list["Pass"] = field(default_factory=list)  # passes of just one batch, since the leader's last
    loops: int = 0  # how many passes have gone beyond one batch, since set_epoch
    loop_batches: int = 0  # how many batches they have handed out
    was_cut_short: bool = False  # one pass finished it while another loop was still running

    @property
    def leader(self) -> "Pass | None":
        return next((loop for loop in reversed(self.leaders) if loop.is_running), None)

    def other_leaders(self, loop: "Pass") -> list["Pass"]:
        return [each for each in self.leaders if each is not loop and each.is_running]

    def hand_back(self) -> None:
        """Records the running leader's place, so that what a pass inside it took does not count once it is gone."""
        if leader := self.leader:
            self.reached = leader.cursor


@dataclass(eq=False)
class Pass:
    """One iterator's way through an epoch."""

    iterator: weakref.ref[object]
    epoch: _Epoch
    cursor: Cursor  # of its next batch
    batches_left: int
    batches_served: int = 0
    loop_batches_seen: int = 0  # the epoch's count when it last handed out a batch
    is_open: bool = True

    @property
    def is_running(self) -> bool:
        return self.is_open and self.iterator() is not None

    def close(self) -> None:
        self.is_open = False
        self.epoch.hand_back()


class Position:
    """The cursor that a checkpoint saves, and the one at which a new iterator starts. One thread at a time moves it.

    A pass is one iterator's way through an epoch. Trainers start more of them than the one that trains:

    - A peek is a pass of one batch, such as `next(iter(loader))`. It counts only while its iterator is held.
    - A loop is a longer pass. The position follows one loop, the leader.
    - A second loop takes the lead when it gets further, or serves more than two batches while the leader stands
      still. So training takes over from a warm-up iterator that is still held. Once dropped, it hands the lead back.
    - A pass through another epoch does not count.
    """

    def __init__(self, sharding: Sharding) -> None:
        self._sharding, self._has_warned, self._is_fresh = sharding, False, True
        self._epoch = _Epoch(Cursor(0, 0), Cursor(0, 0))
        self._set_aside: _Epoch | None = None  # an epoch that was left unfinished, which set_epoch can return to
        self._first_peek: Pass | None = None

    @property
    def cursor(self) -> Cursor:
        counted = (peek for peek in self._epoch.peeks if peek.is_running or peek is self._first_peek)
        followed = next(counted, self._epoch.leader)
        return followed.cursor if followed else self._epoch.reached

    def set_epoch(self, epoch: int) -> None:
        current, aside, start = self._epoch, self._set_aside, Cursor(count_from_zero("epoch", epoch), 0)
        if start.epoch == current.start.epoch:
            # The loop that starts now takes over from any iterator that is merely held.
            current.hand_back()
            current.leaders = []
        else:
            self._epoch = aside if aside and aside.start.epoch == start.epoch else _Epoch(start, start)
            if current.reached.position or self._epoch is aside:
                self._set_aside = current if current.reached.position else None
        self._epoch.peeks, self._epoch.loops, self._epoch.awaits_set_epoch = [], 0, False

    def restore(self, cursor: Cursor) -> None:
        if cursor != self.cursor:  # and else a running loop goes on counting
            self._epoch = _Epoch(cursor, cursor)
        self._epoch.start = self._epoch.reached = cursor
        self._epoch.awaits_set_epoch, self._epoch.failed_at, self._set_aside, self._is_fresh = True, None, None, False

    def settle(self) -> None:
        """Call before a new iterator. If a held one has taken the epoch's last batch, that was training: it ends."""
        for peek in self._epoch.peeks:
            if peek.is_running and not peek.batches_left:
                self.finish(peek)

    def begin(self, iterator: object) -> Pass:
        epoch = self._epoch
        start, held = epoch.failed_at or epoch.start, weakref.ref(iterator, lambda _: epoch.hand_back())
        return Pass(held, epoch, start, self._sharding.steps_from(start.position))

    def advance(self, moved: Pass) -> None:
        """Counts the batch at its cursor as handed out."""
        moved.cursor = self._sharding.after(moved.cursor)
        moved.batches_left -= 1
        moved.batches_served += 1
        epoch = moved.epoch
        if epoch is not self._epoch:
            if epoch.was_cut_short and moved in epoch.leaders:
                self._warn(_CUT_SHORT, epoch)
            return
        if moved.batches_served == 1 and self._sharding.steps_from(0) > 1:
            self._count_peek(moved)
        elif moved.batches_left:
            self._count_loop(moved)
        else:
            self.finish(moved)
        moved.loop_batches_seen, self._is_fresh = epoch.loop_batches, False
        if epoch.loops > 1 or len(epoch.peeks) >= _PEEKS_BEFORE_A_WARNING:
            self._warn(_REPEATED, epoch)

    def _count_peek(self, peek: Pass) -> None:
        if not peek.epoch.leader:
            # Dropped peeks are kept only to be counted for the warning.
            kept = [each for i, each in enumerate(peek.epoch.peeks) if each.is_running or i < _PEEKS_BEFORE_A_WARNING]
            peek.epoch.peeks = [*kept, peek]
        # A new loader's first batch counts even if its iterator is dropped, as programs for version 0.2 rely on that.
        if self._is_fresh:
            self._first_peek = peek

    def _count_loop(self, loop: Pass) -> None:
        epoch, leader = loop.epoch, loop.epoch.leader
        goes_on_alone = loop.loop_batches_seen == epoch.loop_batches and loop.batches_served > 2
        epoch.loop_batches += 1
        if leader is None:
            epoch.loops += loop.batches_served == 2 and epoch.failed_at is None
        elif loop not in epoch.leaders and loop.cursor <= leader.cursor and not goes_on_alone:
            return
        epoch.leaders = [*epoch.other_leaders(loop), loop]
        epoch.reached, epoch.peeks, epoch.failed_at = loop.cursor, [], None
        if self._set_aside and not self._set_aside.leader:
            self._set_aside = None

    def finish(self, finished: Pass) -> None:
        """Ends the epoch, if this pass through it counts."""
        epoch = finished.epoch
        if epoch is not self._epoch:
            return
        epoch.leaders = epoch.other_leaders(finished)
        if epoch.leaders and not self._sharding.advances_epochs:
            return  # the epoch stays, and the loop around this pass goes on in it
        following = self._sharding.next_epoch(epoch.start.epoch)
        self._epoch, epoch.was_cut_short = _Epoch(following, following), bool(epoch.leaders)
        # A peek may have used up what was left of a restored epoch, before the trainer got to it.
        self._set_aside = _Epoch(epoch.start, epoch.start) if epoch.awaits_set_epoch else None

    def run_out(self, loop: Pass) -> None:
        """For a pass that raises StopIteration. Only a loop gets that far, so its epoch has been trained on."""
        self.finish(loop)
        if loop.batches_served and self._set_aside and self._set_aside.start == loop.epoch.start:
            self._set_aside = None

    def fail(self, failed: Pass) -> None:
        """Makes the next iterator go on from the batch that failed."""
        epoch = failed.epoch
        if epoch.leader in (None, failed):
            epoch.failed_at = failed.cursor
            if failed.batches_served:
                epoch.reached, epoch.leaders, epoch.peeks = failed.cursor, [], []

    def _warn(self, message: str, epoch: _Epoch) -> None:
        if self._sharding.advances_epochs and not self._has_warned:
            self._has_warned = True
            warnings.warn(message.format(epoch.start.epoch), stacklevel=5)
