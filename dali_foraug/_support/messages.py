"""Phrases that many messages share."""

from collections.abc import Sequence


def first_few(names: Sequence[str], total: int | None = None, most: int = 5) -> str:
    """Such as "a, b, c, d, e and 7 more". `total` is for names that are only the first of that many."""
    shown = names[:most]
    more = (len(names) if total is None else total) - len(shown)
    return ", ".join(shown) + (f" and {more:,} more" if more else "")


def first_line(error: BaseException) -> str:
    """What another library's error says, cut to fit inside a sentence of ours."""
    return str(error).strip().partition("\n")[0].rstrip(".")[:300] or type(error).__name__
