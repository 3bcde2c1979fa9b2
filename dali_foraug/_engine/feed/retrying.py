"""Recovers from errors that occur during prefetching."""

import time
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from ...pack import retries

Place = TypeVar("Place")
Item = TypeVar("Item")


class RetryingStream(Generic[Place, Item]):
    """Takes steps or batches from a run, which is a prefetching iterator from `run_from`. Not thread-safe.

    An error ends the run. Asking for the same place again starts a new run there, so nothing is lost or repeated.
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
                # An error this quick, before read retries could time out, arose during prefetch and may have cleared.
                if time.monotonic() - asked_at >= retries.RETRY_SECONDS / 2:
                    raise
        self._run = self._run_from(place)
        return next(self._run)

    def expect(self, place: Place) -> None:
        """Records the place of the run's next item, so that taking that place continues the run."""
        self._expected = place
