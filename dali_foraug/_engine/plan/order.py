"""Which images come when: an epoch's global order, and its division among steps and ranks."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import UsageError
from .draws import Stream, key_of, scramble

_ROUNDS = 8


def shuffled(places: NDArray[np.int64], count: int, seed: int, epochs: NDArray[np.int64]) -> NDArray[np.int64]:
    """The items at `places` in each epoch's permutation of range(count).

    A Feistel network computes any place directly, so an epoch takes no memory and no time to start.
    """
    side = np.uint64(max(math.isqrt(count - 1) + 1, 4))
    keys = key_of(seed, Stream.ORDER, epochs)
    items = places.astype(np.uint64)
    pending = np.arange(len(items))
    while len(pending):  # cycle walking: side² may exceed `count`, so permute out-of-range items again
        left, right = np.divmod(items[pending], side)
        key = keys[pending]
        for round_number in range(_ROUNDS):
            noise = scramble(np.add(key, right + np.uint64(round_number << 32))) >> np.uint64(32)
            moved = left + (noise * side >> np.uint64(32))
            left, right = right, np.minimum(moved, moved - side)  # unsigned, so this is modulo `side`
        items[pending] = left * side + right
        pending = pending[items[pending] >= count]
    return items.view(np.int64)


class Cursor(NamedTuple):
    epoch: int
    position: int  # how many of the epoch's samples all ranks together have handed out


@dataclass(frozen=True)
class Sharding:
    """Splits an epoch among ranks. A step covers consecutive positions of the global order, dealt round-robin."""

    images: int
    batch_size: int
    rank: int
    world_size: int
    drop_last: bool
    advances_epochs: bool

    def __post_init__(self) -> None:
        if self.images < self.world_size:
            raise UsageError(f"{self.images} images cannot give each of {self.world_size} ranks one. Use fewer ranks.")
        self.steps_from(0)

    @property
    def steps_per_epoch(self) -> int:
        """Refuses an epoch with no step. The constructor does not, since `fn.Iterator` may yet change `drop_last`."""
        if not (steps := self.steps_from(0)):
            raise UsageError(
                f"{self.images} images do not fill one batch of {self.batch_size} on each of {self.world_size} "
                "rank(s). Use a smaller batch_size, or drop_last=False."
            )
        return steps

    def steps_from(self, position: int) -> int:
        left, step = self.images - position, self.batch_size * self.world_size
        if self.drop_last:
            return left // step
        steps = -(-left // step)
        if left < steps * self.world_size:
            raise UsageError(
                f"{left} images cannot give each of {self.world_size} ranks {steps} batch(es) of 1 to "
                f"{self.batch_size} without repeating any. Use fewer ranks, a larger batch_size, or drop_last=True."
            )
        return steps

    def _step_end(self, position: int) -> int:
        end = position + self.batch_size * self.world_size
        if self.drop_last or end >= self.images:
            return min(end, self.images)
        return min(end, self.images - self.world_size)  # leaves every rank an image for the last step

    def positions(self, position: int) -> NDArray[np.int64]:
        """This rank's share of the step that starts at `position`."""
        return np.arange(position + self.rank, self._step_end(position), self.world_size)

    def _step_start(self, step: int) -> int:
        # The last step starts early where that is needed to leave each rank an image.
        return min(step * self.batch_size * self.world_size, self.images - self.world_size)

    def cursor_after(self, steps: int, first_epoch: int) -> Cursor:
        """The cursor reached after `steps` steps from the start of `first_epoch`."""
        epochs, step = divmod(steps, self.steps_per_epoch)
        return Cursor(first_epoch + epochs * self.advances_epochs, self._step_start(step))

    def next_epoch(self, epoch: int) -> Cursor:
        return Cursor(epoch + self.advances_epochs, 0)

    def after(self, cursor: Cursor) -> Cursor:
        end = self._step_end(cursor.position)
        return Cursor(cursor.epoch, end) if self.steps_from(end) else self.next_epoch(cursor.epoch)

    def samples_per_epoch(self) -> int:
        """How many samples this rank gets in a whole epoch."""
        if self.drop_last:
            return self.steps_per_epoch * self.batch_size
        last_start = self._step_start(self.steps_per_epoch - 1)
        return len(range(self.rank, last_start, self.world_size)) + len(self.positions(last_start))
