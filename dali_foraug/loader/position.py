"""Where a loader is in its epochs, and where its next pass begins."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from .._engine.plan.order import Cursor, Sharding
from .._support.checks import count_from_zero
from ..errors import UsageError
from .recipes import Setup


class Place(NamedTuple):
    cursor: Cursor
    setup: Setup | None = None  # an epoch that has begun keeps its recipes. None stands for the latest


@dataclass(eq=False)
class Pass:
    """One iterator's way through an epoch."""

    place: Place  # of its next batch
    batches_left: int


class Position:
    """Each pass over a training loader is a new epoch. One thread at a time moves it, and any may read `place`."""

    def __init__(self, sharding: Sharding) -> None:
        self._sharding = sharding
        self.place = self._following = Place(Cursor(0, 0))  # what a state saves, and the epoch after the last pass's
        self._chosen: Place | None = None  # since the last pass began
        self._restored: Place | None = None
        self._failed: Place | None = None
        self._last_pass: Callable[[], Pass | None] = lambda: None  # a weak reference, since its iterator owns it

    def set_epoch(self, epoch: int) -> None:
        start = Place(Cursor(count_from_zero("epoch", epoch), 0))
        self._forget_other_epochs(start.cursor.epoch)
        self.place = self._chosen = self._failed or self._restored or start

    def restore(self, place: Place) -> None:
        self.place = self._chosen = self._restored = place
        self._failed = None

    def next_pass(self) -> Pass:
        """The pass that would begin now."""
        start = self._next_start()
        return Pass(start, self._sharding.steps_from(start.cursor.position))

    def upcoming(self) -> Place:
        """Of the batch that the running iterator gives next or, without one, a new iterator."""
        running = self._last_pass()
        coming = running if running and running.batches_left and running.place == self.place else self.next_pass()
        return coming.place if coming.batches_left else Place(self._sharding.next_epoch(coming.place.cursor.epoch))

    def begin(self) -> Pass:
        begun = self.next_pass()
        epoch = begun.place.cursor.epoch
        # Outside training the epoch never changes, so a restored position would outlast every set_epoch.
        self._forget_other_epochs(epoch if self._sharding.advances_epochs else None)
        self._last_pass, self._chosen = weakref.ref(begun), None
        self._following = Place(self._sharding.next_epoch(epoch))
        self.place = begun.place if begun.batches_left else self._following
        return begun

    def check_is_current(self, asking: Pass) -> None:
        if self._sharding.advances_epochs and asking is not self._last_pass():
            raise UsageError(
                "a newer pass over this loader has begun, which ended this one. To look at a batch inside the loop, "
                "use loader.peek(). For a whole pass, build a second loader."
            )

    def advance(self, moved: Pass, setup: Setup) -> None:
        """Counts the pass's next batch as served."""
        moved.place = Place(self._sharding.after(moved.place.cursor), setup)
        moved.batches_left -= 1
        self._failed = None
        self.place = moved.place if moved.batches_left else self._next_start()

    def fail(self, failed: Pass) -> None:
        """Makes the next pass try the same batch. Outside training it starts over, or a metric would miss images."""
        if self._sharding.advances_epochs:
            self._failed = failed.place

    def _next_start(self) -> Place:
        return self._chosen or self._failed or self._following

    def _forget_other_epochs(self, epoch: int | None) -> None:
        self._restored, self._failed = (
            place if place and place.cursor.epoch == epoch else None for place in (self._restored, self._failed)
        )
