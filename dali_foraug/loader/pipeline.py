"""What the loader asks of a way from read steps to finished batches."""

from typing import NamedTuple, Protocol

from .._engine.plan.order import Cursor
from .batch import Batch
from .recipes import PreparedRecipes


class Request(NamedTuple):
    """Where a run of consecutive batches starts."""

    cursor: Cursor
    mixing: bool
    prepared: PreparedRecipes


class Pipeline(Protocol):
    """Turns a Feed's steps into batches, in order. One thread builds it, calls it and closes it."""

    def seek(self, request: Request) -> None:
        """Starts a run of batches, and drops what is left of the last."""

    def next_batch(self) -> Batch:
        """After an error, only `close` is left."""

    def close(self) -> None:
        """Frees the threads and the memory."""
