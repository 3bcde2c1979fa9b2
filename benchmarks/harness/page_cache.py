"""Moves files into and out of the page cache, with no privileges."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def load(files: Iterable[str | Path]) -> None:
    """Reads the files into the page cache. It also flushes them, since dirty pages cannot be dropped."""
    for path in files:
        with open(path, "rb", buffering=0) as file:
            with suppress(OSError):  # read-only file systems refuse
                os.fdatasync(file)
            while file.read(1 << 20):
                pass


def drop(files: Iterable[str | Path]) -> None:
    for path in files:
        with open(path, "rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
