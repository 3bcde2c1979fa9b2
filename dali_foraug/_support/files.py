"""Reads, hashes and replaces whole files."""

import hashlib
import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

MAX_TEXT_BYTES = 2 << 30  # ImageNet-1k's ratios file is a twentieth of this


def read_whole(path: Path) -> bytes:
    """Reads a file, or raises OSError with a `strerror`. `errno` is None for an oversized or non-regular file."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise OSError(None, "it is not a regular file", str(path))
    if status.st_size > MAX_TEXT_BYTES:
        raise OSError(None, f"it is past the limit of {MAX_TEXT_BYTES >> 30} GiB", str(path))
    return path.read_bytes()


def sha256_of(path: str | os.PathLike[str]) -> str:
    """Stands in for hashlib.file_digest, which Python 3.10 lacks."""
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while piece := file.read(1 << 20):
            digest.update(piece)
    return digest.hexdigest()


@contextmanager
def atomic_write(path: Path, scratch: Path | None = None) -> Iterator[Path]:
    """Gives a scratch file to write, which then replaces `path`. Other processes see the old file or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = scratch or path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())  # otherwise a power cut could leave a file of the right size without its data
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
