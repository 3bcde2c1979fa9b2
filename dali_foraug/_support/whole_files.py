"""Reads the lists and records that are parsed in one piece, such as a manifest or a ratios file."""

import stat
from pathlib import Path

MAX_TEXT_BYTES = 2 << 30  # ImageNet-1k's ratios take a twentieth of this


def read_whole(path: Path) -> bytes:
    """Raises OSError, whose `strerror` says why. It has no `errno` if the file is too large or may never end."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise OSError(None, "it is not a regular file", str(path))
    if status.st_size > MAX_TEXT_BYTES:
        raise OSError(None, f"it is past the limit of {MAX_TEXT_BYTES >> 30} GiB", str(path))
    return path.read_bytes()
