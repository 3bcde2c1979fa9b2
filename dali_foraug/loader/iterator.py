"""What `iter(loader)` gives."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, Protocol

from .position import Pass


class _Loader(Protocol):
    def _turn(self) -> AbstractContextManager[object]: ...
    def _begin(self) -> Pass: ...
    def _hand_out(self, current: Pass) -> Any: ...


class BatchIterator(Iterator[Any]):
    """One pass through the rest of an epoch. Threads that share it get each batch once.

    It takes its place at the first next(), since trainers call iter() and then set_epoch. Unlike a generator it
    outlives an error: the next call tries that batch again. `operator.length_hint` gives the batches left, exactly.
    """

    def __init__(self, loader: _Loader) -> None:
        self._loader: _Loader | None = loader
        self._pass: Pass | None = None

    def __next__(self) -> Any:
        if (loader := self._loader) is None:
            raise StopIteration
        with loader._turn():
            self._pass = self._pass or loader._begin()
            try:
                return loader._hand_out(self._pass)
            except StopIteration:
                self.close()
                raise

    def __length_hint__(self) -> int:
        return 0 if (loader := self._loader) is None else (self._pass or loader._begin()).batches_left

    def close(self) -> None:
        """Ends the pass and lets go of the loader."""
        self._loader = None
        if self._pass:
            self._pass.close()

    __del__ = close
