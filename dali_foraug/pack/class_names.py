"""Finds a pack's class by its name, as a user may come to spell it."""

from collections.abc import Iterable, Sequence

from .._support.spelling import composed, escaped


def pack_spellings(names: Iterable[str], classes: Sequence[str]) -> dict[str, str]:
    """The class that each name means, or the name itself if it means none.

    Accents may be composed or not, and a name may have been through a CSV file of ours.
    """
    exact, by_spelling = set(classes), {_spelling(name): name for name in classes}
    return {name: name if name in exact else by_spelling.get(_spelling(name), name) for name in names}


def _spelling(name: str) -> str:
    return composed(escaped(name))
