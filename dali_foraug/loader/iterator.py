"""What `iter(loader)` gives."""

from collections.abc import Iterator
from typing import Any, Protocol

from .position import Pass


class _Loader(Protocol):
    def _begin(self, iterator: object) -> Pass: ...
    def _hand_out(self, current: Pass) -> Any: ...


class BatchIterator(Iterator[Any]):
    """One pass through the rest of an epoch.

    It takes its place at the first next(), since trainers call iter() and then set_epoch. Unlike a generator it
    outlives an error: the next call tries that batch again.
    """

    def __init__(self, loader: _Loader) -> None:
        self._loader: _Loader | None = loader
        self._pass: Pass | None = None

    def __next__(self) -> Any:
        if (loader := self._loader) is None:
            raise StopIteration
        self._pass = self._pass or loader._begin(self)
        try:
            return loader._hand_out(self._pass)
        except StopIteration:
            self.close()
            raise

    def close(self) -> None:
        """Ends the pass and lets go of the loader, as dropping the iterator does."""
        self._loader = None
        if self._pass:
            self._pass.close()
