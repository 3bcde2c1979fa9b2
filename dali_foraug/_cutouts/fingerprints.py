"""Tells whether a file's content has changed, without reading a file whose size and time have not."""

import os
import stat
from collections.abc import Callable, Iterable
from multiprocessing.pool import ThreadPool
from typing import NamedTuple, TypeVar

from .._support.files import sha256_of

_READERS = 4

T = TypeVar("T")
U = TypeVar("U")


class Fingerprint(NamedTuple):
    size: int
    time: int  # of the last change, in nanoseconds
    checksum: str  # SHA-256


def fingerprint(path: str | os.PathLike[str], known: Fingerprint | None = None) -> Fingerprint | None:
    """Returns None for a file that cannot be read."""
    try:
        status = os.stat(path)  # before reading, so that a change in between shows next time
        if known and (known.size, known.time) == (status.st_size, status.st_mtime_ns):
            return known
        if not stat.S_ISREG(status.st_mode):  # opening a pipe would wait for ever
            return None
        return Fingerprint(status.st_size, status.st_mtime_ns, sha256_of(path))
    except OSError:
        return None


def same_content(first: Fingerprint | None, second: Fingerprint | None) -> bool:
    return first is not None and second is not None and first.checksum == second.checksum


def in_threads(function: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """Overlaps the waits for storage. An executor would hold a future for each of a million photos."""
    with ThreadPool(_READERS) as pool:
        return pool.map(function, items, chunksize=64)
