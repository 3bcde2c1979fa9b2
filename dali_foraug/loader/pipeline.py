"""The interface between the loader and its two pipelines, DaliPipeline and BuiltinPipeline."""

from typing import NamedTuple, Protocol

from .._engine.plan.order import Cursor
from .batch import Batch
from .recipes import PreparedRecipes


class Request(NamedTuple):
    """The cursor and settings for a run of consecutive batches."""

    cursor: Cursor
    mixing: bool
    prepared: PreparedRecipes


class Pipeline(Protocol):
    """Turns a Feed's steps into batches, in order. One thread builds it, calls it and closes it."""

    def seek(self, request: Request) -> None:
        """Starts a new run of batches, and discards what remains of the previous run."""

    def next_batch(self) -> Batch:
        """After this raises, only `close` may be called."""

    def close(self) -> None:
        """Frees the threads and the memory."""
