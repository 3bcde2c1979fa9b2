"""What `iter(loader)` gives."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, Protocol

from .position import Pass, Position


class _Loader(Protocol):
    _position: Position

    def _turn(self) -> AbstractContextManager[object]: ...
    def _begin(self) -> Pass: ...
    def _hand_out(self, current: Pass) -> Any: ...


class BatchIterator(Iterator[Any]):
    """One pass. Threads that share it get each batch once.

    It begins at the first next(), since trainers call iter() and then set_epoch. Unlike a generator it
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
            if self._pass.batches_left:
                return loader._hand_out(self._pass)
        self._loader = None  # so that a finished iterator does not keep the loader's threads alive
        raise StopIteration

    def __length_hint__(self) -> int:
        return 0 if (loader := self._loader) is None else (self._pass or loader._position.next_pass()).batches_left
