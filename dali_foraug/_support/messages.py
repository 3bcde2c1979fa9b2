"""Phrases that many messages share."""

from collections.abc import Sequence

from .spelling import printable


def first_few(names: Sequence[str], total: int | None = None, most: int = 5) -> str:
    """Returns a list such as "a, b, c, d, e and 7 more". Give `total` if `names` is only the start of the list."""
    shown = names[:most]
    more = (len(names) if total is None else total) - len(shown)
    return printable(", ".join(shown)) + (f" and {more:,} more" if more else "")


def brief(value: object, most: int = 200) -> str:
    """Returns the value's repr, without its middle if it is long."""
    text = repr(value)
    return text if len(text) <= most else f"{text[: most // 2]} ... {text[-most // 2 :]}"


def first_line(error: BaseException) -> str:
    """Returns the first line of another library's error, trimmed to fit inside one of our messages."""
    return str(error).strip().partition("\n")[0].rstrip(".")[:300] or type(error).__name__
