"""Reads a local pack's files, with retries and with warnings about reads that hang."""

import ctypes
import mmap
import os
import resource
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._support.files import read_whole, sha256_of
from .._support.instruction_set import instruction_set
from .._support.library import library
from .._support.messages import first_few
from ..errors import PackError
from .format import MANIFEST_NAME
from .manifest import REMEDY, Manifest, damaged, decode_manifest
from .ranges import RANGE, UNDER_WAY, cause_of, locate
from .retries import is_transient, unreadable, with_retries
from .stalls import watched

T = TypeVar("T")
Version = tuple[int, ...]  # a file's inode, size and mtime, which show whether it has changed

_FILES_PER_PACK = 4  # an index and keys, each with a second descriptor for its memory map
_FEWEST_MAPPED_PIECES = 32  # for fewer, plain reads are faster than opening the pipe that a mapped copy needs


def packs_kept_open() -> int:
    """How many packs of a loader keep their index and keys open. They take up to half of the loader's files."""
    return _most_files() // 8 // _FILES_PER_PACK


def _most_files() -> int:
    return min(resource.getrlimit(resource.RLIMIT_NOFILE)[0], 1 << 30)


class Storage:
    """Opens and reads a pack's files by name, and one split's shards by number. Any thread may call it.

    A failed read reopens the file and retries, for up to a minute if the error is transient. A read that hangs is
    logged, and a signal can still interrupt the wait. Files read in pieces stay open until the Storage is collected.
    Shards stay open up to a quarter of `ulimit -n`, less the other files of the `packs` that they are from. All the
    shards of a process stay within half.
    """

    def __init__(self, folder: Path, shard_names: Sequence[str] = (), packs: int = 1) -> None:
        self.folder, self._shard_names = folder, shard_names
        self.shard_paths = [folder / name for name in shard_names]
        self._open: dict[str, _OpenFile] = {}
        self._keeps_files = True
        if shard_names:
            paths = (ctypes.c_char_p * len(shard_names))(*map(os.fsencode, self.shard_paths))
            own_limit = _most_files() // 4 - _FILES_PER_PACK * min(packs, packs_kept_open())
            self._shards = library().open_shards(paths, len(paths), own_limit, _most_files() // 2, instruction_set())
            # Not at exit, when a thread may still be reading.
            weakref.finalize(self, library().close_shards, self._shards).atexit = False

    def on_reading_thread(self, reads: Callable[[], T]) -> T:
        """Runs a function that reads many times on one reading thread, instead of starting a thread per read."""
        return watched(reads, self.folder)

    def read_manifest(self) -> tuple[Manifest, str]:
        return self.on_reading_thread(lambda: decode_manifest(self._if_present(MANIFEST_NAME, read_whole), self.folder))

    def check_size(self, name: str, expected: int) -> None:
        if (size := self._if_present(name, os.path.getsize)) is None:
            raise PackError(f"{self.folder / name} is missing. {REMEDY}")
        if size != expected:
            cause = f"it is too {'short' if size < expected else 'long'}, {size:,} bytes for {expected:,}"
            raise damaged(self.folder / name, cause)

    def sha256(self, name: str) -> str:
        """Hashes a file with no warning about stalls, since a whole shard may take minutes on a healthy disk."""
        try:
            return with_retries(lambda _: sha256_of(self.folder / name))
        except OSError as error:
            raise unreadable(self.folder / name, error) from error

    def mapped(self, name: str, row: np.dtype, start: int, count: int) -> NDArray[np.void]:
        return self._read_with_retries(name, lambda path: np.memmap(path, row, "r", start, (count,)))

    def gather(self, name: str, offsets: ArrayLike, size: int) -> tuple[NDArray[np.uint8], Version | None]:
        """Returns `size` bytes from each offset, and the file's version, which is None if the file ended early."""
        starts = np.ascontiguousarray(offsets, np.int64)
        pieces, unread = np.empty((len(starts), size), np.uint8), ctypes.c_int64()

        def read_on(path: Path) -> tuple[int, os.stat_result]:
            """Raises only if it makes no progress, so that scattered errors do not add up to a long backoff."""
            if not (file := self._open.get(name)):
                file = self._open.setdefault(name, _OpenFile(path)) if self._keeps_files else _OpenFile(path, False)
            first = unread.value = unread.value or file.copy_mapped(starts, pieces)
            places = pieces.ctypes.data, ctypes.byref(unread)
            status = library().gather(file.descriptor, starts.ctypes.data, len(starts), size, *places)
            if status > 0 and unread.value == first:
                raise OSError(status, os.strerror(status), path)
            return status, os.fstat(file.descriptor)

        while True:
            status, found = self._read_with_retries(name, read_on)
            if status <= 0:
                return pieces, None if status else (found.st_ino, found.st_size, found.st_mtime_ns)

    def forget(self, name: str) -> None:
        """Makes the next read reopen the file, which may have been replaced since it was opened."""
        self._open.pop(name, None)

    def keep_no_files(self) -> None:
        """Closes the files that are read in pieces, and from now on opens them for each read."""
        self._keeps_files = False
        self._open.clear()

    def read_ranges(self, ranges: NDArray[np.void], data: NDArray[np.uint8]) -> bool:
        """Reads a contiguous array of RANGE records into `data`. If it returns False, their statuses say why."""

        def busy_shards() -> str:
            statuses = ranges["status"].copy()
            busy = ranges["shard"][statuses == UNDER_WAY if UNDER_WAY in statuses else statuses != 0]
            return first_few([str(self.shard_paths[shard]) for shard in np.unique(busy)], most=2)

        try:
            return watched(lambda: with_retries(partial(self._try_ranges, ranges, data)), busy_shards)
        except OSError:
            return False

    def read_part(self, part: np.void) -> tuple[bytes, int]:
        """Returns the bytes of one part of an index row, and the read's status. The shard is closed afterwards."""
        ranges, data = np.zeros(1, RANGE), np.empty(part["size"], np.uint8)
        locate(ranges, part)
        ranges["shard"] = 0
        Storage(self.folder, [self._shard_names[part["shard"]]]).read_ranges(ranges, data)
        return data.tobytes(), int(ranges["status"][0])

    def _try_ranges(self, ranges: NDArray[np.void], data: NDArray[np.uint8], is_retry: bool) -> bool:
        if not library().read(self._shards, ranges.ctypes.data, ranges.size, data.ctypes.data, is_retry):
            return True
        failed = ranges[ranges["status"] != 0]
        for status, shard in zip(failed["status"].tolist(), failed["shard"].tolist(), strict=True):
            if is_transient(status):
                raise OSError(status, cause_of(status), self.shard_paths[shard])
        return not is_retry and self._try_ranges(ranges, data, True)

    def _if_present(self, name: str, read: Callable[[Path], T]) -> T | None:
        def attempt(path: Path) -> T | None:
            with suppress(FileNotFoundError, NotADirectoryError):
                return read(path)
            return None

        return self._read_with_retries(name, attempt)

    def _read_with_retries(self, name: str, read: Callable[[Path], T]) -> T:
        def attempt(is_retry: bool) -> T:
            if is_retry:
                self.forget(name)
            return read(path)

        path = self.folder / name
        try:
            return watched(lambda: with_retries(attempt), path)
        except OSError as error:
            raise unreadable(path, error) from error


class _OpenFile:
    """A file descriptor and its memory map, which are closed once no thread refers to this object."""

    def __init__(self, path: Path, is_mapped: bool = True) -> None:
        self.descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self.descriptor).atexit = False  # at exit a thread may still be reading
        self._mapping = np.empty(0, np.uint8)
        if not is_mapped:
            return
        with suppress(OSError, ValueError):  # some file systems do not support mmap
            mapping = mmap.mmap(self.descriptor, 0, prot=mmap.PROT_READ)
            mapping.madvise(mmap.MADV_RANDOM)
            self._mapping = np.frombuffer(mapping, np.uint8)

    def copy_mapped(self, starts: NDArray[np.int64], pieces: NDArray[np.uint8]) -> int:
        """Copies pieces from the memory map up to the first failure, and returns their count.

        The caller reads the rest normally, which reports the error. A memory map makes scattered pieces several times
        cheaper. The kernel does the copying, since here a failing disk or an overwritten file would cause a SIGBUS.
        """
        count, size = pieces.shape
        if count < _FEWEST_MAPPED_PIECES or starts[-1] - starts[0] == (count - 1) * size:
            return 0  # consecutive pieces take only one read
        source = self._mapping.ctypes.data, len(self._mapping), starts.ctypes.data
        return int(library().gather_mapped(*source, count, size, pieces.ctypes.data))
