"""Names an option in a message as its reader typed it: a flag on the command line, and a keyword in Python."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_as_flags = ContextVar("as_flags", default=False)


@contextmanager
def named_as_flags() -> Iterator[None]:
    token = _as_flags.set(True)
    try:
        yield
    finally:
        _as_flags.reset(token)


def option(name: str, value: object = None) -> str:
    """Gives `--batch-size 8` or `batch_size=8`, and for True `--plain` or `plain=True`. None is the name alone."""
    if not _as_flags.get():
        return name if value is None else f"{name}={value!r}"
    words = () if value is None or value is True else value if isinstance(value, list | tuple) else (value,)
    return " ".join([f"--{name.replace('_', '-')}", *map(str, words)])


def recipe_field(name: str) -> str:
    """Gives `--set image_size` or `image_size`."""
    return f"--set {name}" if _as_flags.get() else name
