"""Goes on after an error in work that was done ahead."""

import time
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from ...pack import retries

Place = TypeVar("Place")
Item = TypeVar("Item")


class RetryingStream(Generic[Place, Item]):
    """Takes steps, or the batches made of them, from runs that work ahead. One thread at a time may call it.

    An error ends a run, and asking for the same place again starts another there, so nothing is lost or repeated.
    """

    def __init__(self, run_from: Callable[[Place], Iterator[Item]]) -> None:
        self._run_from = run_from
        self._run: Iterator[Item]
        self._expected: Place | None = None

    def take(self, place: Place) -> Item:
        expected, self._expected = self._expected, None
        if place == expected:
            asked_at = time.monotonic()
            try:
                return next(self._run)
            except Exception:
                # An error that comes sooner than a read gives up arose ahead of time, and may have passed since.
                if time.monotonic() - asked_at >= retries.RETRY_SECONDS / 2:
                    raise
        self._run = self._run_from(place)
        return next(self._run)

    def expect(self, place: Place) -> None:
        """Says where the item just taken has left the run."""
        self._expected = place
