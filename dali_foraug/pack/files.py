"""A split's index and keys files, kept open and read in pieces.

The kernel does all the copying, even from a mapping. If we did, a failing disk or a file that is copied over would end
the process with a SIGBUS. A node's ranks still share one copy: the page cache's.
"""

import ctypes
import mmap
import os
import weakref
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import PackError
from ..library import library
from .manifest import REMEDY, FileRecord, damaged
from .retries import unreadable, with_retries
from .stalls import watched

_CHUNK_BYTES = 1 << 18
_FEWEST_MAPPED_PIECES = 32  # fewer are read sooner than a pipe is opened


def check_size(path: Path, expected: int) -> None:
    try:
        size = with_retries(lambda _: path.stat().st_size)
    except FileNotFoundError:
        raise PackError(f"{path} is missing. {REMEDY}") from None
    except OSError as error:
        raise unreadable(path, error) from error
    if size != expected:
        raise damaged(path, f"it is too {'short' if size < expected else 'long'}, {size:,} bytes for {expected:,}")


class CheckedFile:
    """Gives only bytes of the file that the manifest describes, or else raises PackError. Any thread may call it."""

    def __init__(self, path: Path, record: FileRecord) -> None:
        check_size(path, record.size)
        self.path, self._record = path, record
        try:
            self._descriptor = with_retries(lambda _: os.open(path, os.O_RDONLY))
        except OSError as error:
            raise unreadable(path, error) from error
        weakref.finalize(self, os.close, self._descriptor).atexit = False  # at exit a thread may still be reading
        self._checked_version: tuple[int, ...] | None = None
        self._mapping: NDArray[np.uint8] | None = None

    def map(self) -> None:
        """Makes many scattered pieces several times cheaper to gather, on a file system that allows it."""
        with suppress(OSError, ValueError):
            mapping = mmap.mmap(self._descriptor, self._record.size, prot=mmap.PROT_READ)
            mapping.madvise(mmap.MADV_RANDOM)
            self._mapping = np.frombuffer(mapping, np.uint8)

    def chunks(self, first_size: int = _CHUNK_BYTES, size: int = _CHUNK_BYTES) -> Iterator[NDArray[np.uint8]]:
        """The whole file. Its checksum is compared after the last chunk."""
        crc, start, total, versions = 0, 0, self._record.size, set()
        while start < total:
            (chunk,), version = self._read([start], min(size if start else first_size, total - start))
            if version is None:
                raise damaged(self.path, "it ends early")
            crc, start = zlib.crc32(chunk, crc), start + len(chunk)
            versions.add(version)
            yield chunk
        if crc != self._record.crc32:
            raise damaged(self.path, "its checksum does not match")
        self._checked_version = versions.pop() if len(versions) == 1 else None

    def check(self) -> None:
        for _ in self.chunks():
            pass

    def gather(self, offsets: ArrayLike, size: int) -> NDArray[np.uint8]:
        """A row of `size` bytes from each offset."""
        return watched(lambda: self._gather(offsets, size), self.path)

    def _gather(self, offsets: ArrayLike, size: int) -> NDArray[np.uint8]:
        while True:
            pieces, version = self._read(offsets, size)
            if version is not None and version == self._checked_version:
                return pieces
            try:
                self.check()  # a file that was only touched, or copied over with the same bytes, is still good
            except PackError as error:
                if error.__cause__:
                    raise
                raise PackError(
                    f"{self.path} changed while it was in use. If the same pack is being copied over it, go on once "
                    "that is done. Give a different pack a folder of its own."
                ) from None
            if np.max(offsets) + size > self._record.size:
                raise damaged(self.path, "it points past its own end")

    def _read(self, offsets: ArrayLike, size: int) -> tuple[NDArray[np.uint8], tuple[int, ...] | None]:
        """Also gives what tells this version of the file from others, or None where the file ended early."""
        starts = np.ascontiguousarray(offsets, np.int64)
        pieces = np.empty((len(starts), size), np.uint8)
        unread = ctypes.c_int64(self._copy_mapped(starts, pieces))

        def read_on(is_retry: bool) -> tuple[int, os.stat_result]:
            """Raises only if it gets nowhere, so that scattered faults do not add up to a long pause."""
            if is_retry:
                self._mapping = None  # the path may lead to another file by now
                with self.path.open("rb") as file:  # keep the descriptor's number: other threads may be using it
                    os.dup2(file.fileno(), self._descriptor, inheritable=False)
            first, places = unread.value, (pieces.ctypes.data, ctypes.byref(unread))
            status = library().gather(self._descriptor, starts.ctypes.data, len(starts), size, *places)
            if status > 0 and unread.value == first:
                raise OSError(status, os.strerror(status), self.path)
            return status, os.fstat(self._descriptor)

        try:
            status, found = with_retries(read_on)
            while status > 0:
                status, found = with_retries(read_on)
        except OSError as error:
            raise unreadable(self.path, error) from error
        return pieces, None if status else (found.st_ino, found.st_size, found.st_mtime_ns)

    def _copy_mapped(self, starts: NDArray[np.int64], pieces: NDArray[np.uint8]) -> int:
        """Fills as many of the first pieces as it can. Reading the others then tells what is wrong."""
        mapping, (count, size) = self._mapping, pieces.shape
        if mapping is None or count < _FEWEST_MAPPED_PIECES or starts[-1] - starts[0] == (count - 1) * size:
            return 0  # the last is a scan, which takes one read
        source = mapping.ctypes.data, len(mapping), starts.ctypes.data
        return int(library().gather_mapped(*source, count, size, pieces.ctypes.data))
