"""Picklable references to a source's files, which can be sent to a worker process."""

import os
from typing import Any, NamedTuple, Protocol

from ..image_files import ReadFailed, check_file_size, read_file, reading

# Photos hardly shrink when compressed. Without a limit, a small file could take hours to read through.
MOST_INFLATION = 100


class File(Protocol):
    """A named tuple of plain values that locates a file. Its first field is a path that many files share."""

    @property
    def path(self) -> str: ...
    @property
    def name(self) -> str: ...
    def __getitem__(self, fields: slice, /) -> tuple[Any, ...]: ...

    def read(self) -> bytes:
        """Raises BadImage."""

    def stamp(self) -> object:
        """Returns a value that, together with the tuple's fields, changes whenever the file's content does."""


def location(file: File) -> str:
    return f"{file.path}/{file.name}"


def stamp_of(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None  # reading it will give the reason
    return status.st_size, status.st_mtime_ns


def read_range(path: str, offset: int, size: int) -> bytes:
    """Raises BadImage."""
    check_file_size(size)
    with reading(), open(path, "rb") as file:
        file.seek(offset)
        data = file.read(size)
    if len(data) < size:
        raise ReadFailed("the file that holds it ends early")
    return data


class LooseFile(NamedTuple):
    path: str  # a folder that contains the file, at any depth
    name: str

    def read(self) -> bytes:
        return read_file(location(self))

    def stamp(self) -> object:
        return stamp_of(location(self))
