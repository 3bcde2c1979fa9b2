"""Finds the photos that a name in a user's labels or annotations may mean."""

from collections.abc import Callable, Iterable, Iterator


class PhotoMatcher:
    """Looks up a written name, dropping its leading folders one at a time until the rest matches a photo.

    Args:
        names: for each photo, all the names that may refer to it.
        spellings: gives the variants to look up for a written name, the likeliest first.
        is_kept: whether a folder must not be dropped, because the rest would then name a different photo.
    """

    def __init__(
        self, names: Iterable[Iterable[str]], spellings: Callable[[str], Iterable[str]], is_kept: Callable[[str], bool]
    ) -> None:
        self._spellings, self._is_kept = spellings, is_kept
        self._first: dict[str, int] = {}
        self._others: dict[str, list[int]] = {}  # separate, since a list for each of a million photos is large
        for number, own in enumerate(names):
            for name in own:
                if self._first.setdefault(name, number) != number:
                    self._others.setdefault(name, []).append(number)

    def fits(self, written: str) -> Iterator[tuple[str, list[int]]]:
        """Yields each trailing part of the path that matches, longest first, with the indices of its photos."""
        for tail in tails(written):
            for name in self._spellings(tail):
                if name in self._first:
                    yield tail, [self._first[name], *self._others.get(name, ())]
            if self._is_kept(tail.partition("/")[0]):
                return


def tails(path: str) -> list[str]:
    """For "a/b/c", returns "a/b/c", "b/c" and "c"."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
