"""The account of all that keeps a source from being packed whole."""

from collections import Counter
from collections.abc import Iterable

from .._support.messages import first_few

_NAMED = 3


class Gaps:
    """Counts images that would be left out, and parts that are missing. It keeps the first few names of each kind."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str]] = Counter()
        self._names: dict[tuple[str, str], list[str]] = {}

    def add(self, what: str, names: Iterable[str], remedy: str) -> None:
        """`what` is a plural, such as "shards that are missing"."""
        for name in names:
            self._counts[what, remedy] += 1
            if self._counts[what, remedy] <= _NAMED:
                self._names.setdefault((what, remedy), []).append(name)

    def lines(self) -> list[str]:
        return [
            f"{what} ({count:,}): {first_few(self._names[what, remedy], count)}. {remedy}"
            for (what, remedy), count in self._counts.items()
        ]
